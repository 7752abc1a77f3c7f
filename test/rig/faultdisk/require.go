package faultdisk

import (
	"os"
	"testing"
)

// Require skips the test if no disk can be mounted, or fails it where CI is set.
func Require(t *testing.T) {
	t.Helper()
	switch err := Available(); {
	case err == nil:
	case os.Getenv("CI") == "":
		t.Skip(err)
	default:
		t.Fatal(err)
	}
}
