package clustertest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// Scripts sets the scripts in testdata up to run decree against the cluster.
// The pairs are further variables, each a name and a value.
func (c Cluster) Scripts(t *testing.T, pairs ...string) testscript.Params {
	t.Helper()
	binary, err := ClientBinary()
	Must(t, err)
	return testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("DECREE_ENDPOINTS", strings.Join(c.Endpoints(), ","))
			for pair := range slices.Chunk(pairs, 2) {
				env.Setenv(pair[0], pair[1])
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "write": write},
	}
}

// exits STATUS PROGRAM ARGUMENT... runs a program and checks its exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}

// write FILE [COUNT TEXT]... writes each text, with Go's escapes, COUNT times.
func write(ts *testscript.TestScript, _ bool, args []string) {
	var content strings.Builder
	for i := 1; i < len(args); i += 2 {
		count, countErr := strconv.Atoi(args[i])
		text, textErr := strconv.Unquote(fmt.Sprintf(`"%s"`, args[i+1]))
		ts.Check(errors.Join(countErr, textErr))
		content.WriteString(strings.Repeat(text, count))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(content.String()), 0o600))
}
