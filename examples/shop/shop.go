// Package shop is three services that a saga ties together: orders, stock and
// payments. Each keeps its data in PostgreSQL, behind a barrier.
//
// A saga has no isolation, so an order is "pending" until its last step. That is
// a semantic lock: shipping, which knows nothing of sagas, leaves such an order alone.
package shop

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/decree/decree/client/barrier"
)

// Service is a schema with its first rows, and the routes that work on it.
type Service struct {
	Name   string
	schema []string
	routes func(*http.ServeMux, *barrier.Barrier, *sql.DB)
}

// Services lists them.
var Services = []Service{orders, stock, payments}

// Handler serves a database, in which it creates what is missing.
func (s Service) Handler(ctx context.Context, db *sql.DB) (http.Handler, error) {
	for _, statement := range s.schema {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	mux, b := http.NewServeMux(), barrier.Postgres(db)
	s.routes(mux, b, db)
	return mux, b.CreateTable(ctx)
}

// step is a handler that takes its payload as a struct.
func step[Payload any](b *barrier.Barrier, do func(context.Context, *sql.Tx, Payload) ([]byte, error)) http.Handler {
	return b.Handle(func(ctx context.Context, tx *sql.Tx, call barrier.Call) ([]byte, error) {
		var payload Payload
		if err := json.Unmarshal(call.Payload, &payload); err != nil {
			return nil, barrier.Refuse(err.Error())
		}
		return do(ctx, tx, payload)
	})
}

// returning gives the one JSON value that a statement returns, and refuses if it touched no row.
func returning(row *sql.Row, refusal string) (result []byte, err error) {
	if err = row.Scan(&result); errors.Is(err, sql.ErrNoRows) {
		err = barrier.Refuse(refusal)
	}
	return result, err
}

var orders = Service{"orders",
	[]string{`CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, state text NOT NULL, payment bigint)`},
	func(mux *http.ServeMux, b *barrier.Barrier, db *sql.DB) {
		type order struct {
			Order   string
			Payment *int64
		}
		settle := func(state string) http.Handler {
			return step(b, func(ctx context.Context, tx *sql.Tx, o order) ([]byte, error) {
				return returning(tx.QueryRowContext(ctx, `UPDATE orders SET state = $2, payment = $3 WHERE id = $1 AND state = 'pending'
					RETURNING json_build_object('state', state)`, o.Order, state, o.Payment), "the order is not pending")
			})
		}
		mux.Handle("POST /create", step(b, func(ctx context.Context, tx *sql.Tx, o order) ([]byte, error) {
			return returning(tx.QueryRowContext(ctx, `INSERT INTO orders VALUES ($1, 'pending') ON CONFLICT DO NOTHING
				RETURNING json_build_object('state', state)`, o.Order), "there is such an order already")
		}))
		mux.Handle("POST /approve", settle("approved"))
		mux.Handle("POST /reject", settle("rejected"))
		mux.HandleFunc("POST /ship/{order}", func(w http.ResponseWriter, r *http.Request) {
			result, err := returning(db.QueryRowContext(r.Context(), `UPDATE orders SET state = 'shipped' WHERE id = $1 AND state = 'approved'
				RETURNING json_build_object('state', state)`, r.PathValue("order")), "only an approved order can be shipped")
			barrier.Reply(w, result, err)
		})
	}}

var stock = Service{"stock",
	[]string{`CREATE TABLE IF NOT EXISTS stock (sku text PRIMARY KEY, count bigint NOT NULL)`,
		`INSERT INTO stock VALUES ('book', 10) ON CONFLICT DO NOTHING`},
	func(mux *http.ServeMux, b *barrier.Barrier, _ *sql.DB) {
		type item struct {
			SKU   string
			Count uint32
		}
		change := func(sign int64) http.Handler {
			return step(b, func(ctx context.Context, tx *sql.Tx, i item) ([]byte, error) {
				return returning(tx.QueryRowContext(ctx, `UPDATE stock SET count = count + $2 WHERE sku = $1 AND count + $2 >= 0
					RETURNING json_build_object('left', count)`, i.SKU, sign*int64(i.Count)), fmt.Sprintf("fewer than %d are in stock", i.Count))
			})
		}
		mux.Handle("POST /reserve", change(-1))
		mux.Handle("POST /release", change(+1))
	}}

var payments = Service{"payments",
	[]string{`CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL)`,
		`INSERT INTO accounts VALUES ('alice', 100) ON CONFLICT DO NOTHING`,
		`CREATE SEQUENCE IF NOT EXISTS payment_ids`},
	func(mux *http.ServeMux, b *barrier.Barrier, _ *sql.DB) {
		type charge struct {
			Account string
			Amount  uint32
		}
		change := func(sign int64) http.Handler {
			return step(b, func(ctx context.Context, tx *sql.Tx, c charge) ([]byte, error) {
				return returning(tx.QueryRowContext(ctx, `UPDATE accounts SET balance = balance + $2 WHERE id = $1 AND balance + $2 >= 0
					RETURNING json_build_object('payment', nextval('payment_ids'))`, c.Account, sign*int64(c.Amount)),
					fmt.Sprintf("the balance is below %d", c.Amount))
			})
		}
		mux.Handle("POST /charge", change(-1))
		mux.Handle("POST /refund", change(+1))
	}}
