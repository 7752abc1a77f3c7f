package e2e

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

// await ends the test if nothing comes in time.
func await[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-clustertest.Context(t).Done():
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// decree runs the command line, and checks its exit status and a pattern in its output.
func decree(t *testing.T, c clustertest.Cluster, status int, pattern string, args ...string) {
	t.Helper()
	binary, err := clustertest.ClientBinary()
	must(t, err)
	command := exec.CommandContext(clustertest.Context(t), binary, append([]string{"--endpoints", strings.Join(c.Endpoints(), ",")}, args...)...)
	output, _ := command.CombinedOutput() // the status tells
	if command.ProcessState.ExitCode() != status || !regexp.MustCompile(pattern).Match(output) {
		t.Errorf("decree %q: %v: %s; want status %d and %s", args, command.ProcessState, output, status, pattern)
	}
}
