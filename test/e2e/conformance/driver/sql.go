package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
)

const viaPgx, viaSQL = "pgx", "database-sql"

func (*driver) hello(context.Context, command) (reply, error) {
	return reply{"vias": []string{viaPgx, viaSQL}}, nil
}

func credit(id int, amount int64) string {
	return fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d", amount, id)
}

// branch runs statements in one database.
type branch func(statement string, args ...any) error

func (d *driver) begin(ctx context.Context, unit *client.Unit, resource, via string) (branch, error) {
	if resource == "orders" && via != viaSQL {
		tx, err := pgxbranch.Begin(unit, resource, d.pool)
		return func(statement string, args ...any) error {
			_, err := tx.Exec(ctx, statement, args...)
			return err
		}, err
	}
	tx, err := sqlbranch.Begin(unit, resource, d.databases[resource].DB)
	return func(statement string, args ...any) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	}, err
}

// move is the work of a transfer.
func (d *driver) move(ctx context.Context, unit *client.Unit, c command) error {
	orders, err := d.begin(ctx, unit, "orders", c.Via)
	if err != nil {
		return err
	}
	billing, err := d.begin(ctx, unit, "billing", c.Via)
	if err != nil {
		return err
	}
	if c.Swallow {
		_ = billing("INSERT INTO accounts VALUES (?, 0)", c.ID) // the SDK has to notice by itself
	}
	if err := orders(credit(c.ID, -c.Amount)); err != nil {
		return err
	}
	if err := billing(credit(c.ID, c.Amount)); err != nil {
		return err
	}
	if c.Key != "" {
		unit.Apply(client.Add(c.Key, 1))
	}
	if c.Event == "" {
		return nil
	}
	insert, args, err := outbox.Postgres.Insert(&api.Event{Id: c.Event, Aggregatetype: "test", Aggregateid: fmt.Sprint(c.ID), Type: "test", Payload: "{}"})
	if err != nil {
		return err
	}
	return orders(insert, args...)
}

func (d *driver) transfer(ctx context.Context, c command) (reply, error) {
	ran := false
	result, err := d.client.AtomicWith(ctx, client.AtomicOptions{Name: c.Name}, func(ctx context.Context, unit *client.Unit) error {
		ran = true
		if err := d.move(ctx, unit, c); err != nil {
			return err
		}
		unit.Respond(fmt.Sprint(c.ID))
		if c.Hang {
			fmt.Println(`{"hanging": true}`)
			time.Sleep(time.Hour)
		}
		if c.Fail {
			return errOwn
		}
		return nil
	})
	fields := fieldsOf(result)
	fields["ran"] = ran
	return fields, err
}

func (d *driver) sum(ctx context.Context, c command) (fields reply, err error) {
	orders, billing := pgxbranch.NewSource("orders", d.pool), sqlbranch.NewSource("billing", d.databases["billing"].DB)
	err = d.client.Snapshot(ctx, []client.Source{orders, billing}, func(ctx context.Context, v *client.View) error {
		const query = "SELECT sum(balance) FROM accounts"
		var left, right int64
		read, err := v.Get(c.Key)
		err = errors.Join(err, orders.In(v).QueryRow(ctx, query).Scan(&left), billing.In(v).QueryRowContext(ctx, query).Scan(&right))
		fields = reply{"orders": fmt.Sprint(left), "billing": fmt.Sprint(right), "reads": readsOf(read)}
		return err
	})
	return fields, err
}
