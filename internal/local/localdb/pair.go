package localdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/internal/pace"
)

// App is a pair's ordinary account. It owns the databases that Create makes, and read_only binds it.
const App = "app"

// Mode says whether a commit waits for the standby.
type Mode int

// The modes. Synchronous on MariaDB and MySQL is lossless semi-synchronous replication that never times out.
const (
	Synchronous Mode = iota
	Asynchronous
)

func (m Mode) String() string { return [...]string{"synchronous", "asynchronous"}[m] }

// The directions of the replication link.
var (
	Changes          = network.Path{From: "primary", To: "standby"}
	Acknowledgements = network.Path{From: "standby", To: "primary"}
)

// replication is what differs between the kinds of server.
type replication interface {
	// settings are those of a pair's nth server, whatever its role.
	settings(n int) []string
	// bootstrap makes the first primary ready for App and for a standby.
	bootstrap(ctx context.Context, primary *Server) error
	create(database string) []string
	// follow gives data to a stopped server that has none, and starts it as a standby that dials link.
	follow(ctx context.Context, standby, primary *Server, link string, mode Mode) error
	catchUp(ctx context.Context, standby, primary *Server) error
	demote(ctx context.Context, primary *Server) error
	promote(ctx context.Context, standby *Server) error
	// restart starts a killed primary, and reports whether its standby can go on from where it is.
	restart(ctx context.Context, primary, standby *Server) (follows bool, _ error)
}

// Pair is a primary and its standby. Its steps are for one goroutine at a time.
//
//	planned:   Demote, CatchUp, Promote, MoveAddress, Rejoin
//	unplanned: Kill, Promote, MoveAddress, Rejoin
type Pair struct {
	Kind api.Database
	Mode Mode
	// Address is the service address, which leads to one server as a virtual IP does.
	Address string

	replication      replication
	servers          []*Server
	primary, service atomic.Pointer[Server]
	network          *network.Network
	link             string
	silence          *network.Disturbance
}

// StartPair makes a pair, and waits until it replicates. The settings are NAME=VALUE, for both servers.
func StartPair(ctx context.Context, kind api.Database, mode Mode, settings ...string) (*Pair, error) {
	p := &Pair{Kind: kind, Mode: mode, network: network.New()}
	if err := p.start(ctx, settings); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Pair) start(ctx context.Context, settings []string) (err error) {
	password := rand.Text()
	for n := range 2 {
		s, err := newServer(p.Kind, password)
		if err != nil {
			return err
		}
		p.servers, p.replication = append(p.servers, s), replicationOf(s)
		s.set(append(p.replication.settings(n+1), settings...)...)
	}
	first := p.servers[0]
	p.primary.Store(first)
	p.MoveAddress()
	if p.link, err = p.route(Acknowledgements, &p.primary); err != nil {
		return err
	}
	if p.Address, err = p.route(network.Path{From: "client", To: "service"}, &p.service); err != nil {
		return err
	}
	if err := first.install(ctx); err != nil {
		return err
	}
	if err := first.Restart(ctx); err != nil {
		return err
	}
	if err := p.replication.bootstrap(ctx, first); err != nil {
		return err
	}
	return p.Rejoin(ctx)
}

func replicationOf(s *Server) replication {
	switch {
	case s.Kind == api.Database_postgres:
		return streaming{}
	case s.mariadb():
		return mariadbBinlog
	default:
		return mysqlBinlog
	}
}

func (p *Pair) route(path network.Path, to *atomic.Pointer[Server]) (string, error) {
	address, err := p.network.Route(path, "127.0.0.1:0", func() string { return to.Load().Address })
	if err != nil {
		return "", err
	}
	return address.String(), nil
}

// Primary is the server that was promoted last.
func (p *Pair) Primary() *Server { return p.primary.Load() }

// Standby is the other server. From Promote until Rejoin, that is the old primary.
func (p *Pair) Standby() *Server {
	if p.Primary() == p.servers[0] {
		return p.servers[1]
	}
	return p.servers[0]
}

// URL leads to a database through the service address, as App. Server.URLAs leads straight to one server.
func (p *Pair) URL(database string) string { return p.URLAs(App, database) }

// URLAs is URL for another account that has the servers' password.
func (p *Pair) URLAs(user, database string) string {
	return p.Primary().urlAt(p.Address, user, database)
}

