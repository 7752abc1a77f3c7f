//go:build !faults

package faults

import (
	"net/http"
	"time"
)

// At is where a test can hold or crash the node.
func At(Step) {}

// DiskError is the error with which a test fails writes to the log.
func DiskError() error { return nil }

// Since is time.Since, with the jumps that a test has put on this node's clock.
func Since(start time.Time) time.Duration { return time.Since(start) }

// Mount adds the routes by which tests inject faults. digests gives a hash of
// each local replica's state.
func Mount(*http.ServeMux, func() map[string]string) {}
