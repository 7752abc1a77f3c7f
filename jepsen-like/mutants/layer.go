package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
)

// layer is a test that looks for protocol bugs.
type layer struct {
	pkg   string
	flags []string
	// finding matches the report of a violation. A crash or a time-out is no catch.
	finding *regexp.Regexp
}

var layers = map[string]layer{
	"exploration": {"./jepsen-like/explore", []string{"-test.run=Invariants"}, regexp.MustCompile(`\.go:\d+: (.*), after:`)},
	"simulation":  {"./jepsen-like/sim", []string{"-test.run=Promises", "-seeds=1000"}, regexp.MustCompile(`\.go:\d+: (seed \d+ \(.*)`)},
}

// run returns what the layer found, or nothing if it passed. An empty overlay changes no file.
func (l layer) run(ctx context.Context, root, dir, overlay string) (finding string, _ error) {
	binary := filepath.Join(dir, "layer.test")
	build := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay="+overlay, "-o", binary, l.pkg)
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("it does not compile: %w\n%s", err, output)
	}
	output, err := exec.CommandContext(ctx, binary, append([]string{"-test.failfast", "-test.timeout=10m"}, l.flags...)...).CombinedOutput()
	if err == nil {
		return "", nil
	}
	if match := l.finding.FindSubmatch(output); match != nil {
		return string(match[1]), nil
	}
	return "", fmt.Errorf("it failed without reporting a violation: %w\n%.2000s", err, output)
}
