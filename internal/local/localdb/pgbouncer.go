package localdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/internal/local/localcluster"
)

// MendPgBouncer installs PgBouncer, on Debian and Ubuntu.
const MendPgBouncer = "sudo apt-get install pgbouncer"

// FindPgBouncer returns the path of the program.
func FindPgBouncer() (string, error) { return find(MendPgBouncer, "pgbouncer") }

// PgBouncer is a pooler in transaction mode, before every database of a server.
type PgBouncer struct {
	Address string

	server  *Server
	process localcluster.Process
	ports   localcluster.Ports
}

// StartPgBouncer starts a pooler that lets Admin in, and waits until it answers. The settings
// are NAME=VALUE. Its files go with the server's.
func (s *Server) StartPgBouncer(ctx context.Context, settings ...string) (_ *PgBouncer, err error) {
	b := &PgBouncer{server: s}
	if b.process.Binary, err = FindPgBouncer(); err != nil {
		return nil, err
	}
	if b.Address, err = b.ports.FreeAddress(); err != nil {
		return nil, err
	}
	if err = errors.Join(b.configure(settings), b.process.Start()); err == nil {
		err = localcluster.Until(ctx, func() error { return b.Command(ctx, "SHOW VERSION") })
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %s", err, b.process.Log()), b.Close())
	}
	return b, nil
}

func (b *PgBouncer) configure(settings []string) error {
	host, port, _ := net.SplitHostPort(b.Address)
	serverHost, serverPort, _ := net.SplitHostPort(b.server.Address)
	base := filepath.Join(b.server.dir, "pgbouncer-"+port)
	b.process.Name, b.process.LogPath, b.process.User, b.process.Args = "pgbouncer", base+".log", b.server.process.User, []string{base + ".ini"}
	config := append([]string{"[databases]", "* = host=" + serverHost + " port=" + serverPort,
		"[pgbouncer]", "listen_addr=" + host, "listen_port=" + port, "unix_socket_dir=", "pool_mode=transaction",
		"auth_type=scram-sha-256", "auth_file=" + base + ".users", "admin_users=" + Admin}, settings...)
	// The server's directory is closed to others, and its owner may be another user than this process's.
	return errors.Join(os.WriteFile(base+".ini", []byte(strings.Join(config, "\n")+"\n"), 0o644),
		os.WriteFile(base+".users", fmt.Appendf(nil, "%q %q\n", Admin, b.server.Password), 0o644))
}

// URL leads to a database as Admin, through the pooler.
func (b *PgBouncer) URL(database string) string {
	return strings.Replace(b.server.URL(database), b.server.Address, b.Address, 1)
}

// Command runs a command of the admin console, such as PAUSE, and waits for its end.
func (b *PgBouncer) Command(ctx context.Context, command string) error {
	console, err := pgconn.Connect(ctx, b.URL("pgbouncer"))
	if err != nil {
		return err
	}
	return errors.Join(console.Exec(ctx, command).Close(), console.Close(ctx))
}

// Close ends the pooler.
func (b *PgBouncer) Close() error {
	b.process.Kill()
	return b.ports.Close()
}
