package pgxbranch_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
)

var (
	c       *client.Client
	pgPool  *pgxpool.Pool
	mysqlDB *sql.DB
)

// A transfer from PostgreSQL to MySQL. The nodes know the two as orders and billing.
func Example() {
	err := c.Atomic(context.Background(), func(ctx context.Context, unit *client.Unit) error {
		orders, err := pgxbranch.Begin(unit, "orders", pgPool)
		if err != nil {
			return err
		}
		billing, err := sqlbranch.Begin(unit, "billing", mysqlDB)
		if err != nil {
			return err
		}
		err = orders.ExecRows(ctx, 1, "UPDATE accounts SET balance = balance - $1 WHERE id = $2 AND balance >= $1", 30, 1)
		if err != nil {
			return err
		}
		return billing.ExecRows(ctx, 1, "UPDATE accounts SET balance = balance + ? WHERE id = ?", 30, 2)
	})
	log.Print(err)
}
