package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/decree/decree/internal/local/localdb"
)

// shopDatabases are those of orders, stock and payments, by name.
type shopDatabases map[string]localdb.Database

// expect holds an order to its end. Only two books for 40 are ever sold.
func (d shopDatabases) expect(ctx context.Context, order, state string) error {
	var got string
	err := d["orders"].QueryRowContext(ctx, "SELECT state FROM orders WHERE id = $1", order).Scan(&got)
	if fmt.Println("The order is", got+"."); got != state {
		err = errors.Join(err, fmt.Errorf("the order should be %s", state))
	}
	return errors.Join(err, d.count(ctx, 8, 60))
}

func (d shopDatabases) count(ctx context.Context, wantBooks, wantBalance int) error {
	var books, balance int
	err := errors.Join(d["stock"].QueryRowContext(ctx, "SELECT count FROM stock").Scan(&books),
		d["payments"].QueryRowContext(ctx, "SELECT balance FROM accounts").Scan(&balance))
	if fmt.Printf("There are %d books, and the balance is %d.\n", books, balance); books != wantBooks || balance != wantBalance {
		err = errors.Join(err, fmt.Errorf("there should be %d books and a balance of %d", wantBooks, wantBalance))
	}
	return err
}
