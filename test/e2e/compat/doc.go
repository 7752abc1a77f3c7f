// Package compat holds this version to what earlier ones stored and offered.
// A release's folder in testdata never changes.
package compat
