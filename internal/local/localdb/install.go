package localdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
)

// nobody runs PostgreSQL for root, as whom it will not run.
const nobody = 65534

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

func (s *Server) configurePostgres() error {
	password := filepath.Join(s.dir, "password")
	err := os.WriteFile(password, []byte(s.Password), 0o600)
	if os.Geteuid() == 0 {
		s.process.User = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = errors.Join(err, os.Chown(s.dir, nobody, nobody), os.Chown(password, nobody, nobody))
	}
	host, port, _ := net.SplitHostPort(s.Address)
	s.process.Args = []string{"-D", s.data(), "-h", host, "-p", port, "--unix_socket_directories=",
		"--max_prepared_transactions=200", "--max_connections=200", "--dynamic_shared_memory_type=mmap"}
	return err
}

func (s *Server) configureMySQL() error {
	accounts := filepath.Join(s.dir, "accounts.sql")
	host, port, _ := net.SplitHostPort(s.Address)
	s.process.Args = append(s.mysqlFlags(), "--bind-address="+host, "--port="+port, "--init-file="+accounts,
		"--socket="+filepath.Join(s.dir, "socket"), "--max-connections=200", "--loose-mysqlx=OFF")
	// The file runs at every start, and a replica must log nothing of its own.
	return os.WriteFile(accounts, fmt.Appendf(nil, "SET sql_log_bin = 0;\nCREATE USER IF NOT EXISTS %[1]s IDENTIFIED BY '%[2]s';\n"+
		"GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\nDROP USER IF EXISTS root@localhost, root@'127.0.0.1';\n", Admin, s.Password), 0o600)
}

// mysqlFlags are those that the installer and the server share.
func (s *Server) mysqlFlags() []string {
	flags := []string{"--no-defaults", "--datadir=" + s.data(), "--tmpdir=" + s.dir, "--skip-name-resolve"}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

func (s *Server) mariadb() bool {
	_, err := exec.LookPath(s.Tool("mariadb-install-db"))
	return err == nil
}

// install makes the data directory.
func (s *Server) install(ctx context.Context) error {
	switch {
	case s.Kind == api.Database_postgres:
		return s.run(ctx, s.Tool("initdb"), "--pgdata", s.data(), "--username", Admin, "--pwfile", filepath.Join(s.dir, "password"),
			"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	case s.mariadb():
		return s.run(ctx, s.Tool("mariadb-install-db"), append(s.mysqlFlags(), "--skip-test-db", "--auth-root-authentication-method=normal",
			"--debug-no-sync", "--innodb-flush-method=nosync")...)
	default:
		return s.run(ctx, s.process.Binary, append(s.mysqlFlags(), "--initialize-insecure")...)
	}
}

func (s *Server) run(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.SysProcAttr = s.dir, localcluster.DiesWithParent()
	command.Env = append(os.Environ(), "PGPASSWORD="+s.Password)
	command.SysProcAttr.Credential = s.process.User
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}
