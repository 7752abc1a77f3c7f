package databases

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// rollBackLeftovers keeps a stranded branch from failing the tests that share its server.
func rollBackLeftovers(t *testing.T, db dbtest.Database) {
	t.Helper()
	t.Cleanup(func() {
		var gid string
		if db.QueryRowContext(context.Background(), "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()").Scan(&gid) == nil {
			db.Run(t, "ROLLBACK PREPARED '"+gid+"'")
		}
	})
}

// expectAllOrNothing holds a transfer on account 1 to what its caller heard.
func (s shop) expectAllOrNothing(t *testing.T, heard error) {
	t.Helper()
	t.Logf("the application heard: %v", heard)
	if heard == nil {
		s.expect(t, "70", "130")
	} else {
		s.expect(t, "100", "100")
	}
}

// A prepared transaction belongs to the role that is current at the prepare.
func TestABranchThatChangesItsRoleIsFinished(t *testing.T) {
	s := shop{orders: dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), schema...),
		billing: dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), schema...)}
	rollBackLeftovers(t, s.orders)
	app, tenant := s.orders.Name+"_app", s.orders.Name+"_tenant"
	s.orders.Run(t, "CREATE ROLE "+tenant, "GRANT ALL ON accounts TO "+tenant,
		fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' IN ROLE %s", app, s.orders.Server.Password, tenant))
	asApp := s.orders
	asApp.URL = s.orders.Server.URLAs(app, s.orders.Name)
	pool, err := dburl.Open(asApp.URL)
	must(t, err)
	defer pool.Close()
	asApp.DB = pool.DB
	s.Cluster = shop{orders: asApp, billing: s.billing}.startCluster(t, 1)

	must(t, s.Client.Atomic(t.Context(),
		inTurn(on("orders", asApp, "SET LOCAL ROLE "+tenant, change(1, -30)), on("billing", s.billing, change(1, 30)))))
	s.expect(t, "70", "130")
}

// repoint restarts the one node with another database under the name orders.
func (s shop) repoint(t *testing.T) {
	t.Helper()
	node := s.Nodes[0]
	localcluster.Kill(node)
	node.Args[slices.Index(node.Args, "orders="+s.orders.URL)] = "orders=" + dbtest.Create(t, s.orders.Server, schema...).URL
	s.Revive(t)
}

func TestAJoinInAForgottenDatabaseLeavesNothingPrepared(t *testing.T) {
	s := newShop(t, 1)
	rollBackLeftovers(t, s.orders)
	must(t, s.Client.Atomic(t.Context(), on("orders", s.orders, "SELECT 1"))) // the client now remembers the identity
	s.repoint(t)
	must(t, s.Client.ForgetResource(t.Context(), "orders", true))

	transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	if _, err := transaction.Join(t.Context(), on("orders", s.orders, change(1, -30))); !errors.Is(err, client.ErrWrongResource) {
		t.Fatalf("the join gave %v", err)
	}
	s.expect(t, "100", "100")
}

func TestADatabaseMadeAnewUnderItsOldNameIsAnother(t *testing.T) {
	s := newShop(t, 1)
	rollBackLeftovers(t, s.orders)
	s.orders.SetMaxIdleConns(0)
	transfer := inTurn(on("orders", s.orders, change(1, -30)), on("billing", s.billing, change(1, 30)))
	must(t, s.Client.Atomic(t.Context(), transfer)) // the client now remembers the identity
	s.expect(t, "70", "130")

	dbtest.Create(t, s.orders.Server).Run(t, "DROP DATABASE "+s.orders.Name+" WITH (FORCE)", "CREATE DATABASE "+s.orders.Name)
	s.orders.Run(t, schema...)
	// The client asks again which database is meant, until its time is up: no node reaches that one.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	if err := s.Client.Atomic(ctx, transfer); !errors.Is(err, client.ErrAborted) {
		t.Errorf("the transfer gave %v", err)
	}
	s.expect(t, "100", "100")
}