// Create makes a database, and runs statements in it as App. Its pool keeps no idle connection, and so
// follows the service address; its Server stays the primary of this moment. The caller closes it.
func (p *Pair) Create(ctx context.Context, name string, statements ...string) (Database, error) {
	if err := p.Primary().Exec(ctx, p.replication.create(name)...); err != nil {
		return Database{}, err
	}
	db, err := p.Primary().open(ctx, name, p.URL(name), statements)
	if err == nil {
		db.SetMaxIdleConns(0)
	}
	return db, err
}

// Silence holds back what the replication link carries in some directions, or in both if none is given.
// What an earlier Silence holds arrives first.
func (p *Pair) Silence(directions ...network.Path) {
	if len(directions) == 0 {
		directions = []network.Path{Changes, Acknowledgements}
	}
	p.Heal()
	p.silence = p.network.Cut(directions)
}

// Heal ends the silence, if there is one. What it held arrives late.
func (p *Pair) Heal() { p.endSilence(false) }

func (p *Pair) endSilence(lose bool) {
	if p.silence != nil {
		p.silence.Heal(lose)
		p.silence = nil
	}
}

// CancelWaits cancels each statement that waits for the standby, as a watchdog for slow ones does, until
// the context ends. On PostgreSQL and MariaDB each then reports success.
func (p *Pair) CancelWaits(ctx context.Context) error {
	const interval = 20 * time.Millisecond
	admin, err := p.Primary().openAdmin()
	if err != nil {
		return err
	}
	defer admin.Close()
	find := "SELECT 'SELECT pg_cancel_backend(' || pid || ')' FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	if p.Kind == api.Database_mysql {
		find = "SELECT CONCAT('KILL QUERY ', id) FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'"
	}
	for steady := context.WithoutCancel(ctx); ctx.Err() == nil; { // no cancel may still be on its way at the return
		var cancel string
		switch err := admin.QueryRowContext(steady, find+" LIMIT 1").Scan(&cancel); {
		case errors.Is(err, sql.ErrNoRows):
			pace.Pause(ctx, interval)
		case err != nil:
			return err
		default:
			_, _ = admin.ExecContext(steady, cancel) // the session may have ended
		}
	}
	return nil
}

// CatchUp waits until the standby has applied all that the primary has written so far.
func (p *Pair) CatchUp(ctx context.Context) error {
	return p.replication.catchUp(ctx, p.Standby(), p.Primary())
}

// Demote makes the primary take no more writes. MariaDB and MySQL turn read_only, and keep their
// connections; PostgreSQL stops cleanly. Either may wait for a link that is silent.
func (p *Pair) Demote(ctx context.Context) error { return p.replication.demote(ctx, p.Primary()) }

// Kill crashes the primary. A silence ends, and what it held is lost.
func (p *Pair) Kill() error {
	defer p.endSilence(true)
	return p.Primary().Kill()
}

// Restart brings a killed primary back in place of a fail-over, and waits until the standby has every commit.
func (p *Pair) Restart(ctx context.Context) error {
	switch follows, err := p.replication.restart(ctx, p.Primary(), p.Standby()); {
	case err != nil:
		return err
	case follows:
		return p.CatchUp(ctx)
	default:
		return p.Rejoin(ctx)
	}
}

// Promote has the standby apply what it has received, and makes it the primary. Until Rejoin, its commits
// wait for no standby. A silence ends, and what it held is lost. The old primary is left as it is.
func (p *Pair) Promote(ctx context.Context) error {
	standby := p.Standby()
	if err := p.replication.promote(ctx, standby); err != nil {
		return fmt.Errorf("promoting %s: %w", standby.process.Name, err)
	}
	p.endSilence(true)
	p.primary.Store(standby)
	return nil
}

// MoveAddress leads new connections to the primary. Those that are open stay where they are.
func (p *Pair) MoveAddress() { p.service.Store(p.Primary()) }

// Rejoin follows Promote. It ends the old primary, and makes it the standby, from a copy of the new
// primary's files. It returns once the standby has every commit, and the pair's mode holds again.
func (p *Pair) Rejoin(ctx context.Context) error {
	standby := p.Standby()
	standby.discard()
	if err := os.RemoveAll(standby.data()); err != nil {
		return err
	}
	if err := p.replication.follow(ctx, standby, p.Primary(), p.link, p.Mode); err != nil {
		return fmt.Errorf("making %s a standby: %w", standby.process.Name, err)
	}
	return p.CatchUp(ctx)
}

// Close ends both servers, and removes their data.
func (p *Pair) Close() error {
	var errs []error
	for _, s := range p.servers {
		errs = append(errs, s.Close())
	}
	return errors.Join(append(errs, p.network.Close())...)
}
