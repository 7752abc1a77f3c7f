package localdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/decree/decree/internal/localcluster"
)

// nobody runs PostgreSQL for root, as whom it will not run.
const nobody = 65534

func (s *Server) installPostgres(ctx context.Context) error {
	data, password := filepath.Join(s.dir, "data"), filepath.Join(s.dir, "password")
	err := os.WriteFile(password, []byte(s.Password), 0o600)
	if os.Geteuid() == 0 {
		s.process.User = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = errors.Join(err, os.Chown(s.dir, nobody, nobody), os.Chown(password, nobody, nobody))
	}
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(s.Address)
	s.process.Args = []string{"-D", data, "-h", host, "-p", port, "--unix_socket_directories=",
		"--max_prepared_transactions=200", "--max_connections=200", "--dynamic_shared_memory_type=mmap"}
	return s.run(ctx, s.Tool("initdb"), "--pgdata", data, "--username", Admin, "--pwfile", password,
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
}

func (s *Server) installMySQL(ctx context.Context) error {
	accounts := filepath.Join(s.dir, "accounts.sql")
	if err := os.WriteFile(accounts, fmt.Appendf(nil, "CREATE USER IF NOT EXISTS %[1]s IDENTIFIED BY '%[2]s';\n"+
		"GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\nDROP USER IF EXISTS root@localhost, root@'127.0.0.1';\n", Admin, s.Password), 0o600); err != nil {
		return err
	}
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(s.dir, "data"), "--tmpdir=" + s.dir, "--skip-name-resolve"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	host, port, _ := net.SplitHostPort(s.Address)
	s.process.Args = slices.Concat(common, []string{"--bind-address=" + host, "--port=" + port, "--init-file=" + accounts,
		"--socket=" + filepath.Join(s.dir, "socket"), "--max-connections=200", "--loose-mysqlx=OFF"})
	if installer, err := exec.LookPath(s.Tool("mariadb-install-db")); err == nil {
		return s.run(ctx, installer, append(common, "--skip-test-db", "--auth-root-authentication-method=normal",
			"--debug-no-sync", "--innodb-flush-method=nosync")...)
	}
	return s.run(ctx, s.process.Binary, append(common, "--initialize-insecure")...)
}

func (s *Server) run(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.SysProcAttr = s.dir, localcluster.DiesWithParent()
	command.SysProcAttr.Credential = s.process.User
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}
