// Package e2e tests the two programs as users run them: real processes, real
// ports, real disks and real SIGKILLs.
package e2e
