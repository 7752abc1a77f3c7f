package main

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

type op struct {
	Op, Key       string
	Value         []byte
	Delta, Number int64  `json:",string"`
	Min           *int64 `json:",string"`
}

func (d *driver) execute(ctx context.Context, c command) (reply, error) {
	var ops []client.Op
	for _, o := range c.Ops {
		var bounds []client.Bound
		if o.Min != nil {
			bounds = append(bounds, client.Min(*o.Min))
		}
		next, known := map[string]client.Op{
			"get": client.Get(o.Key), "scan": client.Scan(o.Key), "delete": client.Delete(o.Key), "put": client.Put(o.Key, string(o.Value)),
			"add": client.Add(o.Key, o.Delta, bounds...), "at_least": client.CheckAtLeast(o.Key, o.Number),
			"emit": client.Emit(&api.Event{Aggregatetype: "test", Aggregateid: o.Key, Type: "test", Payload: string(o.Value)}),
		}[o.Op]
		if !known {
			return nil, fmt.Errorf("there is no op %q", o.Op)
		}
		ops = append(ops, next)
	}
	if c.Name == "" {
		result, err := d.client.Do(ctx, ops...)
		return fieldsOf(result), err
	}
	result, err := d.client.DoNamed(ctx, c.Name, ops...)
	return fieldsOf(result), err
}

func (d *driver) increment(ctx context.Context, c command) (reply, error) {
	options := client.TransactOptions{Name: c.Name}
	if c.Isolation == "snapshot" {
		options.Isolation = client.SnapshotIsolation
	}
	runs, torn := 0, false
	result, err := d.client.TransactWith(ctx, options, func(tx *client.Tx) error {
		runs++
		var first int64
		for i, key := range c.Keys {
			read, err := tx.Get(key)
			if err != nil {
				return err
			}
			number, _ := strconv.ParseInt(read.Value, 10, 64) // a missing key counts as 0
			if i == 0 {
				first = number
				tx.Respond(fmt.Sprint(number + 1))
			}
			torn = torn || number != first
			tx.Put(key, fmt.Sprint(number+1))
		}
		if c.Fail {
			return errOwn
		}
		return nil
	})
	fields := fieldsOf(result)
	fields["runs"], fields["torn"] = runs, torn
	return fields, err
}

func (d *driver) snapshot(ctx context.Context, _ command) (reply, error) {
	at, err := d.client.TakeSnapshot(ctx)
	return reply{"at": at}, err
}

func (d *driver) scan(ctx context.Context, c command) (_ reply, err error) {
	var reads []client.Read
	collect := func(pages iter.Seq2[client.Result, error]) error {
		for page, err := range pages {
			if err != nil {
				return err
			}
			reads = append(reads, page.Reads...)
		}
		return nil
	}
	if c.At == "" {
		err = collect(d.client.Scan(ctx, c.Prefix))
	} else {
		err = d.client.ViewAt(ctx, c.At, func(v *client.View) error { return collect(v.Scan(c.Prefix)) })
	}
	return reply{"reads": readsOf(reads...)}, err
}
