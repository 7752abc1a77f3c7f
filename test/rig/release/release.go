// Package release builds the first release's programs from the repository's history.
package release

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/decree/decree/test/rig/clustertest"
)

// Commit is the release whose nodes run at feature level 1.
const Commit = "62559e4"

// ErrNoHistory is the error in a copy of the source that is no full clone.
var ErrNoHistory = errors.New("this copy of the source lacks the commit " + Commit + ", and a clone with its history is needed")

// Programs are paths.
type Programs struct {
	// Node has the fault hooks.
	Node, CommandLine string
	// Application is the program in ./program, with the release's SDK.
	Application string
}

// The release never changes, so only the application can make a build stale.
const script = `
	cd "$(git rev-parse --show-toplevel)"
	application=test/rig/release/program/main.go
	! cmp -s "$application" "$3/built" || exit 0
	git archive "$1" | tar -xC "$2"
	mkdir "$2/cmd/program" && cp "$application" "$2/cmd/program"
	cd "$2" && CGO_ENABLED=0 go build -tags faults -o "$3/" ./cmd/node ./cmd/client ./cmd/program
	cp cmd/program/main.go "$3/built"`

// Build builds them, unless they are there.
func Build(ctx context.Context) (Programs, error) {
	if exec.CommandContext(ctx, "git", "cat-file", "-e", Commit).Run() != nil {
		return Programs{}, ErrNoHistory
	}
	dir, err := clustertest.Build(Commit, func(dir string) (string, error) {
		source, err := os.MkdirTemp("", "decree-release-")
		if err != nil {
			return "", err
		}
		defer func() { _ = os.RemoveAll(source) }()
		if output, err := exec.CommandContext(ctx, "sh", "-ec", script, "sh", Commit, source, dir).CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w: %s", Commit, err, output)
		}
		return dir, nil
	})
	return Programs{filepath.Join(dir, "node"), filepath.Join(dir, "client"), filepath.Join(dir, "program")}, err
}
