package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/barrier"
)

func (d *driver) listen(context.Context, command) (reply, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("POST /join", d.client.Middleware(http.HandlerFunc(d.join)))
	routes.Handle("POST /step", barrier.Signed([]byte(os.Getenv("SERVICE_KEY")), http.HandlerFunc(d.step)))
	go func() { log.Fatal(http.Serve(listener, routes)) }()
	return reply{"url": "http://" + listener.Addr().String()}, nil
}

// creditOf is the statement that a request asks for. A number that is missing counts as 0.
func creditOf(r *http.Request) (resource, statement string) {
	query := r.URL.Query()
	id, _ := strconv.Atoi(query.Get("id"))
	amount, _ := strconv.ParseInt(query.Get("amount"), 10, 64)
	return query.Get("resource"), credit(id, amount)
}

func (d *driver) join(w http.ResponseWriter, r *http.Request) {
	unit := client.UnitFrom(r.Context())
	if key := r.URL.Query().Get("key"); key != "" {
		unit.Apply(client.Add(key, 1))
	}
	resource, statement := creditOf(r)
	run, err := d.begin(r.Context(), unit, resource, "")
	if err == nil {
		err = run(statement)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
	}
}

func (d *driver) barrier(resource string) *barrier.Barrier {
	if resource == "orders" {
		return barrier.Postgres(d.databases[resource].DB)
	}
	return barrier.MySQL(d.databases[resource].DB)
}

func (d *driver) step(w http.ResponseWriter, r *http.Request) {
	resource, statement := creditOf(r)
	d.barrier(resource).Handle(func(ctx context.Context, tx *sql.Tx, _ barrier.Call) ([]byte, error) {
		_, err := tx.ExecContext(ctx, statement)
		if r.URL.Query().Get("refuse") == "1" {
			return nil, barrier.Refuse("asked to")
		}
		return []byte("{}"), err
	}).ServeHTTP(w, r)
}

func (d *driver) span(ctx context.Context, c command) (reply, error) {
	t, err := d.client.Begin(ctx, client.BeginOptions{Name: c.Name})
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.Abort(ctx) }() // it changes nothing after a commit
	if _, err := t.Prepare(ctx, client.Add(c.Key, 1)); err != nil {
		return nil, err
	}
	for _, url := range c.URLs {
		if err := post(ctx, t, url); err != nil {
			return nil, err
		}
	}
	if c.Fail {
		return nil, errOwn
	}
	result, err := t.Commit(ctx)
	return fieldsOf(result), err
}

func post(ctx context.Context, t *client.Transaction, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	response, err := t.Send(http.DefaultClient, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

func (d *driver) saga(ctx context.Context, c command) (reply, error) {
	saga, err := d.client.RunSaga(ctx, c.Name, client.SagaText(c.Definition))
	return reply{"state": saga.GetState()}, err
}

func (d *driver) consume(ctx context.Context, c command) (reply, error) {
	duplicate := true
	event := &api.Event{Id: c.Event, Aggregatetype: "test", Aggregateid: fmt.Sprint(c.ID), Type: "test"}
	err := d.barrier(c.Resource).Inbox("conformance").Do(ctx, event, func(ctx context.Context, tx *sql.Tx, _ *api.Event) error {
		duplicate = false
		_, err := tx.ExecContext(ctx, credit(c.ID, c.Amount))
		return err
	})
	return reply{"duplicate": duplicate}, err
}
