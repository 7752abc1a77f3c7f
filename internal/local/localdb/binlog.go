package localdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// binlog is the replication of MariaDB or of MySQL, by GTIDs.
//
// An old primary's files cannot be trusted: a crash can leave an XA branch in the binlog and not in the
// engine, or the reverse (MDEV-21469). A dump has no prepared branches. So a server's files are copied
// just before it becomes the primary, while nothing writes, and its next standby starts from that copy.
type binlog struct {
	source, replica string   // the words for the two roles
	flags, grants   []string // beyond those that both products have
	resume          []string // make a copy go on from where it was made
	connect         string   // takes a host, a port, a user and a password
	written         string   // gives the GTIDs that a server has logged
	received        string   // the column of the replica's status with those in its relay log
	applied         string   // takes GTIDs, and gives 0 if they are applied
	clients         string   // gives the number of semi-synchronous replicas
}

var mariadbBinlog = binlog{
	source: "master", replica: "slave",
	flags:    []string{"log_slave_updates=ON", "gtid_strict_mode=ON", "innodb_log_file_size=8M", "rpl_semi_sync_slave_kill_conn_timeout=1"},
	resume:   []string{"SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos"},
	connect:  "CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = '%s', MASTER_PASSWORD = '%s', MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos",
	written:  "SELECT @@gtid_binlog_pos",
	received: "Gtid_IO_Pos",
	applied:  "SELECT MASTER_GTID_WAIT('%s', 1)",
	clients:  "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'Rpl_semi_sync_master_clients'",
}

var mysqlBinlog = binlog{
	source: "source", replica: "replica",
	flags:    []string{"gtid_mode=ON", "enforce_gtid_consistency=ON", "plugin_load_add=semisync_source.so;semisync_replica.so"},
	grants:   []string{"GRANT XA_RECOVER_ADMIN, REPLICATION CLIENT ON *.* TO " + App},
	connect:  "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', SOURCE_CONNECT_RETRY = 1, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1",
	written:  "SELECT @@gtid_executed",
	received: "Retrieved_Gtid_Set",
	applied:  "SELECT WAIT_FOR_EXECUTED_GTID_SET('%s', 1)",
	clients:  "SELECT variable_value FROM performance_schema.global_status WHERE variable_name = 'Rpl_semi_sync_source_clients'",
}

func semiSync(role, setting string) string { return "rpl_semi_sync_" + role + "_" + setting }

func (b binlog) settings(n int) []string {
	return slices.Concat(b.flags, []string{fmt.Sprint("server_id=", n), "log_bin=binlog", "relay_log=relay", "binlog_format=ROW", "sync_binlog=1",
		"log_bin_trust_function_creators=ON", // so that App may create an outbox's guard
		semiSync(b.source, "wait_point=AFTER_SYNC"), semiSync(b.source, "timeout=4294967295")})
}

func (b binlog) bootstrap(ctx context.Context, primary *Server) error {
	account := fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", App, primary.Password)
	if err := primary.Exec(ctx, append([]string{account}, b.grants...)...); err != nil {
		return err
	}
	return primary.snapshot(ctx)
}

func (binlog) create(database string) []string {
	return []string{"CREATE DATABASE " + database, "GRANT ALL ON " + database + ".* TO " + App}
}

func (b binlog) follow(ctx context.Context, standby, primary *Server, link string, mode Mode) error {
	if err := os.Rename(primary.snapshotDir(), standby.data()); err != nil {
		return err
	}
	standby.set("read_only=ON", semiSync(b.source, "enabled=OFF"))
	if err := standby.Restart(ctx); err != nil {
		return err
	}
	clients := "0"
	if mode == Synchronous { // first, since a replica is semi-synchronous only if both sides are so when it connects
		clients = "1"
		if err := errors.Join(standby.setGlobal(ctx, semiSync(b.replica, "enabled=ON")), primary.setGlobal(ctx, semiSync(b.source, "enabled=ON"))); err != nil {
			return err
		}
	}
	host, port, _ := net.SplitHostPort(link)
	connect := fmt.Sprintf(b.connect, host, port, Admin, primary.Password)
	if err := standby.Exec(ctx, slices.Concat(b.resume, []string{connect, "START " + b.replica})...); err != nil {
		return err
	}
	return primary.await(ctx, b.clients, clients)
}

