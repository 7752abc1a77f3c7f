package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	outboxWriters, outboxAggregates = 8, 10_000
	millionEvents                   = 1_000_000
	// outboxRounds keeps the part to a few minutes.
	outboxRounds = 2
	drainPoll    = 100 * time.Millisecond
	drainLimit   = 5 * time.Minute
	orderPayload = `{"order": 17, "account": "alice", "amount": 40, "items": [{"sku": "book", "count": 2}], "paid": true}`
)

func (l *lab) outbox(ctx context.Context) error {
	writers := l.steady("writers, no relay", outboxWriters, l.openWriters)
	million, tenth := l.drain(millionEvents, 0), l.drain(millionEvents/10, 0)
	chase := l.drain(millionEvents/10, outboxWriters)
	return l.compare(ctx, min(l.rounds, outboxRounds), "Against",
		row{"A million rows into JetStream; eight writers filling the table, with no relay", rate, million, writers, 1},
		row{"100,000 rows behind, while the eight write; the same", rate, chase, writers, 1},
		row{label: "Until it has caught up with them", metric: seconds, own: chase},
		row{"The node's most memory for a million rows; for 100,000", memory, million, tenth, 1.5})
}

// pipeline is an outbox in PostgreSQL, a cluster that knows the database, and a stream on disk.
type pipeline struct {
	*decree
	pool    *pgxpool.Pool
	nats    *localnats.Server
	emitted atomic.Int64
	closers []func() error
}

func (l *lab) startPipeline(ctx context.Context) (_ *pipeline, err error) {
	p := &pipeline{}
	defer func() {
		if err != nil {
			err = errors.Join(err, p.Close())
		}
	}()
	server, err := localdb.Start(ctx, api.Database_postgres)
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, server.Close)
	db, err := server.Create(ctx, "shop", outbox.Postgres.DDL()...)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if p.pool, err = pgxpool.New(ctx, fmt.Sprint(db.URL, "&pool_max_conns=", outboxWriters+1)); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, func() error { p.pool.Close(); return nil })
	if p.nats, err = localnats.Start(ctx); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, p.nats.Close)
	if _, err := p.nats.CreateStream(ctx, 0); err != nil {
		return nil, err
	}
	if p.decree, err = l.startDecree(ctx, shape{args: []string{"--resource", "shop=" + db.URL}}); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, p.decree.Close)
	return p, nil
}

func (p *pipeline) Close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// write is the quickest transaction that emits: one insert, and nothing else.
func (p *pipeline) write(ctx context.Context, random *rand.Rand) error {
	statement, args, err := outbox.Postgres.Insert(&api.Event{Aggregatetype: "order", Aggregateid: fmt.Sprint(random.IntN(outboxAggregates)),
		Type: "OrderPlaced", Payload: orderPayload})
	if err == nil {
		_, err = p.pool.Exec(ctx, statement, args...)
	}
	if err == nil {
		p.emitted.Add(1)
	}
	return err
}

func (p *pipeline) streamed(ctx context.Context) (int64, error) {
	stream, err := p.nats.JetStream.Stream(ctx, localnats.Stream)
	if err != nil {
		return 0, err
	}
	return int64(stream.CachedInfo().State.Msgs), nil
}

// audit waits until the table and the stream together have each event once.
func (p *pipeline) audit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
	defer cancel()
	return localcluster.Until(ctx, func() error {
		var rows int64
		streamed, err := p.streamed(ctx)
		if err = errors.Join(err, p.pool.QueryRow(ctx, "SELECT count(*) FROM outbox").Scan(&rows)); rows+streamed != p.emitted.Load() {
			err = errors.Join(err, fmt.Errorf("of %d events, the table has %d and the stream %d", p.emitted.Load(), rows, streamed))
		}
		return err
	})
}

func (l *lab) openWriters(ctx context.Context) (*subject, error) {
	p, err := l.startPipeline(ctx)
	if err != nil {
		return nil, err
	}
	return &subject{step: p.write, audit: p.audit, close: p.Close}, nil
}

// drain times a relay from its start behind a backlog until it has caught up with the writers, if there are any.
func (l *lab) drain(backlog, writers int) arm {
	return arm{fmt.Sprintf("a backlog of %d, %d writers", backlog, writers), func(ctx context.Context) (_ sample, err error) {
		ctx, cancel := context.WithTimeout(ctx, drainLimit)
		defer cancel()
		p, err := l.startPipeline(ctx)
		if err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, p.Close()) }()
		if _, err := p.pool.Exec(ctx, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT 'order', floor(random() * $1), 'OrderPlaced', $2 FROM generate_series(1, $3::int)`, outboxAggregates, orderPayload, backlog); err != nil {
			return sample{}, err
		}
		p.emitted.Add(int64(backlog))
		writing := load.Start(ctx, writers, p.write)
		meter := writing.Reset()
		s, err := p.catchUp(ctx)
		writing.Stop()
		return s, errors.Join(err, meter.Read().Failure, p.audit(ctx))
	}}
}

func (p *pipeline) catchUp(ctx context.Context) (s sample, err error) {
	began, pids := time.Now(), p.subject(nil).pids
	err = p.client.AddRelay(ctx, &api.AddRelayRequest{Name: "shop", Resource: "shop", Sink: p.nats.URL})
	// It has caught up once the stream has all that was emitted one poll ago.
	for emitted := p.emitted.Load(); err == nil && pace.Pause(ctx, drainPoll); emitted = p.emitted.Load() {
		s.Bytes = max(s.Bytes, resident(pids))
		if s.Done, err = p.streamed(ctx); s.Done >= emitted {
			break
		}
	}
	s.Elapsed, s.Time = time.Since(began), time.Since(began)
	return s, errors.Join(err, ctx.Err())
}
