package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// layer is a check that looks for protocol bugs.
type layer interface {
	// run returns what the layer found, or nothing if it passed. An empty overlay changes no file.
	run(ctx context.Context, dir, overlay string) (finding string, _ error)
}

// layerNamed takes a name from layers, or "./PACKAGE TestName". It returns nil for anything else.
func layerNamed(name string) layer {
	if pkg, test, ok := strings.Cut(name, " Test"); ok && strings.HasPrefix(pkg, "./") {
		return ordinaryTest{pkg, "^Test" + test + "$"}
	}
	return layers[name]
}

// ordinaryTest is one of the tests of `make test`, as that runs it.
type ordinaryTest struct{ pkg, pattern string }

// failedTest matches the last line that a failed test has logged.
var failedTest = regexp.MustCompile(`(?s)--- FAIL: .*\.go:\d+: ([^\n]*)`)

func (t ordinaryTest) run(ctx context.Context, _, overlay string) (finding string, _ error) {
	command := exec.CommandContext(ctx, "go", "test", "-count=1", "-vet=off", "-failfast", "-run", t.pattern, t.pkg)
	// In the environment, so that the nodes that a test builds have the bug too.
	command.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+overlay)
	output, err := command.CombinedOutput()
	switch match := failedTest.FindSubmatch(output); {
	case bytes.Contains(output, []byte("no tests to run")):
		return "", errors.New("there is no such test")
	case err == nil:
		return "", nil
	case match == nil || bytes.Contains(output, []byte("\npanic: ")):
		return "", fmt.Errorf("it failed without reporting a violation: %w\n%.2000s", err, output)
	default:
		return string(match[1]), nil
	}
}

// program is a layer that is built, and then run with flags of its own.
type program struct {
	// build holds the arguments of the go command that compiles the product's code for it.
	build []string
	// command is the command line that runs it on what was built. Its files go to dir.
	command func(binary, dir string) []string
	// finding matches the report of a violation. A crash or a time-out is no catch.
	finding *regexp.Regexp
}

var layers = map[string]layer{
	"exploration":           goTest("./jepsen-like/internal/explore", `(.*), after:`, "-test.run=Invariants"),
	"snapshot exploration":  goTest("./jepsen-like/internal/explore", `(.*), after:`, "-test.run=WholeSnapshot"),
	"one-round exploration": goTest("./jepsen-like/internal/explore", `(.*), after:`, "-test.run=OneRound"),
	"move exploration":      goTest("./jepsen-like/internal/explore", `(.*), after:`, "-test.run=AMove"),
	"name exploration":      goTest("./jepsen-like/internal/explore", `(.*), after:`, "-test.run=DecidingGroups"),
	"simulation":            goTest("./jepsen-like/internal/sim", `(seed \d+ \(.*)`, "-test.run=Promises", "-seeds=100"), // as CI does
	"bank run":              faultRun("bank", "kill,crash", "wrong-total|wrong-balance|overdraft"),
	"snapshot run":          faultRun("bank", "kill,pause", `wrong-total|\w+-snapshot|unrepeatable`),
	"cut run":               faultRun("sql-bank", "pause", `wrong-total|\w+-snapshot`),
	"fail-over run": faultRun("sql-bank", "failover-long-cut-postgres", "wrong-total|wrong-balance|split-outcome|lost-commit",
		"--duration", "9s", "--rest", "6s", "--min-faults", "3"), // the cut stops most commits for 15 s
	"names run": faultRun("names", "kill-all", "applied-twice|two-outcomes|unmarked-replay|forgotten-name|aborted-but-applied"),
}

func goTest(pkg, finding string, flags ...string) layer {
	return program{
		build: []string{"test", "-c", "-vet=off", pkg},
		command: func(binary, _ string) []string {
			return append([]string{binary, "-test.failfast", "-test.timeout=10m"}, flags...)
		},
		finding: regexp.MustCompile(`\.go:\d+: ` + finding),
	}
}

// faultRun has the bug in the nodes only. Real processes do not replay, so it
// makes short runs until one is not valid or enough faults have hit.
func faultRun(workload, faults, anomalies string, flags ...string) layer {
	return program{
		build: []string{"build", "-tags=faults", "./cmd/node"},
		command: func(binary, dir string) []string {
			return append([]string{"go", "run", "./jepsen-like", "--node", binary, "--out", dir, "--workload", workload, "--faults", faults,
				"--duration", "8s", "--rest", "1s", "--min-faults", "6", "--seed", "1"}, flags...)
		},
		finding: regexp.MustCompile(`(?m)^  ((?:` + anomalies + `): .*)`),
	}
}

func (l program) run(ctx context.Context, dir, overlay string) (finding string, _ error) {
	binary := filepath.Join(dir, "layer")
	args := append([]string{l.build[0], "-ldflags=-s -w", "-overlay=" + overlay, "-o", binary}, l.build[1:]...)
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("it does not compile: %w\n%s", err, output)
	}
	line := l.command(binary, dir)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // a fault run has nodes to stop
	output, err := command.CombinedOutput()
	if err == nil {
		return "", nil
	}
	if match := l.finding.FindSubmatch(output); match != nil {
		return string(match[1]), nil
	}
	return "", fmt.Errorf("it failed without reporting a violation: %w\n%.2000s", err, output)
}