func (b binlog) catchUp(ctx context.Context, standby, primary *Server) error {
	written, err := primary.Value(ctx, b.written)
	if err != nil {
		return err
	}
	return b.awaitApplied(ctx, standby, written)
}

func (b binlog) awaitApplied(ctx context.Context, standby *Server, gtids string) error {
	if err := standby.await(ctx, fmt.Sprintf(b.applied, gtids), "0"); err != nil {
		return fmt.Errorf("%w; the replica's log:\n%s", err, standby.Log())
	}
	return nil
}

func (binlog) demote(ctx context.Context, primary *Server) error {
	return primary.setGlobal(ctx, "read_only=ON")
}

func (b binlog) promote(ctx context.Context, standby *Server) error {
	if err := standby.Exec(ctx, "STOP "+b.replica+" IO_THREAD"); err != nil {
		return err
	}
	received, err := b.status(ctx, standby, b.received)
	if err != nil {
		return err
	}
	if err := b.awaitApplied(ctx, standby, received); err != nil {
		return err
	}
	if err := standby.Exec(ctx, "STOP "+b.replica, "RESET "+b.replica+" ALL"); err != nil {
		return err
	}
	if err := standby.snapshot(ctx); err != nil {
		return err
	}
	// After a crash, MariaDB cuts commits off its binlog if it starts as a semi-synchronous replica.
	return standby.setGlobal(ctx, semiSync(b.replica, "enabled=OFF"), "read_only=OFF")
}

// restart takes the engine's word over the binlog's, and so has the standby made anew.
func (b binlog) restart(ctx context.Context, primary, standby *Server) (bool, error) {
	standby.discard()
	primary.set("read_only=ON", semiSync(b.source, "enabled=OFF"))
	if err := primary.Restart(ctx); err != nil {
		return false, err
	}
	if err := primary.snapshot(ctx); err != nil {
		return false, err
	}
	return false, primary.setGlobal(ctx, "read_only=OFF")
}

// status returns a column of the replica's status.
func (b binlog) status(ctx context.Context, standby *Server, column string) (string, error) {
	admin, err := standby.openAdmin()
	if err != nil {
		return "", err
	}
	defer admin.Close()
	rows, err := admin.QueryContext(ctx, "SHOW "+b.replica+" STATUS")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil || !slices.Contains(columns, column) || !rows.Next() {
		return "", errors.Join(fmt.Errorf("the replica's status has no %s", column), err, rows.Err())
	}
	var value string
	into := slices.Repeat([]any{new(sql.NullString)}, len(columns))
	into[slices.Index(columns, column)] = &value
	err = rows.Scan(into...)
	return value, err
}

// setGlobal changes settings now, and for every later start.
func (s *Server) setGlobal(ctx context.Context, settings ...string) error {
	s.set(settings...)
	return s.Exec(ctx, "SET GLOBAL "+strings.Join(settings, ", GLOBAL "))
}

func (s *Server) snapshotDir() string { return filepath.Join(s.dir, "snapshot") }

// snapshot copies the files of a server to which nothing writes. It only pauses, so connections stay open.
func (s *Server) snapshot(ctx context.Context) error {
	if err := s.Exec(ctx, "FLUSH LOCAL TABLES", "FLUSH LOCAL ENGINE LOGS", "FLUSH LOCAL BINARY LOGS", "PURGE BINARY LOGS BEFORE NOW()"); err != nil {
		return err
	}
	s.process.Signal(syscall.SIGSTOP)
	defer s.process.Signal(syscall.SIGCONT)
	if err := os.CopyFS(s.snapshotDir(), os.DirFS(s.data())); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(s.snapshotDir(), "auto.cnf")); !errors.Is(err, fs.ErrNotExist) { // MySQL's server_uuid
		return err
	}
	return nil
}
