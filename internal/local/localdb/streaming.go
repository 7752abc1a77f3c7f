package localdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// streaming is PostgreSQL's streaming replication.
type streaming struct{}

func (streaming) settings(int) []string {
	return []string{"wal_keep_size=256MB", "wal_retrieve_retry_interval=100ms"}
}

func (streaming) bootstrap(ctx context.Context, primary *Server) error {
	return primary.Exec(ctx, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", App, primary.Password))
}

func (streaming) create(database string) []string {
	return []string{"CREATE DATABASE " + database + " OWNER " + App}
}

func (streaming) follow(ctx context.Context, standby, primary *Server, link string, mode Mode) error {
	host, port, _ := net.SplitHostPort(primary.Address)
	if err := standby.run(ctx, standby.Tool("pg_basebackup"), "--pgdata", standby.data(), "--host", host, "--port", port,
		"--username", Admin, "--checkpoint=fast", "--wal-method=fetch", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	// Syncing a thousand copied files would take most of a start's time.
	if err := errors.Join(os.WriteFile(filepath.Join(standby.data(), "standby.signal"), nil, 0o600),
		appendLine(filepath.Join(standby.data(), "postgresql.auto.conf"), "fsync = off")); err != nil {
		return err
	}
	host, port, _ = net.SplitHostPort(link)
	standby.set(fmt.Sprintf("primary_conninfo=host=%s port=%s user=%s password=%s application_name=standby", host, port, Admin, primary.Password))
	if err := standby.Restart(ctx); err != nil {
		return err
	}
	if err := standby.Exec(ctx, "ALTER SYSTEM RESET fsync", "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	const state = "SELECT sync_state FROM pg_stat_replication WHERE application_name = 'standby' AND state = 'streaming'"
	if mode == Asynchronous {
		return primary.await(ctx, state, "async")
	}
	// The copy was made without this setting, so the standby will wait for nobody when it is promoted.
	if err := primary.Exec(ctx, "ALTER SYSTEM SET synchronous_standby_names = 'standby'", "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	if err := primary.await(ctx, state, "sync"); err != nil {
		return err
	}
	return primary.Exec(ctx, "CHECKPOINT") // commits wait only once the checkpointer has read the setting
}

func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}

func (streaming) catchUp(ctx context.Context, standby, primary *Server) error {
	if !primary.Running() { // a clean stop waits until the standby has flushed everything
		return standby.await(ctx, "SELECT pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn()", "true")
	}
	// The flush position may lie inside a record, which a standby cannot replay. A record of our own
	// ends where it says, and is flushed after all that came before it.
	position, err := primary.Value(ctx, "SELECT pg_logical_emit_message(true, 'localdb', '') FROM set_config('synchronous_commit', 'local', true)")
	if err != nil {
		return err
	}
	return standby.await(ctx, fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", position), "true")
}

func (streaming) demote(ctx context.Context, primary *Server) error {
	primary.process.Signal(syscall.SIGINT) // a fast shutdown
	select {
	case <-primary.process.Exited():
		return primary.process.Failure()
	case <-ctx.Done():
		return fmt.Errorf("postgres has not stopped: %w: %s", ctx.Err(), primary.process.LastWords())
	}
}

func (streaming) promote(ctx context.Context, standby *Server) error {
	if err := standby.Exec(ctx, "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return standby.await(ctx, "SELECT pg_is_in_recovery()", "false")
}

func (streaming) restart(ctx context.Context, primary, _ *Server) (bool, error) {
	return true, primary.Restart(ctx)
}