func TestForgetIsRefusedWhereABranchMayBeLeft(t *testing.T) {
	s := newShop(t, 1)
	rollBackLeftovers(t, s.orders)
	strand(t, s.Nodes[0], faults.AllPrepared, "", s.transfer(1))
	s.repoint(t)
	if err := s.Client.ForgetResource(t.Context(), "orders", false); !errors.Is(err, client.ErrWrongState) {
		t.Errorf("with a branch in a database that no node reaches: %v", err)
	}
	s.awaitPrepared(t, "billing:", 0)
}

func TestAnIgnoredFailureAborts(t *testing.T) {
	s := newShop(t, 1)
	type debit = func(ctx context.Context, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error
	for name, fails := range map[string]debit{
		"an argument that pgx cannot encode": func(ctx context.Context, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			return orders.ExecRows(ctx, 1, "UPDATE accounts SET balance = balance - $1 WHERE id = 2", int64(1)<<40)
		},
		"a context that has ended": func(ctx context.Context, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return orders.ExecRows(ctx, 1, change(2, -30))
		},
		"an error that MySQL sends behind the columns": func(ctx context.Context, _ *pgxbranch.Tx, billing *sqlbranch.Tx) error {
			rows, err := billing.QueryContext(ctx, "SELECT (SELECT id FROM accounts) FROM accounts")
			if err != nil {
				return err
			}
			defer rows.Close()
			rows.Next()
			return rows.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := s.Client.Atomic(t.Context(), s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error {
				must(t, billing.ExecRows(ctx, 1, change(1, 30)))
				if err := fails(ctx, orders, billing); err == nil {
					t.Error("the statement did not fail")
				}
				return nil
			}))
			if !errors.Is(err, client.ErrAborted) {
				t.Errorf("got %v", err)
			}
			s.expect(t, "100", "100")
		})
	}
}

// A write to a foreign table takes no transaction id in the local database.
func TestAWriteToAForeignTableIsNotReadOnly(t *testing.T) {
	s := newShop(t, 1)
	host, port, err := net.SplitHostPort(s.orders.Server.Address)
	must(t, err)
	s.orders.Run(t, "CREATE EXTENSION postgres_fdw",
		fmt.Sprintf("CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%s', dbname '%s')", host, port, s.orders.Name),
		"CREATE USER MAPPING FOR CURRENT_USER SERVER self OPTIONS (user '"+localdb.Admin+"', password '"+s.orders.Server.Password+"')",
		"CREATE FOREIGN TABLE far (id INT, balance INT) SERVER self OPTIONS (table_name 'accounts')", "SELECT * FROM far")
	transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, _ = transaction.Join(t.Context(), inTurn( // Commit reports a failure
		on("orders", s.orders, "UPDATE far SET balance = balance - 30 WHERE id = 1"), on("billing", s.billing, change(1, 30))))
	_, err = transaction.Commit(t.Context())
	s.expectAllOrNothing(t, err)
}

func TestANameKeepsItsOutcome(t *testing.T) {
	s := newShop(t, 1)
	t.Run("another body that fails early", func(t *testing.T) {
		_, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-17", Body: "two books"}, s.transfer(1))
		must(t, err)
		result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-17", Body: "a piano"},
			func(context.Context, *client.Unit) error { return errors.New("sold out") })
		if !errors.Is(err, client.ErrNameReused) {
			t.Errorf("work that never ran heard %+v", result)
		}
	})
	nothing := func(context.Context, *client.Unit) error { return nil }
	t.Run("no work under an aborted name", func(t *testing.T) {
		if _, err := s.Client.GiveUp(t.Context(), "order-18", "too late"); !errors.Is(err, client.ErrAborted) {
			t.Fatal(err)
		}
		if result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-18"}, nothing); !errors.Is(err, client.ErrAborted) {
			t.Errorf("got %+v, %v", result, err)
		}
	})
	t.Run("no work consumes the name", func(t *testing.T) {
		_, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-19"}, nothing)
		must(t, err)
		if result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-19"}, s.transfer(2)); !result.Replayed {
			t.Errorf("the name committed twice: %+v, %v", result, err)
		}
	})
}

