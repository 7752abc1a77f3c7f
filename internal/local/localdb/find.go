package localdb

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/decree/decree/api"
)

// ErrNotInstalled means that this machine has no server of that kind.
var ErrNotInstalled = errors.New("not installed")

// Mend is the one command that installs both servers, on Debian and Ubuntu.
const Mend = "sudo apt-get install postgresql mariadb-server"

// Find returns the path of a server's program. The first on PATH wins, so that is how to try another version.
func Find(kind api.Database) (string, error) {
	programs := []string{"postgres"}
	if kind == api.Database_mysql {
		programs = []string{"mariadbd", "mysqld"}
	}
	return find(Mend, programs...)
}

func find(fix string, programs ...string) (string, error) {
	// Distributions keep their servers off a user's PATH.
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is sound
	slices.Reverse(debian)
	for _, dir := range slices.Concat(filepath.SplitList(os.Getenv("PATH")), debian, []string{"/usr/sbin", "/usr/libexec"}) {
		for _, program := range programs {
			if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is %w; to fix that: %s", programs[0], ErrNotInstalled, fix)
}
