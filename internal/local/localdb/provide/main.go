// Command provide sees to it that the tests have their database servers, or says
// loudly that they have not. Given a folder, it installs what is missing there
// from conda-forge, if this machine has a program that can.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
)

func main() {
	var missing []string
	if _, err := localdb.Find(api.Database_postgres); err != nil {
		missing = append(missing, "postgresql")
	}
	if _, err := localdb.Find(api.Database_mysql); err != nil {
		missing = append(missing, "mysql-server")
	}
	if len(missing) > 0 && (len(os.Args) == 1 || !install(os.Args[1], missing)) {
		warn(strings.Join(missing, ", "), localdb.Mend)
	}
	if _, err := localdb.FindPgBouncer(); err != nil {
		warn("pgbouncer", localdb.MendPgBouncer)
	}
}

func warn(missing, fix string) {
	rule := strings.Repeat("!", 78)
	fmt.Fprintf(os.Stderr, "%s\nNot installed: %s. Every test that needs it is SKIPPED. To fix that:\n    %s\n%[1]s\n",
		rule, missing, fix)
}

func install(dir string, packages []string) bool {
	for _, program := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(program); err != nil {
			continue
		}
		fmt.Printf("installing %s into %s\n", strings.Join(packages, " and "), dir)
		command := exec.Command(program, append([]string{"create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge"}, packages...)...)
		command.Stdout, command.Stderr = os.Stdout, os.Stderr
		return command.Run() == nil
	}
	return false
}
