package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

const root = "../../.."

// form is one way to use one SDK.
type form struct {
	name string
	// sdk is its folder under sdk, and language the program that it needs. Go has neither.
	sdk, language string
	// build returns the driver's command line.
	build func() ([]string, error)
}

var (
	buildPython = makeSDK("python", ".venv/bin/python", "conformance/driver.py")

	golang     = form{name: "go", build: sync.OnceValues(buildGo)}
	typescript = form{"typescript", "typescript", "npm", func() ([]string, error) {
		script, err := buildTypeScript()
		return append([]string{"node"}, script...), err
	}}
	python  = form{"python", "python", "python3", buildPython}
	asyncio = form{"python-asyncio", "python", "python3", func() ([]string, error) {
		line, err := buildPython()
		return slices.Concat(line, []string{"--asyncio"}), err
	}}

	buildTypeScript = makeSDK("typescript", "build/conformance/driver.js")
)

// forms are those whose SDK is in the checkout.
func forms() []form {
	return slices.DeleteFunc([]form{golang, typescript, python, asyncio}, func(f form) bool {
		_, err := os.Stat(filepath.Join(root, "sdk", f.sdk, "Makefile"))
		return f.sdk != "" && err != nil
	})
}

// require returns the driver's command line. It skips the test if the language is not installed, or fails it where CI is set.
func (f form) require(t *testing.T) []string {
	t.Helper()
	if f.language != "" {
		_, err := exec.LookPath(f.language)
		if err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
		must(t, err)
	}
	line, err := f.build()
	must(t, err)
	return line
}

func buildGo() ([]string, error) {
	folder, args := "conformance", []string{"build"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		folder, args = "conformance-race", append(args, "-race")
	}
	program, err := clustertest.Build(folder, func(dir string) (string, error) {
		program := filepath.Join(dir, "driver")
		return program, run("go", append(args, "-o", program, "./driver")...)
	})
	return []string{program}, err
}

// makeSDK builds an SDK once, and returns the paths of some of its files.
func makeSDK(sdk string, files ...string) func() ([]string, error) {
	return sync.OnceValues(func() (paths []string, err error) {
		dir, err := filepath.Abs(filepath.Join(root, "sdk", sdk))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			paths = append(paths, filepath.Join(dir, file))
		}
		return paths, run("make", "-C", dir, "build")
	})
}

func run(program string, args ...string) error {
	if output, err := exec.CommandContext(context.Background(), program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %v: %w\n%s", program, args, err, output)
	}
	return nil
}
