// Package localdb runs throw-away PostgreSQL, MariaDB and MySQL servers on
// loopback, for the demos, the tests, the fault runs and the benchmarks.
package localdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/sql/dburl"
)

// Admin is the account that may do everything.
const Admin = "decree"

// Server is a server with a data directory of its own, until Close.
type Server struct {
	Kind              api.Database
	Address, Password string

	process localcluster.Process
	ports   localcluster.Ports
	dir     string
}

// Start makes a server, and waits until it answers. The settings are NAME=VALUE.
func Start(ctx context.Context, kind api.Database, settings ...string) (*Server, error) {
	s, err := newServer(kind, rand.Text())
	if err != nil {
		return nil, err
	}
	s.set(settings...)
	if err = s.install(ctx); err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// newServer returns a server that has no data yet.
func newServer(kind api.Database, password string) (_ *Server, err error) {
	s := &Server{Kind: kind, Password: password}
	if s.process.Binary, err = Find(kind); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if s.dir, err = os.MkdirTemp("", "decree-db-"); err != nil {
		return nil, err
	}
	if s.Address, err = s.ports.FreeAddress(); err != nil {
		return nil, err
	}
	s.process.Name, s.process.LogPath = filepath.Base(s.process.Binary), filepath.Join(s.dir, "server.log")
	if kind == api.Database_mysql {
		return s, s.configureMySQL()
	}
	return s, s.configurePostgres()
}

// set gives settings, as NAME=VALUE, to every later start.
func (s *Server) set(settings ...string) {
	for _, setting := range settings {
		flag := "--" + setting // the last of a name counts
		s.process.Args = append(slices.DeleteFunc(s.process.Args, func(arg string) bool { return arg == flag }), flag)
	}
}

// Restart starts the server unless it is running, and waits until it answers.
func (s *Server) Restart(ctx context.Context) error {
	tried := false
	return localcluster.Until(ctx, func() error {
		if !s.process.Running() {
			// PostgreSQL will not start while a child of its last run is still on its way out.
			if log := s.process.Log(); tried && !strings.Contains(log, "is still in use") {
				return localcluster.Permanent{Err: fmt.Errorf("%s has exited: %s", s.process.Name, log)}
			}
			if err := s.process.Start(); err != nil {
				return localcluster.Permanent{Err: err}
			}
			tried = true
		}
		return s.Exec(ctx, "SELECT 1")
	})
}

// URL leads to a database as Admin.
func (s *Server) URL(database string) string { return s.URLAs(Admin, database) }

// URLAs is URL for another account that has the server's password.
func (s *Server) URLAs(user, database string) string { return s.urlAt(s.Address, user, database) }

func (s *Server) urlAt(address, user, database string) string {
	url := fmt.Sprintf("%s://%s:%s@%s/%s", s.Kind, user, s.Password, address, database)
	if s.Kind == api.Database_postgres {
		url += "?sslmode=disable"
	}
	return url
}

func (s *Server) openAdmin() (dburl.Database, error) {
	return dburl.Open(s.URL(s.Kind.String())) // each kind has a database of its own name
}

// Exec runs statements as Admin, outside the databases that Create makes.
func (s *Server) Exec(ctx context.Context, statements ...string) error {
	admin, err := s.openAdmin()
	if err != nil {
		return err
	}
	defer admin.Close()
	return execAll(ctx, admin.DB, statements)
}

// Value returns the one value that a query gives to Admin.
func (s *Server) Value(ctx context.Context, query string) (value string, err error) {
	admin, err := s.openAdmin()
	if err != nil {
		return "", err
	}
	defer admin.Close()
	if err := admin.QueryRowContext(ctx, query).Scan(&value); err != nil {
		return "", fmt.Errorf("%s: %w", query, err)
	}
	return value, nil
}

// await waits until a query gives a value.
func (s *Server) await(ctx context.Context, query, want string) error {
	return localcluster.Until(ctx, func() error {
		if got, err := s.Value(ctx, query); err != nil || got != want {
			return errors.Join(fmt.Errorf("%s gives %q, not %q", query, got, want), err)
		}
		return nil
	})
}

func execAll(ctx context.Context, db *sql.DB, statements []string) error {
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Database is a database on a server, and a pool that reaches it by URL.
type Database struct {
	*sql.DB
	Kind      api.Database
	Server    *Server
	Name, URL string
}

// Create makes a database, and runs statements in it as Admin. The caller closes it.
func (s *Server) Create(ctx context.Context, name string, statements ...string) (Database, error) {
	if err := s.Exec(ctx, "CREATE DATABASE "+name); err != nil {
		return Database{}, err
	}
	return s.open(ctx, name, s.URL(name), statements)
}

func (s *Server) open(ctx context.Context, name, url string, statements []string) (Database, error) {
	pool, err := dburl.Open(url)
	if err != nil {
		return Database{}, err
	}
	if err := execAll(ctx, pool.DB, statements); err != nil {
		return Database{}, errors.Join(err, pool.Close())
	}
	return Database{pool.DB, s.Kind, s, name, url}, nil
}

// Prepared lists the prepared transactions of the whole server, whoever made them.
func (db Database) Prepared(ctx context.Context) ([]string, error) {
	query := "SELECT 0, 0, 0, gid FROM pg_prepared_xacts"
	if db.Kind == api.Database_mysql {
		query = "XA RECOVER"
	}
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var ids []string
	for rows.Next() {
		var id string
		if err := rows.Scan(new(int), new(int), new(int), &id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// Product is the server's name and version.
func (db Database) Product(ctx context.Context) (product string, err error) {
	query := "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1)"
	if db.Kind == api.Database_mysql {
		query = "SELECT CONCAT(IF(VERSION() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '), SUBSTRING_INDEX(VERSION(), '-', 1))"
	}
	err = db.QueryRowContext(ctx, query).Scan(&product)
	return product, err
}

// Tool is the path of a program that came with the server, such as psql.
func (s *Server) Tool(name string) string {
	binary := s.process.Binary
	if installed, err := filepath.EvalSymlinks(binary); err == nil { // PATH may have links to only some of the programs
		binary = installed
	}
	return filepath.Join(filepath.Dir(binary), "..", "bin", name)
}

// Log is what the server has written since it last started.
func (s *Server) Log() string { return s.process.Log() }

// Running reports whether the server has a process, paused or not.
func (s *Server) Running() bool { return s.process.Running() }

// Signal signals the server and its children, of which PostgreSQL has one for each connection.
func (s *Server) Signal(signal syscall.Signal) error {
	if !s.Running() {
		return nil
	}
	s.process.Signal(syscall.SIGSTOP) // so that it neither forks nor reaps, and the ids below stay its children's
	defer s.process.Signal(signal)
	children, err := exec.Command("pgrep", "-P", strconv.Itoa(s.process.PID())).Output()
	if _, none := errors.AsType[*exec.ExitError](err); err != nil && !none {
		return err
	}
	for child := range strings.FieldsSeq(string(children)) {
		pid, err := strconv.Atoi(child)
		if err != nil {
			return err
		}
		_ = syscall.Kill(pid, signal) // it fails only for one that has exited
	}
	return nil
}

// Kill ends the server as a crash would.
func (s *Server) Kill() error {
	err := s.Signal(syscall.SIGKILL)
	<-s.process.Exited()
	return err
}

// Close ends the server, and removes its data.
func (s *Server) Close() error {
	s.discard()
	return errors.Join(s.ports.Close(), os.RemoveAll(s.dir))
}

// discard ends a server whose data is no longer wanted.
func (s *Server) discard() {
	if s.Kind == api.Database_postgres {
		_ = s.Signal(syscall.SIGCONT)     // without pgrep, nothing was paused
		s.process.Signal(syscall.SIGQUIT) // as quick as SIGKILL, and gives the shared memory back
	} else {
		s.process.Signal(syscall.SIGKILL)
	}
	<-s.process.Exited()
}
