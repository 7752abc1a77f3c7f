package conformance

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/test/rig/clustertest"
)

// form is one way to use one SDK.
type form struct {
	name string
	// build returns the driver's program and its first arguments.
	build func() ([]string, error)
	flags []string
	grpc  bool
	// lacks are the commands that its SDK has no means for.
	lacks []string
}

func (f form) has(command string) bool { return !slices.Contains(f.lacks, command) }

// need skips a case that is all about a command which the form lacks.
func (f form) need(t *testing.T, command string) {
	t.Helper()
	if !f.has(command) {
		t.Skipf("%s has no %s", f.name, command)
	}
}

var (
	buildTypeScript = buildSDK(localsdk.TypeScript, func(dir string) []string { return []string{"node", dir + "/build/conformance/driver.js"} })
	buildPython     = buildSDK(localsdk.Python, func(dir string) []string { return []string{dir + "/.venv/bin/python", dir + "/conformance/driver.py"} })
	buildJava       = buildSDK(localsdk.Java, func(dir string) []string {
		return localsdk.JavaProgram(dir+"/tests", "decree.drivers.ConformanceDriver")
	})

	forms = []form{
		{name: "go", build: sync.OnceValues(buildGo), grpc: true},
		{name: "typescript", build: buildTypeScript},
		{name: "python", build: buildPython},
		{name: "python-asyncio", build: buildPython, flags: []string{"--asyncio"}},
		{name: "java", build: buildJava, lacks: []string{"increment", "sum", "work"}},
	}
)

// require returns the driver's command line. It skips the test if the language is not installed, or fails it where CI is set.
func (f form) require(t *testing.T) []string {
	t.Helper()
	line, err := f.build()
	if localsdk.Skippable(err) {
		t.Skip(err)
	}
	must(t, err)
	return slices.Concat(line, f.flags)
}

func buildGo() ([]string, error) {
	folder, args := "conformance", []string{"build"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		folder, args = "conformance-race", append(args, "-race")
	}
	program, err := clustertest.Build(folder, func(dir string) (string, error) {
		program := filepath.Join(dir, "driver")
		if output, err := exec.CommandContext(context.Background(), "go", append(args, "-o", program, "./driver")...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w\n%s", err, output)
		}
		return program, nil
	})
	return []string{program}, err
}

func buildSDK(sdk localsdk.SDK, commandLine func(dir string) []string) func() ([]string, error) {
	return sync.OnceValues(func() ([]string, error) {
		var output bytes.Buffer
		if err := sdk.Make(context.Background(), &output); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, &output)
		}
		dir, err := sdk.Dir(context.Background())
		return commandLine(dir), err
	})
}
