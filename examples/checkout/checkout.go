// Package checkout is an order as a workflow: two reservations side by side, an approval, a payment across two databases, and a timer.
package checkout

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/client/workflow"
)

// Cart is an order's input.
type Cart struct {
	Item  string `json:"item"`
	Price int    `json:"price"`
}

// Receipt is its result.
type Receipt struct {
	ApprovedBy string `json:"approved_by"`
	// Screened is set by the second release, for the orders that it finds unpaid.
	Screened bool `json:"screened"`
}

// Shop has the customer's account in one database and its own in another. Its stock and its couriers are on the shards.
type Shop struct {
	Orders, Billing *sql.DB
	// Release is 1 or 2. A real program would have only the code of its own.
	Release int
}

// ApprovalTime is how long an order waits for its signal, and CoolOff how long it can be cancelled once paid.
const (
	ApprovalTime = 48 * time.Hour
	CoolOff      = 3 * time.Second
)

// Workflow returns the order's definition.
func (s Shop) Workflow() *workflow.Workflow[Cart, Receipt] { return workflow.Define("order", s.order) }

func (s Shop) order(w *workflow.Context, cart Cart) (receipt Receipt, err error) {
	if err := workflow.All(w, reserve(w, "stock/"+cart.Item), reserve(w, "couriers")); err != nil {
		return receipt, err
	}
	if receipt.ApprovedBy, err = workflow.Await[string](w, "approved", ApprovalTime); err != nil {
		return receipt, err
	}
	if s.Release >= 2 && w.Version("screening", 0, 1) == 1 {
		if receipt.Screened, err = workflow.Step(w, "screen", func(context.Context) (bool, error) { return screen(cart) }); err != nil {
			return receipt, err
		}
	}
	if _, err := workflow.Atomic(w, "pay", func(ctx context.Context, unit *client.Unit) (int, error) {
		return cart.Price, s.move(ctx, unit, cart.Price)
	},
		workflow.Undo(func(ctx context.Context, unit *client.Unit) error { return s.move(ctx, unit, -cart.Price) })); err != nil {
		return receipt, err
	}
	return receipt, w.Sleep("cool-off", CoolOff)
}

// reserve takes one from a count, which must not go below 0.
func reserve(w *workflow.Context, key string) workflow.Branch {
	return workflow.Go(w, func(w *workflow.Context) (bool, error) {
		return workflow.Atomic(w, "reserve "+key, func(_ context.Context, unit *client.Unit) (bool, error) {
			unit.Apply(client.Add(key, -1, client.Min(0)))
			return true, nil
		}, workflow.Undo(func(_ context.Context, unit *client.Unit) error {
			unit.Apply(client.Add(key, 1))
			return nil
		}))
	})
}

// ErrSuspicious is the screening's refusal.
var ErrSuspicious = errors.New("the price is suspicious")

func screen(cart Cart) (bool, error) {
	const mostUsual = 1000
	if cart.Price > mostUsual {
		return false, workflow.Refuse(ErrSuspicious)
	}
	return true, nil
}

// move needs no idempotency key, no barrier and no unique index.
func (s Shop) move(ctx context.Context, unit *client.Unit, amount int) error {
	const change = "UPDATE accounts SET balance = balance + %d WHERE id = 1 AND balance + %[1]d >= 0"
	orders, err := sqlbranch.Begin(unit, "orders", s.Orders)
	if err != nil {
		return err
	}
	if err := orders.ExecRows(ctx, 1, fmt.Sprintf(change, -amount)); err != nil {
		return err
	}
	billing, err := sqlbranch.Begin(unit, "billing", s.Billing)
	if err != nil {
		return err
	}
	return billing.ExecRows(ctx, 1, fmt.Sprintf(change, amount))
}
