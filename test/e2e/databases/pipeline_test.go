package databases

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/test/rig/dbtest"
)

// lonePrepares counts the prepares that take a round trip of their own.
type lonePrepares struct{ count int }

func (l *lonePrepares) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if strings.HasPrefix(query.SQL, "PREPARE TRANSACTION") {
		l.count++
	}
	return ctx
}

func (*lonePrepares) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// warmed is the shop with a pool of one connection, which has been through a full check.
func (s shop) warmed(t *testing.T, mode pgx.QueryExecMode) (shop, *lonePrepares) {
	t.Helper()
	config, lone := s.pool.Config(), &lonePrepares{}
	config.MaxConns, config.ConnConfig.Tracer, config.ConnConfig.DefaultQueryExecMode = 1, lone, mode
	var err error
	s.pool, err = pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	t.Cleanup(s.pool.Close)
	must(t, s.Client.Atomic(t.Context(), s.transfer(1)))
	s.expect(t, "70", "130")
	lone.count = 0
	return s, lone
}

// transferWith runs more statements in orders, and ignores their errors.
func (s shop) transferWith(statements ...string) work {
	return s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error {
		for _, statement := range statements {
			_, _ = orders.Exec(ctx, statement)
		}
		return billing.ExecRows(ctx, 1, change(1, 30))
	})
}

func TestACheckThatGoesWithThePrepareMissesNothing(t *testing.T) {
	whole := newShop(t, 1)
	rollBackLeftovers(t, whole.orders)
	tenant, debit := whole.orders.Name+"_tenant", change(1, -30)
	// At the prepare, this finds a branch that would not wait for the disk.
	whole.orders.Run(t, "CREATE ROLE "+tenant, "CREATE TABLE twice (n INT UNIQUE DEFERRABLE INITIALLY DEFERRED)",
		`CREATE FUNCTION durable() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF current_setting('synchronous_commit') = 'off' THEN RAISE 'not durable'; END IF; RETURN NULL; END $$`,
		"CREATE CONSTRAINT TRIGGER durable AFTER INSERT ON twice INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION durable()",
		"CREATE VIEW void AS SELECT 1 AS n", "CREATE FUNCTION drop_it() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
		"CREATE TRIGGER drop_it INSTEAD OF INSERT ON void FOR EACH ROW EXECUTE FUNCTION drop_it()")
	for name, each := range map[string]struct {
		statements      []string
		lone            int
		want            error
		orders, billing string
	}{
		"nothing is amiss":         {[]string{debit}, 0, nil, "70", "130"},
		"commits are asynchronous": {[]string{"SET synchronous_commit = off", debit, "INSERT INTO twice VALUES (NULL)"}, 0, nil, "70", "130"},
		"the role has changed":     {[]string{debit, "SET LOCAL ROLE " + tenant}, 1, nil, "70", "130"},
		"it only seems to write":   {[]string{"INSERT INTO void VALUES (1)"}, 1, nil, "100", "130"},
		"a statement has failed":   {[]string{debit, "SELECT 1/0"}, 0, client.ErrAborted, "100", "100"},
		"it has ended":             {[]string{debit, "ROLLBACK"}, 0, client.ErrAborted, "100", "100"},
		"another has begun":        {[]string{debit, "ROLLBACK AND CHAIN", debit}, 0, client.ErrAborted, "100", "100"},
		"the prepare itself fails": {[]string{debit, "INSERT INTO twice VALUES (1), (1)"}, 0, client.ErrAborted, "100", "100"},
	} {
		for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec} {
			t.Run(name+", "+mode.String(), func(t *testing.T) {
				s, lone := whole.warmed(t, mode)
				if err := s.Client.Atomic(t.Context(), s.transferWith(each.statements...)); !errors.Is(err, each.want) || lone.count != each.lone {
					t.Errorf("with %d prepares of their own: %v", lone.count, err)
				}
				s.expect(t, each.orders, each.billing)
			})
		}
	}

	// A pooler can lead one connection to another server. Here the memo moves instead.
	t.Run("the connection leads elsewhere by now", func(t *testing.T) {
		s, _ := whole.warmed(t, pgx.QueryExecModeExec)
		known := memoOf(t, s.pool)
		other := dbtest.Create(t, s.orders.Server, schema...)
		rollBackLeftovers(t, other)
		config := s.pool.Config()
		config.ConnConfig.Database = other.Name
		elsewhere, err := pgxpool.NewWithConfig(t.Context(), config)
		must(t, err)
		defer elsewhere.Close()
		s.pool = elsewhere
		*memoOf(t, elsewhere) = *known
		if err := s.Client.Atomic(t.Context(), s.transfer(1)); !errors.Is(err, client.ErrWrongResource) {
			t.Errorf("the transfer gave %v", err)
		}
		s.expect(t, "100", "100")
	})
}

func memoOf(t *testing.T, pool *pgxpool.Pool) *xa.Memo {
	t.Helper()
	conn, err := pool.Acquire(t.Context())
	must(t, err)
	defer conn.Release()
	data := conn.Conn().PgConn().CustomData()
	memo, found := data[xa.MemoKey].(*xa.Memo)
	if !found {
		memo = &xa.Memo{}
		data[xa.MemoKey] = memo
	}
	return memo
}
