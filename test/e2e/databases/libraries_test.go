package databases

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/dbtest"
)

var errOwn = errors.New("the function's own error")

const insertAgain = "INSERT INTO accounts VALUES (1, 0)"

// Account is a row, for GORM and sqlx.
type Account struct{ ID, Balance int }

// existing is code that knows nothing of Decree. Unless it fails, it adds 7 to account 1.
type existing struct {
	run  func(context.Context, *sqlbranch.Tx) error
	want error
}

func addTo(ctx context.Context, db interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}, by int) error {
	_, err := db.ExecContext(ctx, change(1, by))
	return err
}

// inTransaction is the usual helper.
func inTransaction(ctx context.Context, db *sql.DB, fn func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func existingCode(t *testing.T, db dbtest.Database) map[string]existing {
	t.Helper()
	dialect, driver, placeholder := postgres.New(postgres.Config{Conn: db.DB}), "pgx", "$1"
	// This fails at its second row, when the first has been sent.
	failsLate := "SELECT (SELECT id FROM accounts WHERE id <= a.id) FROM accounts a ORDER BY a.id"
	if db.Kind == api.Database_mysql {
		dialect, driver, placeholder = gormmysql.New(gormmysql.Config{Conn: db.DB}), "mysql", "?"
	}
	orm, err := gorm.Open(dialect, &gorm.Config{Logger: logger.Discard})
	must(t, err)
	gormIn := func(ctx context.Context, tx *sqlbranch.Tx) *gorm.DB {
		within := orm.WithContext(ctx)
		within.Statement.ConnPool = tx.SQL()
		return within
	}
	raise := func(db *gorm.DB, by int) error {
		return db.Model(&Account{ID: 1}).Update("balance", gorm.Expr("balance + ?", by)).Error
	}
	return map[string]existing{
		"a *sql.Tx that it commits": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			defer func() { _ = tx.SQL().Rollback() }()
			return errors.Join(addTo(ctx, tx.SQL(), 7), tx.SQL().Commit())
		}, nil},
		"one that it rolls back": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			return errors.Join(addTo(ctx, tx.SQL(), 7), tx.SQL().Rollback())
		}, client.ErrAborted},
		"and returns an error": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			return errors.Join(addTo(ctx, tx.SQL(), 7), tx.SQL().Rollback(), errOwn)
		}, errOwn},
		"transactions of its own, one of which fails": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			if inTransaction(ctx, tx.DB(), func(own *sql.Tx) error { _, err := own.Exec(insertAgain); return errors.Join(err, addTo(ctx, own, 50)) }) == nil {
				return errOwn
			}
			return inTransaction(ctx, tx.DB(), func(own *sql.Tx) error { return addTo(ctx, own, 7) })
		}, nil},
		"one that it leaves open": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			own, err := tx.DB().BeginTx(ctx, nil)
			return errors.Join(err, addTo(ctx, own, 7))
		}, client.ErrAborted},
		"a rollback that would take another statement with it": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			_ = inTransaction(ctx, tx.DB(), func(*sql.Tx) error { return errors.Join(addTo(ctx, tx.DB(), 7), errOwn) })
			return nil
		}, client.ErrAborted},
		"statements within a loop over rows": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			rows, err := tx.DB().QueryContext(ctx, "SELECT id FROM accounts")
			if err != nil {
				return err
			}
			defer rows.Close()
			for id := 0; err == nil && rows.Next(); {
				if err = rows.Scan(&id); err == nil {
					err = addTo(ctx, tx.DB(), id+2)
				}
			}
			return errors.Join(err, rows.Err())
		}, nil},
		"an ignored error of Row.Scan": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			err := addTo(ctx, tx, 7)
			_ = tx.QueryRowContext(ctx, failsLate).Scan(new(int))
			return err
		}, client.ErrAborted},
		"an ignored error of a Stmt": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			statement, err := tx.PrepareContext(ctx, "UPDATE accounts SET balance = balance + "+placeholder+" WHERE id = 1")
			if err != nil {
				return err
			}
			defer statement.Close()
			_, err = statement.ExecContext(ctx, 7)
			_, _ = statement.ExecContext(ctx, -500)
			return err
		}, client.ErrAborted},
		"a savepoint behind the error": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			for _, statement := range []string{change(1, 7), insertAgain, "SAVEPOINT s", "ROLLBACK TO SAVEPOINT s"} {
				_, _ = tx.ExecContext(ctx, statement)
			}
			return nil
		}, client.ErrAborted},
		"no row": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			if err := tx.SQL().QueryRow("SELECT id FROM accounts WHERE id = "+placeholder, 9).Scan(new(int)); !errors.Is(err, sql.ErrNoRows) {
				return fmt.Errorf("it finds a row: %w", err)
			}
			return addTo(ctx, tx, 7)
		}, nil},
		"sqlx": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			own, err := sqlx.NewDb(tx.DB(), driver).BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = own.Rollback() }()
			var account Account
			err = own.GetContext(ctx, &account, own.Rebind("SELECT * FROM accounts WHERE id = ?"), 1)
			account.Balance += 7
			_, updateErr := own.NamedExecContext(ctx, "UPDATE accounts SET balance = :balance WHERE id = :id", account)
			return errors.Join(err, updateErr, own.Commit())
		}, nil},
		"GORM, with a nested transaction that fails": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			return gormIn(ctx, tx).Transaction(func(outer *gorm.DB) error {
				if outer.Transaction(func(inner *gorm.DB) error { return errors.Join(raise(inner, 50), inner.Create(&Account{ID: 2}).Error) }) == nil {
					return errOwn
				}
				var second Account
				return errors.Join(outer.First(&second, 2).Error, raise(outer, second.Balance-93))
			})
		}, nil},
		"GORM, with an error that it ignores": {func(ctx context.Context, tx *sqlbranch.Tx) error {
			within := gormIn(ctx, tx)
			err := raise(within, 7)
			within.Create(&Account{ID: 2})
			return err
		}, client.ErrAborted},
	}
}

