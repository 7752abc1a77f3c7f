package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/decree/decree/client"
)

func connect() *client.Client {
	c, err := client.New(client.Config{Endpoints: endpoints})
	if err != nil {
		log.Panic(err)
	}
	return c
}

// A transfer between two accounts, wherever they lie.
func Example() {
	c, err := client.New(client.Config{Endpoints: endpoints})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	ctx := context.Background()

	if _, err := c.Do(ctx, client.Put("alice", "100")); err != nil {
		log.Panic(err)
	}
	for _, amount := range []int64{30, 500} {
		_, err := c.Do(ctx, client.Add("alice", -amount, client.Min(0)), client.Add("bob", amount))
		switch {
		case err == nil:
			fmt.Println("paid", amount)
		case errors.Is(err, client.ErrCheckFailed):
			fmt.Println(err)
		default:
			log.Panic(err)
		}
	}
	// Output:
	// paid 30
	// aborted: operation 1 (add "alice" -500): the result would be below the minimum 0
}

// A name makes it safe to send a request again, even from another process.
func ExampleClient_DoNamed() {
	c, ctx := connect(), context.Background()
	defer c.Close()

	for range 2 {
		result, err := c.DoNamed(ctx, "refund-17", client.Add("carol", 40))
		if err != nil {
			log.Panic(err) // after ErrUnknown, do exactly this again
		}
		fmt.Println("replayed:", result.Replayed)
	}
	balance, err := c.Get(ctx, "carol")
	fmt.Println(balance.Value, err)
	// Output:
	// replayed: false
	// replayed: true
	// 40 <nil>
}

// No two bookings can both take the last seat, since the scan is validated at the commit.
func ExampleClient_Transact() {
	c, ctx := connect(), context.Background()
	defer c.Close()

	errSoldOut := errors.New("sold out")
	for _, guest := range []string{"first", "second", "third"} {
		err := c.Transact(ctx, func(tx *client.Tx) error {
			taken, err := tx.Scan("seat/")
			if err != nil {
				return err
			}
			if len(taken) >= 2 {
				return errSoldOut
			}
			tx.Put("seat/"+guest, "booked")
			return nil
		})
		fmt.Println(guest, err)
	}
	// Output:
	// first <nil>
	// second <nil>
	// third sold out
}

// A retry gets the first call's ticket, and its function does not run.
func ExampleClient_TransactNamed() {
	c, ctx := connect(), context.Background()
	defer c.Close()

	for range 2 {
		result, err := c.TransactNamed(ctx, "entry-17", func(tx *client.Tx) error {
			sold, err := tx.Scan("ticket/")
			if err != nil {
				return err
			}
			ticket := fmt.Sprint("ticket/", len(sold)+1)
			tx.Put(ticket, "sold")
			tx.Respond(ticket)
			return nil
		})
		fmt.Println(result.Response, result.Replayed, err)
	}
	// Output:
	// ticket/1 false <nil>
	// ticket/1 true <nil>
}

// The order service owns the transaction, and the stock service takes part.
func ExampleClient_Begin() {
	orders, stock, ctx := connect(), connect(), context.Background()
	defer orders.Close()
	defer stock.Close()

	// In the stock service. The id and the receipt are text, fit for an HTTP header.
	ship := func(transaction string) (client.Receipt, error) {
		prepared, err := stock.Prepare(ctx, transaction, client.Add("shipped/books", 2))
		return prepared.Receipt, err
	}

	t, err := orders.Begin(ctx, client.BeginOptions{Name: "order-18"})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = t.Abort(ctx) }() // changes nothing after a commit
	if _, err := t.Prepare(ctx, client.CheckMissing("order/18"), client.Put("order/18", "two books")); err != nil {
		log.Panic(err)
	}
	receipt, err := ship(t.ID())
	if err != nil {
		log.Panic(err)
	}
	t.Include(receipt)
	result, err := t.Commit(ctx)
	fmt.Println(result.Outcome, err)
	// Output: committed <nil>
}
