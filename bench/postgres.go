package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/observe/load"
)

const changeBalance = "UPDATE accounts SET balance = balance + $1 WHERE id = $2 AND balance + $1 >= 0"

var sideNames = [2]string{"left", "right"}

// pair is two PostgreSQL servers, each with half of the accounts.
type pair struct {
	servers   []io.Closer
	urls      []string
	pools     []*pgxpool.Pool
	resources []string // as a node's flags
}

// host is a server, alone or with its standby.
type host interface {
	Create(ctx context.Context, name string, statements ...string) (localdb.Database, error)
	io.Closer
}

// topology starts a host.
type topology func(context.Context) (host, error)

func withoutStandby(ctx context.Context) (host, error) {
	return localdb.Start(ctx, api.Database_postgres)
}

func withStandby(ctx context.Context) (host, error) {
	return localdb.StartPair(ctx, api.Database_postgres, localdb.Synchronous)
}

func startPair(ctx context.Context, start topology) (*pair, error) {
	p := &pair{}
	for _, name := range sideNames {
		if err := p.add(ctx, name, start); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

func (p *pair) add(ctx context.Context, name string, start topology) error {
	server, err := start(ctx)
	if err != nil {
		return err
	}
	p.servers = append(p.servers, server)
	db, err := server.Create(ctx, "bank", "CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT)",
		fmt.Sprintf("INSERT INTO accounts SELECT id, %d FROM generate_series(0, %d) id", load.OpeningBalance, manyAccounts/2-1), "VACUUM ANALYZE")
	if err != nil {
		return err
	}
	url := db.Server.URL("bank") // not through the proxy that stands for a virtual IP
	pool, err := pgxpool.New(ctx, url+"&pool_max_conns=32")
	if err == nil {
		p.pools, p.urls, p.resources = append(p.pools, pool), append(p.urls, url), append(p.resources, "--resource", name+"="+url)
	}
	return errors.Join(err, db.Close())
}

func (p *pair) Close() (err error) {
	for _, pool := range p.pools {
		pool.Close()
	}
	for _, server := range p.servers {
		err = errors.Join(err, server.Close())
	}
	return err
}

// audit waits for the locks of whatever is still prepared.
func (p *pair) audit(ctx context.Context) error {
	var all []string
	for _, pool := range p.pools {
		rows, _ := pool.Query(ctx, "SELECT balance::text FROM accounts FOR SHARE") // CollectRows has the error
		balances, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if all = append(all, balances...); err != nil {
			return err
		}
	}
	return load.AddsUp(all, manyAccounts)
}

// pickTransfer picks an account on each side. They are locked in turn, or two transfers could deadlock.
func pickTransfer(random *rand.Rand) (amounts [2]int64, ids [2]int) {
	amount := load.Amount(random)
	return [2]int64{-amount, amount}, [2]int{random.IntN(manyAccounts / 2), random.IntN(manyAccounts / 2)}
}

func (p *pair) atomic(c *client.Client) load.Step {
	return func(ctx context.Context, random *rand.Rand) error {
		amounts, ids := pickTransfer(random)
		return c.Atomic(ctx, func(ctx context.Context, unit *client.Unit) error {
			for side, name := range sideNames {
				tx, err := pgxbranch.Begin(unit, name, p.pools[side])
				if err == nil {
					err = tx.ExecRows(ctx, 1, changeBalance, amounts[side], ids[side])
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (l *lab) startAtomic(ctx context.Context, start topology) (*decree, *pair, *subject, error) {
	p, err := startPair(ctx, start)
	if err != nil {
		return nil, nil, nil, err
	}
	d, err := l.startDecree(ctx, shape{args: p.resources})
	if err != nil {
		return nil, nil, nil, errors.Join(err, p.Close())
	}
	s := d.subject(p.atomic(d.client))
	s.audit, s.close = p.audit, func() error { return errors.Join(d.Close(), p.Close()) }
	return d, p, s, nil
}

func (l *lab) openAtomic(start topology) func(context.Context) (*subject, error) {
	return func(ctx context.Context) (*subject, error) {
		_, _, s, err := l.startAtomic(ctx, start)
		return s, err
	}
}

func openUnlogged(start topology) func(context.Context) (*subject, error) {
	return func(ctx context.Context) (*subject, error) {
		p, err := startPair(ctx, start)
		if err != nil {
			return nil, err
		}
		return &subject{step: p.unlogged, audit: p.audit, close: p.Close}, nil
	}
}

// unlogged is two-phase commit with no coordinator, and so with no way to recover.
func (p *pair) unlogged(ctx context.Context, random *rand.Rand) error {
	amounts, ids := pickTransfer(random)
	var conns [2]*pgxpool.Conn
	for side, pool := range p.pools {
		var err error
		if conns[side], err = pool.Acquire(ctx); err != nil {
			return err
		}
		defer conns[side].Release()
		if _, err := conns[side].Exec(ctx, "BEGIN"); err != nil {
			return err
		}
		if tag, err := conns[side].Exec(ctx, changeBalance, amounts[side], ids[side]); tag.RowsAffected() != 1 {
			return errors.Join(err, errors.New("the account holds too little"))
		}
	}
	gid := fmt.Sprintf(" '%x'", random.Uint64())
	for _, verb := range []string{"PREPARE TRANSACTION", "COMMIT PREPARED"} {
		other := make(chan error)
		go func() {
			_, err := conns[0].Exec(ctx, verb+gid)
			other <- err
		}()
		_, err := conns[1].Exec(ctx, verb+gid)
		if err = errors.Join(err, <-other); err != nil {
			return err
		}
	}
	return nil
}
