package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

// project is a user's folder outside the checkout, with an SDK's package and the programs of testdata.
type project struct{ dir, file string }

func newProject(t *testing.T, sdk localsdk.SDK, pattern string) project {
	t.Helper()
	clustertest.Parallel(t)
	dir := t.TempDir()
	sums, err := packSDK(t.Context(), sdk, dir)
	if localsdk.Skippable(err) {
		t.Skip(err)
	}
	must(t, err)
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if len(files) != 1 {
		t.Fatalf("%s matches %v: %v", pattern, files, err)
	}
	data, err := os.ReadFile(files[0])
	must(t, err)
	if want := fmt.Sprintf("%x  %s\n", sha256.Sum256(data), filepath.Base(files[0])); string(sums) != want {
		t.Errorf("the checksums are %q, want %q", sums, want)
	}
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	return project{dir, files[0]}
}

func (p project) run(t *testing.T, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Env = p.dir, append(os.Environ(), "NODE_PATH=", "PYTHONPATH=")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, output)
	}
}

func TestTheWheelWorksOutsideTheCheckout(t *testing.T) {
	p := newProject(t, localsdk.Python, "decree-*.whl")
	p.run(t, "python3", "-m", "venv", "env")
	p.run(t, "env/bin/pip", "install", "--disable-pip-version-check", "--no-compile", p.file)
	c := clustertest.Start(t, 1)
	p.run(t, "env/bin/python", "installed.py", c.Nodes[0].HTTP)
	c.Expect(t, "python", "9007199254740993")
}

func TestTheNpmPackageWorksOutsideTheCheckout(t *testing.T) {
	p := newProject(t, localsdk.TypeScript, "decree-*.tgz")
	p.run(t, "npm", "install", "--prefix", p.dir, "--no-audit", "--no-fund", "--ignore-scripts", p.file)
	c := clustertest.Start(t, 1)
	p.run(t, "node", "installed.mjs", c.Nodes[0].HTTP)
	c.Expect(t, "typescript", "9007199254740993")
}
