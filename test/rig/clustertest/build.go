package clustertest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/decree/decree/internal/local/localcluster"
)

// Build calls build with a folder under bin/test, for one package's tests at a time. The
// folder is kept, since go build links nothing over a program that is up to date.
func Build(folder string, build func(dir string) (string, error)) (string, error) {
	module, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "bin", "test", folder)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	return build(dir)
}

// flavour is "race" if the test has the race detector.
func flavour() (folder string, flags []string) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return "race", []string{"-race"}
	}
	return "plain", nil
}

// NodeBinary is decree-node with fault hooks, and with the race detector if the test has it.
var NodeBinary = sync.OnceValues(func() (string, error) {
	folder, flags := flavour()
	return Build(folder, func(dir string) (string, error) { return localcluster.BuildNode(context.Background(), dir, flags...) })
})

// PlainNodeBinary is NodeBinary without the race detector, whose own memory is several times the node's.
var PlainNodeBinary = sync.OnceValues(func() (string, error) {
	return Build("plain", func(dir string) (string, error) { return localcluster.BuildNode(context.Background(), dir) })
})

// ClientBinary is decree, beside NodeBinary.
var ClientBinary = sync.OnceValues(func() (string, error) {
	folder, _ := flavour()
	return Build(folder, func(dir string) (string, error) { return localcluster.BuildClient(context.Background(), dir) })
})
