// Package runbook runs the commands of docs/runbook.md, on real nodes.
package runbook
