package databases

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func onPool(resource string, pool *pgxpool.Pool, query string, args ...any) work {
	return func(ctx context.Context, unit *client.Unit) error {
		tx, err := pgxbranch.Begin(unit, resource, pool)
		if err == nil {
			_, err = tx.Exec(ctx, query, args...)
		}
		return err
	}
}

func poolTo(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// expectFree tries a name with sound work.
func (s shop) expectFree(t *testing.T, name string, free bool) {
	t.Helper()
	result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: name}, on("orders", s.orders, change(2, 0)))
	if (err == nil) != free || result.Replayed == free {
		t.Errorf("sound work under the name gave %+v, %v", result, err)
	}
}

func TestOnlyTheWorkUsesANameUp(t *testing.T) {
	s := newShop(t, 1)
	guest := s.orders.Name + "_guest"
	s.orders.Run(t, "CREATE ROLE "+guest, "CREATE TABLE days (n INT) PARTITION BY RANGE (n)",
		"CREATE SEQUENCE spent MAXVALUE 2", "SELECT setval('spent', 2)")
	s.billing.Run(t, "CREATE TABLE days (n INT) PARTITION BY RANGE (n) (PARTITION early VALUES LESS THAN (0))", "CREATE TABLE sizes (size ENUM('s', 'm'))")
	orders := func(statements ...string) work { return on("orders", s.orders, statements...) }
	billing := func(statements ...string) work { return on("billing", s.billing, statements...) }
	const used, free = false, true
	for name, c := range map[string]struct {
		fails work
		free  bool
	}{
		"check":           {orders(change(1, -500)), used},
		"bad-value":       {orders("SELECT 1 / 0"), used},
		"raise":           {orders("DO 'BEGIN RAISE ''sold out''; END'"), used},
		"own-state":       {orders("DO 'BEGIN RAISE SQLSTATE ''U0001''; END'"), used},
		"own-commit":      {orders(change(2, 0), "COMMIT"), used},
		"mysql-duplicate": {billing("INSERT INTO accounts VALUES (1, 0)"), used},
		"mysql-check":     {billing(change(1, -500)), used},
		"mysql-bad-value": {billing("INSERT INTO sizes VALUES ('xl')"), used},
		"signal":          {billing("SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 30001"), used},
		"rows": {s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			return orders.ExecRows(ctx, 1, change(99, 1))
		}), used},

		"table":            {orders("SELECT * FROM coupons"), free},
		"column":           {orders("SELECT currency FROM accounts"), free},
		"privilege":        {orders("SET LOCAL ROLE "+guest, change(1, 1)), free},
		"role":             {orders("SET LOCAL ROLE nobody_yet"), free},
		"read-only":        {orders("SET TRANSACTION READ ONLY", change(1, 1)), free},
		"partition":        {orders("INSERT INTO days VALUES (1)"), free},
		"sequence":         {orders("SELECT nextval('spent')"), free},
		"statement":        {orders("EXECUTE on_another_connection"), free},
		"mysql-table":      {billing("SELECT * FROM coupons"), free},
		"mysql-columns":    {billing("INSERT INTO accounts VALUES (3, 0, 'EUR')"), free},
		"mysql-ambiguous":  {billing("SELECT id FROM accounts a, accounts b"), free},
		"mysql-default":    {billing("INSERT INTO accounts (id) VALUES (3)"), free},
		"mysql-partition":  {billing("INSERT INTO days VALUES (1)"), free},
		"unknown-resource": {on("stock", s.orders), free},
		"wrong-resource":   {on("orders", dbtest.Create(t, s.orders.Server, schema...), change(1, 1)), free},
		"wrong-kind":       {on("billing", s.orders), free},
	} {
		t.Run(name, func(t *testing.T) {
			unnamed, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{}, c.fails)
			wrong := errors.Is(err, client.ErrWrongResource)
			if !errors.Is(err, client.ErrAborted) {
				t.Errorf("with no name: %v", err)
			}
			_, err = s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: name}, c.fails)
			if err == nil || errors.Is(err, client.ErrUnknown) != c.free || errors.Is(err, client.ErrWrongResource) != wrong {
				t.Errorf("with a name: %v", err)
			}
			s.expectFree(t, name, c.free)

			for _, name := range []string{"", "joined-" + name} {
				transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{Name: name})
				must(t, err)
				_, err = transaction.Join(t.Context(), c.fails)
				if outcome, ok := errors.AsType[*client.OutcomeError](err); !ok || !errors.Is(err, client.ErrAborted) || outcome.Cause != unnamed.Cause {
					t.Errorf("the join in %q gave %v", name, err)
				}
				if _, err = transaction.Commit(t.Context()); !errors.Is(err, client.ErrAborted) || name == "" && errors.Is(err, client.ErrWrongResource) != wrong {
					t.Errorf("the commit of %q gave %v", name, err)
				}
			}
			s.expectFree(t, "joined-"+name, c.free)
		})
	}
	t.Run("a stale cached plan", s.stalePlan)
	t.Run("a vote for a branch that is not prepared", s.voteForNothing)
}

