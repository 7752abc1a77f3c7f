package choreography

import (
	"context"
	"database/sql"
)

// Services lists them.
var Services = []Service{orders, stock, payments}

// Place takes an order, in the database of the orders service. All else follows from its event.
func Place(ctx context.Context, db *sql.DB, order Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1, 'pending')", order.ID); err != nil {
		return err
	}
	if err := orders.emit(ctx, tx, "OrderPlaced", order); err != nil {
		return err
	}
	return tx.Commit()
}

// either tells by one of two events whether a statement changed a row.
func either(done, refused string) func(sql.Result, error) (string, error) {
	return func(result sql.Result, err error) (string, error) {
		if err != nil {
			return "", err
		}
		if rows, err := result.RowsAffected(); rows == 0 {
			return refused, err
		}
		return done, nil
	}
}

func settle(state, event string) reaction {
	return func(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
		_, err := tx.ExecContext(ctx, "UPDATE orders SET state = $2 WHERE id = $1", o.ID, state)
		return event, err
	}
}

var orders = Service{"orders",
	[]string{`CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, state text NOT NULL)`},
	map[string]reaction{
		"PaymentTaken":  settle("approved", "OrderApproved"),
		"StockRefused":  settle("rejected", "OrderRejected"),
		"StockReleased": settle("rejected", "OrderRejected"),
	}}

var stock = Service{"stock",
	[]string{`CREATE TABLE IF NOT EXISTS stock (sku text PRIMARY KEY, count bigint NOT NULL)`,
		`INSERT INTO stock VALUES ('book', 10) ON CONFLICT DO NOTHING`},
	map[string]reaction{
		"OrderPlaced": func(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
			return either("StockReserved", "StockRefused")(tx.ExecContext(ctx, "UPDATE stock SET count = count - $1 WHERE sku = 'book' AND count >= $1", o.Books))
		},
		"PaymentRefused": func(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
			_, err := tx.ExecContext(ctx, "UPDATE stock SET count = count + $1 WHERE sku = 'book'", o.Books)
			return "StockReleased", err
		},
	}}

var payments = Service{"payments",
	[]string{`CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL)`,
		`INSERT INTO accounts VALUES ('alice', 100) ON CONFLICT DO NOTHING`},
	map[string]reaction{
		"StockReserved": func(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
			return either("PaymentTaken", "PaymentRefused")(tx.ExecContext(ctx,
				"UPDATE accounts SET balance = balance - $2 WHERE id = $1 AND balance >= $2", o.Account, o.Amount))
		},
	}}
