package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/sql/xa"
)

// A savepoint ends with its transaction, and so tells whether that has lasted.
const (
	markSnapshot  = "SAVEPOINT decree_snapshot"
	checkSnapshot = "RELEASE SAVEPOINT decree_snapshot"
)

// MariaDB lets a statement such as DROP TABLE end a read-only transaction, and then runs it, unless the session is read-only too.
const (
	sessionModeQuery = "SHOW SESSION VARIABLES WHERE Variable_name IN ('tx_read_only', 'transaction_read_only')"
	readOnlySession  = "SET SESSION TRANSACTION READ ONLY"
	readWriteSession = "SET SESSION TRANSACTION READ WRITE"
)

var holdBackoff = pace.Backoff{First: 10 * time.Millisecond, Max: 500 * time.Millisecond, Jitter: 1}

// Source is a SQL database for [Client.Snapshot]. Packages pgxbranch and sqlbranch make them.
type Source interface {
	// Resource is the name under which the nodes know it.
	Resource() string
	// Connect takes a connection to its primary.
	Connect(context.Context) (Conn, error)
}

// Snapshot is [Client.View] with a read-only transaction in each of some SQL databases. Every
// transaction of Decree's shows in all of them and on the shards, or nowhere.
//
// Commits in those databases wait while the snapshots are fixed: for milliseconds as a rule, and
// less than a second if this process dies. Then fn runs, once, and holds nothing back.
func (c *Client) Snapshot(ctx context.Context, sources []Source, fn func(context.Context, *View) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(sources) == 0 {
		return c.View(ctx, func(v *View) error { return fn(ctx, v) })
	}
	s := &sqlSnapshot{client: c}
	defer func() { cancel(); s.close(ctx) }()
	at, err := s.take(ctx, sources)
	if err != nil {
		return err
	}
	defer c.keepAlive(ctx, at)()
	view := &View{ctx: ctx, client: c, at: at, conns: map[string]Conn{}}
	for i, conn := range s.conns {
		view.conns[s.resources[i]] = conn
	}
	if err := fn(ctx, view); err != nil {
		return err
	}
	return s.each(func(_ int, conn Conn) error {
		if err := conn.Exec(ctx, checkSnapshot); err != nil {
			return fmt.Errorf("the snapshot has not lasted, since a statement failed or ended its transaction: %w", err)
		}
		return nil
	})
}

// Conn is for a driver's adapter: the connection that a source has given. It panics if the snapshot has no such source.
func (v *View) Conn(source Source) Conn {
	conn := v.conns[source.Resource()]
	if conn == nil {
		panic(fmt.Sprintf("the source %q was not passed to Client.Snapshot", source.Resource()))
	}
	return conn
}

// sqlSnapshot is the connections of one call.
type sqlSnapshot struct {
	client     *Client
	resources  []string
	conns      []Conn
	restricted []bool // the sessions that it has made read-only
	// suspect means that a connection may lead to another server than the primary.
	suspect bool
}

// each runs a step on all connections at once.
func (s *sqlSnapshot) each(step func(int, Conn) error) error {
	failures := make([]error, len(s.conns))
	var steps sync.WaitGroup
	for i, conn := range s.conns {
		steps.Go(func() {
			if err := step(i, conn); err != nil {
				failures[i] = fmt.Errorf("%s: %w", s.resources[i], err)
			}
		})
	}
	steps.Wait()
	return errors.Join(failures...)
}

func (s *sqlSnapshot) take(ctx context.Context, sources []Source) (at string, _ error) {
	ctx, cancel := s.client.bound(ctx)
	defer cancel()
	// In one order, so that two snapshots do not wait for each other's pools. And before the hold, which would last as long.
	for _, source := range slices.SortedFunc(slices.Values(sources), func(a, b Source) int { return cmp.Compare(a.Resource(), b.Resource()) }) {
		if slices.Contains(s.resources, source.Resource()) {
			return "", invalid(fmt.Errorf("two sources have the name %q", source.Resource()))
		}
		conn, err := source.Connect(ctx)
		if err != nil {
			return "", &kindError{fmt.Sprintf("cannot connect to %s: %v", source.Resource(), err), []error{ErrUnavailable, err}}
		}
		s.resources, s.conns, s.restricted = append(s.resources, source.Resource()), append(s.conns, conn), append(s.restricted, false)
	}
	for try := 0; ; try++ {
		at, broken, err := s.cut(ctx)
		if !broken || s.each(rollBack(ctx)) != nil || !pace.Pause(ctx, holdBackoff.Delay(try)) {
			return at, err
		}
	}
}

func rollBack(ctx context.Context) func(int, Conn) error {
	return func(_ int, conn Conn) error { return conn.Exec(ctx, "ROLLBACK") }
}

// cut fixes a snapshot in each database while the cluster holds their commits back.
func (s *sqlSnapshot) cut(ctx context.Context) (at string, broken bool, _ error) {
	request := &api.HoldCommitsRequest{Resources: s.resources}
	held, err := send(ctx, s.client, false, api.DecreeClient.HoldCommits, request, &request.TimeoutMs)
	if errors.Is(err, ErrNotFound) {
		err = &kindError{err.Error(), []error{err, ErrWrongResource}}
	}
	if err != nil {
		return "", false, err
	}
	mysql := func(i int) bool { return i < len(held.GetSources()) && held.GetSources()[i].GetMysql() }
	release := &api.ReleaseCommitsRequest{Hold: held.GetHold(), Proofs: make([]string, len(s.conns))}
	failure := s.each(func(i int, conn Conn) error {
		database := api.Database_postgres
		if mysql(i) {
			database = api.Database_mysql
		}
		for _, statement := range xa.BeginSnapshot(database) {
			if err := conn.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return conn.QueryRow(ctx, xa.ProofQuery(database), &release.Proofs[i])
	})
	if failure != nil {
		release.Proofs = nil
	}
	snapshot, err := ask(ctx, s.client, api.DecreeClient.ReleaseCommits, release)
	if s.suspect = errors.Is(err, ErrWrongState); failure != nil {
		return "", false, cannotBegin(failure)
	}
	if err != nil {
		return "", errors.Is(err, ErrUnavailable), err
	}
	return snapshot.GetAt(), false, s.each(func(i int, conn Conn) error {
		if err := conn.Exec(ctx, markSnapshot); err != nil || !mysql(i) {
			return err
		}
		var mode string
		if err := conn.QueryRow(ctx, sessionModeQuery, new(string), &mode); err != nil || mode == "ON" {
			return err
		}
		s.restricted[i] = true
		return conn.Exec(ctx, readOnlySession)
	})
}

func cannotBegin(failure error) error {
	const syntaxOrAccess = "42"
	message := "cannot begin a snapshot in " + strings.ReplaceAll(failure.Error(), "\n", "; ")
	if state, _ := xa.ErrorCodes(failure); classOf(state) == syntaxOrAccess {
		return &kindError{message + "; is that the database which the nodes know under this name?", []error{ErrWrongResource, failure}}
	}
	return &kindError{message, []error{ErrUnavailable, failure}}
}

func (s *sqlSnapshot) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	_ = s.each(func(i int, conn Conn) error {
		conn.Release(rollBack(ctx)(i, conn) == nil && !s.suspect && (!s.restricted[i] || conn.Exec(ctx, readWriteSession) == nil))
		return nil
	})
}
