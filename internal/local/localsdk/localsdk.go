// Package localsdk builds the checkout's SDKs for other languages, where the machine has those.
package localsdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// ErrUnavailable means that this machine lacks an SDK's language.
var ErrUnavailable = errors.New("not installed")

// SDK is a folder under sdk, whose Makefile has build, lint, test and dist.
type SDK struct {
	Name  string
	needs string
	// probes all succeed if the machine has what it needs.
	probes [][]string
}

// The SDKs.
var (
	TypeScript = SDK{"typescript", "Node 20 or later, with npm",
		[][]string{{"node", "-e", "process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)"}, {"npm", "--version"}}}
	Python = SDK{"python", "Python 3.11 or later, with venv",
		[][]string{{"python3", "-c", "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"}}}
	Java = SDK{"java", "a JDK of 17 or later, with Maven",
		[][]string{{"javac", "--release", "17", "-version"}, {"java", "-version"}, {"mvn", "--version"}}}

	All = []SDK{TypeScript, Python, Java}
)

// JavaProgram is the command line of a class in a Maven module that is built. It is set to start quickly, and not to run fast.
func JavaProgram(module, class string) []string {
	return []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "@" + filepath.Join(module, "target", "java.args"), class}
}

// Check returns ErrUnavailable unless the machine can build the SDK.
func (s SDK) Check(ctx context.Context) error {
	for _, probe := range s.probes {
		if exec.CommandContext(ctx, probe[0], probe[1:]...).Run() != nil {
			return fmt.Errorf("sdk/%s needs %s: %w", s.Name, s.needs, ErrUnavailable)
		}
	}
	return nil
}

// Skippable reports whether work may go on without an SDK that has failed its Check. With CI set it may not.
func Skippable(err error) bool { return errors.Is(err, ErrUnavailable) && os.Getenv("CI") == "" }

// Dir is the SDK's folder. It has to be asked for somewhere inside the module.
func (s SDK) Dir(ctx context.Context) (string, error) {
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	return filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "sdk", s.Name), err
}

// Make builds the SDK, and then runs make there with any arguments.
func (s SDK) Make(ctx context.Context, output io.Writer, args ...string) error {
	dir, err := s.Dir(ctx)
	if err := errors.Join(err, s.Check(ctx)); err != nil {
		return err
	}
	run := func(args ...string) error {
		command := exec.CommandContext(ctx, "make", append([]string{"-C", dir}, args...)...)
		command.Stdout, command.Stderr = output, output
		if err := command.Run(); err != nil {
			return fmt.Errorf("make %s in sdk/%s: %w", strings.Join(args, " "), s.Name, err)
		}
		return nil
	}
	// Several packages' tests may ask at once, and neither npm nor pip locks what it installs.
	lock := flock.New(filepath.Join(dir, "Makefile"), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return err
	}
	if err := errors.Join(run("build"), lock.Close()); err != nil || len(args) == 0 {
		return err
	}
	return run(args...)
}