// try runs work beside a write to the shards, and checks that both or neither took effect.
func (s shop) try(t *testing.T, db dbtest.Database, name string, want error, fn work) {
	t.Helper()
	err := s.Client.Atomic(t.Context(), func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("last", name))
		return fn(ctx, unit)
	})
	last, readErr := s.Client.Get(t.Context(), "last")
	must(t, readErr)
	balance := db.Value(t, "SELECT balance FROM accounts WHERE id = 1 FOR UPDATE")
	if !errors.Is(err, want) || (last.Value == name) != (want == nil) || balance != map[bool]string{true: "107", false: "100"}[want == nil] {
		t.Errorf("%s: got %v and a balance of %s, want %v", name, err, balance, want)
	}
	db.Run(t, "UPDATE accounts SET balance = 100")
}

func TestExistingCodeRunsInABranch(t *testing.T) {
	s := newShop(t, 1)
	for resource, db := range map[string]dbtest.Database{"orders": s.orders, "billing": s.billing} {
		for name, code := range existingCode(t, db) {
			var kept *sqlbranch.Tx
			s.try(t, db, resource+", "+name, code.want, func(ctx context.Context, unit *client.Unit) (err error) {
				if kept, err = sqlbranch.Begin(unit, resource, db.DB); err != nil {
					return err
				}
				return code.run(ctx, kept)
			})
			if addTo(t.Context(), kept.DB(), 1) == nil || addTo(t.Context(), kept.SQL(), 1) == nil {
				t.Errorf("%s: a statement runs after the unit has ended", name)
			}
		}
	}

	add := func(ctx context.Context, tx pgx.Tx, by int) error { _, err := tx.Exec(ctx, change(1, by)); return err }
	for name, code := range map[string]struct {
		run  func(context.Context, pgx.Tx) error
		want error
	}{
		"a pgx.Tx that it commits": {func(ctx context.Context, tx pgx.Tx) error {
			defer func() { _ = tx.Rollback(ctx) }()
			return errors.Join(add(ctx, tx, 7), tx.Commit(ctx))
		}, nil},
		"one that it rolls back": {func(ctx context.Context, tx pgx.Tx) error { return errors.Join(add(ctx, tx, 7), tx.Rollback(ctx)) }, client.ErrAborted},
		"one that it rolls back after more work": {func(ctx context.Context, tx pgx.Tx) error {
			_ = errors.Join(tx.Commit(ctx), add(ctx, tx, 7), tx.Rollback(ctx))
			return nil
		}, client.ErrAborted},
		"nested ones": {func(ctx context.Context, tx pgx.Tx) error {
			return pgx.BeginFunc(ctx, tx, func(outer pgx.Tx) error {
				if pgx.BeginFunc(ctx, outer, func(inner pgx.Tx) error { return errors.Join(add(ctx, inner, 50), add(ctx, inner, -500)) }) == nil {
					return errOwn
				}
				return add(ctx, outer, 7)
			})
		}, nil},
		"a nested one that it leaves open": {func(ctx context.Context, tx pgx.Tx) error {
			nested, err := tx.Begin(ctx)
			return errors.Join(err, add(ctx, nested, 7))
		}, client.ErrAborted},
		"a named statement and a large object": {func(ctx context.Context, tx pgx.Tx) error {
			objects := tx.LargeObjects()
			_, createErr := objects.Create(ctx, 0)
			_, prepareErr := tx.Prepare(ctx, "raise", change(1, 7))
			_, err := tx.Exec(ctx, "raise")
			return errors.Join(createErr, prepareErr, err)
		}, nil},
	} {
		var kept pgx.Tx
		s.try(t, s.orders, name, code.want, func(ctx context.Context, unit *client.Unit) (err error) {
			if kept, err = pgxbranch.Begin(unit, "orders", s.pool); err != nil {
				return err
			}
			return code.run(ctx, kept)
		})
		rows, _ := kept.Query(t.Context(), "SELECT 1")
		if _, err := pgx.CollectRows(rows, pgx.RowTo[int]); !errors.Is(err, pgx.ErrTxClosed) || !errors.Is(add(t.Context(), kept, 1), pgx.ErrTxClosed) {
			t.Errorf("%s: after the unit a query gives %v", name, err)
		}
	}
}