func TestAFailureOfTimingLeavesTheNameFree(t *testing.T) {
	s := newShop(t, 1)
	for name, interrupted := range map[string]work{
		"idle-in-transaction": s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			var pid int
			must(t, orders.QueryRow(ctx, "SELECT pg_backend_pid() FROM set_config('idle_in_transaction_session_timeout', '1', true)").Scan(&pid))
			clustertest.Eventually(t, func() error {
				if s.orders.Value(t, fmt.Sprint("SELECT count(*) FROM pg_stat_activity WHERE pid = ", pid)) != "0" {
					return errors.New("the session lives")
				}
				return nil
			})
			return nil
		}),
		"snapshot-conflict": s.both(func(ctx context.Context, _ *client.Unit, _ *pgxbranch.Tx, billing *sqlbranch.Tx) error {
			if _, err := billing.ExecContext(ctx, "SELECT * FROM accounts"); err != nil {
				return err
			}
			s.billing.Run(t, change(2, 1))
			return billing.ExecRows(ctx, 1, change(2, 1))
		}),
	} {
		t.Run(name, func(t *testing.T) {
			if name == "snapshot-conflict" { // MariaDB's default from 11.6.2
				if _, err := s.billing.ExecContext(t.Context(), "SET GLOBAL innodb_snapshot_isolation = ON"); err != nil {
					t.Skip(err)
				}
				defer s.billing.Run(t, "SET GLOBAL innodb_snapshot_isolation = DEFAULT")
				s.billing.SetMaxIdleConns(0)
			}
			if result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: name}, interrupted); !errors.Is(err, client.ErrUnknown) {
				t.Errorf("got %v (%v)", err, result.Cause)
			}
			if _, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: name}, s.transfer(1)); err != nil {
				t.Errorf("the second try gave %v", err)
			}
		})
	}
}

func TestAJoinWhoseContextEndsAbortsTheTransaction(t *testing.T) {
	s := newShop(t, 1)
	s.expectAllOrNothing(t, s.span(t, func(transaction *client.Transaction) error {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		if _, err := s.Client.Join(ctx, transaction.ID(), inTurn(
			func(context.Context, *client.Unit) error { hangUp(); return nil }, on("billing", s.billing, change(1, 30)))); err == nil {
			t.Error("the join did not fail")
		}
		return nil
	}))
}

func TestRowsLeftOpenDoNotHoldTheUnit(t *testing.T) {
	s := newShop(t, 1)
	own := errors.New("sold out")
	ctx, cancel := context.WithTimeout(t.Context(), api.DefaultTimeout)
	defer cancel()
	var ended context.Context
	err := s.Client.Atomic(ctx, s.both(func(ctx context.Context, _ *client.Unit, _ *pgxbranch.Tx, billing *sqlbranch.Tx) error {
		ended = ctx
		_, err := billing.QueryContext(ctx, "SELECT * FROM accounts FOR UPDATE")
		return errors.Join(err, own)
	}))
	if !errors.Is(err, own) || errors.Is(ended.Err(), context.DeadlineExceeded) {
		t.Errorf("got %v, and the unit ended with: %v", err, ended.Err())
	}
}

func TestACancellationBehindClosedRowsAbortsNothing(t *testing.T) {
	s := newShop(t, 1)
	peek := func(ctx context.Context, billing *sqlbranch.Tx) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		rows, err := billing.QueryContext(ctx, "SELECT * FROM accounts")
		if err != nil {
			return err
		}
		defer rows.Close()
		return rows.Err()
	}
	must(t, s.Client.Atomic(t.Context(), s.both(func(ctx context.Context, _ *client.Unit, _ *pgxbranch.Tx, billing *sqlbranch.Tx) (err error) {
		for range 200 { // which of the two database/sql sees first is chance
			err = errors.Join(err, peek(ctx, billing))
		}
		return err
	})))
}