func (s shop) stalePlan(t *testing.T) {
	read := onPool("orders", poolTo(t, s.orders.URL+"&pool_max_conns=1"), "SELECT * FROM accounts WHERE id = $1", 1)
	must(t, s.Client.Atomic(t.Context(), read))
	s.orders.Run(t, "ALTER TABLE accounts ADD note TEXT")
	named := client.AtomicOptions{Name: "migrated"}
	_, err := s.Client.AtomicWith(t.Context(), named, read)
	if server, ok := errors.AsType[*pgconn.PgError](err); !ok || server.Code != "0A000" || !errors.Is(err, client.ErrUnknown) {
		t.Errorf("got %v", err)
	}
	_, err = s.Client.AtomicWith(t.Context(), named, read)
	must(t, err)
}

// A node cannot tell a failed statement from a prepare that a fail-over or a wrong address has lost.
func (s shop) voteForNothing(t *testing.T) {
	conn, err := grpc.NewClient(s.Endpoints()[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	node := api.NewDecreeClient(conn)
	resource, err := node.GetResource(t.Context(), &api.GetResourceRequest{Name: "orders"})
	must(t, err)
	branches := []*api.Branch{{Resource: "orders", Number: 1, Identity: resource.GetIdentity()}}

	begun, err := node.Begin(t.Context(), &api.BeginRequest{Name: "spanning"})
	must(t, err)
	prepared, err := node.Prepare(t.Context(), &api.PrepareRequest{Transaction: begun.GetTransaction(), Branches: branches})
	if err != nil || prepared.GetEnded().GetOutcome() != api.Outcome_aborted {
		t.Errorf("Prepare gave %v, %v", prepared, err)
	}
	s.expectFree(t, "spanning", true)

	answer, err := node.Execute(t.Context(), &api.ExecuteRequest{Name: "one-shot", Branches: branches,
		RequestId: &api.RequestId{ExpiresNs: begun.GetAgeNs() + int64(api.DefaultTransactionTimeout), Nonce: make([]byte, api.NonceBytes)}})
	if err != nil || answer.GetOutcome() != api.Outcome_unknown || !strings.Contains(answer.GetReason(), "not prepared") {
		t.Errorf("Execute gave %v, %v", answer, err)
	}
	s.expectFree(t, "one-shot", true)
}

func TestTextInALatin1Database(t *testing.T) {
	admin := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres))
	admin.Run(t, fmt.Sprintf("CREATE DATABASE %s_latin1 ENCODING 'LATIN1' TEMPLATE template0", admin.Name))
	url := admin.Server.URL(admin.Name + "_latin1")
	c := clustertest.Start(t, 1, "--resource", "people="+url)
	for _, statement := range []string{"CREATE TABLE people (name TEXT)", "INSERT INTO people VALUES ('Zoë')"} {
		if output, err := decree(t, c, "txn", "--db", "people="+url, "sql people "+statement).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	output, _ := decree(t, c, "txn", "--db", "people="+url, "sql people INSERT INTO people VALUES ('5 €')").CombinedOutput()
	if !strings.HasPrefix(string(output), "aborted") || !strings.Contains(string(output), "LATIN1") {
		t.Errorf("a character that the database lacks: %s", output)
	}

	pool := poolTo(t, url) // pgx asks for no encoding, and so gets the database's
	var stored string
	if err := pool.QueryRow(t.Context(), "SELECT string_agg(name, ',') FROM people").Scan(&stored); err != nil || stored != "Zo\xeb" {
		t.Errorf("the database holds %q, %v", stored, err)
	}
	result, err := c.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "zoe"}, onPool("people", pool, "SELECT name::int FROM people"))
	if !errors.Is(err, client.ErrAborted) || !strings.Contains(result.Reason, "Zo"+string(utf8.RuneError)) {
		t.Errorf("an error in LATIN1 gave %q", err)
	}
}

// decree is the command line, pointed at a cluster.
func decree(t *testing.T, c clustertest.Cluster, args ...string) *exec.Cmd {
	t.Helper()
	binary, err := clustertest.ClientBinary()
	must(t, err)
	return exec.CommandContext(clustertest.Context(t), binary,
		append([]string{"--endpoints", strings.Join(c.Endpoints(), ","), "--timeout", clustertest.Patience.String()}, args...)...)
}
