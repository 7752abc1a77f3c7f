// Command driver runs the conformance suite's commands through the Go SDK. See ../README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/sql/dburl"
)

type driver struct {
	client    *client.Client
	databases dburl.Databases
	pool      *pgxpool.Pool // to orders
}

type command struct {
	Do, Name, Key, Prefix, At, Isolation, Via, Event string
	Resource, Definition, Type, Input, Signal, Value string

	TimeoutMS           int `json:"timeout_ms"`
	Ops                 []op
	Keys, URLs          []string
	ID                  int
	Amount              int64 `json:",string"`
	Fail, Swallow, Hang bool
}

type reply map[string]any

var errOwn = errors.New("the driver was asked to fail")

var commands = map[string]func(*driver, context.Context, command) (reply, error){
	"hello": (*driver).hello, "execute": (*driver).execute, "increment": (*driver).increment, "snapshot": (*driver).snapshot,
	"scan": (*driver).scan, "sum": (*driver).sum, "transfer": (*driver).transfer, "listen": (*driver).listen, "span": (*driver).span,
	"saga": (*driver).saga, "consume": (*driver).consume, "work": (*driver).work, "start": (*driver).start, "signal": (*driver).signal,
	"cancel": (*driver).cancel, "result": (*driver).result,
}

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() (err error) {
	var d driver
	if d.client, err = client.New(client.Config{Endpoints: strings.Split(os.Getenv("DECREE_ENDPOINTS"), ",")}); err != nil {
		return err
	}
	if d.databases, err = dburl.OpenAll([]string{"orders=" + os.Getenv("ORDERS_URL"), "billing=" + os.Getenv("BILLING_URL")}); err != nil {
		return err
	}
	if d.pool, err = pgxpool.New(context.Background(), os.Getenv("ORDERS_URL")); err != nil {
		return err
	}
	for input := json.NewDecoder(os.Stdin); ; {
		var c command
		if err := input.Decode(&c); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if commands[c.Do] == nil {
			return fmt.Errorf("there is no command %q", c.Do)
		}
		if err := json.NewEncoder(os.Stdout).Encode(d.run(c)); err != nil {
			return err
		}
	}
}

func (d *driver) run(c command) reply {
	ctx := context.Background()
	if c.TimeoutMS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(c.TimeoutMS)*time.Millisecond)
		defer cancel()
	}
	fields, err := commands[c.Do](d, ctx, c)
	if fields == nil {
		fields = reply{}
	}
	if err != nil {
		fields["error"] = reply{"kinds": kindsOf(err), "message": err.Error()}
	}
	return fields
}

var kinds = map[string]error{
	"aborted": client.ErrAborted, "unknown": client.ErrUnknown, "check_failed": client.ErrCheckFailed, "conflict": client.ErrConflict,
	"wrong_resource": client.ErrWrongResource, "invalid": client.ErrInvalid, "unavailable": client.ErrUnavailable,
	"name_reused": client.ErrNameReused, "not_found": client.ErrNotFound, "wrong_state": client.ErrWrongState,
	"snapshot_too_old": client.ErrSnapshotTooOld, "already_committed": client.ErrAlreadyCommitted, "own": errOwn,
}

func kindsOf(err error) (matched []string) {
	for name, kind := range kinds {
		if errors.Is(err, kind) {
			matched = append(matched, name)
		}
	}
	return matched
}

func fieldsOf(result client.Result) reply {
	return reply{"outcome": result.Outcome.String(), "cause": result.Cause.String(), "replayed": result.Replayed, "at": result.At,
		"response": result.Response, "reads": readsOf(result.Reads...)}
}

func readsOf(reads ...client.Read) (all []reply) {
	for _, read := range reads {
		all = append(all, reply{"key": read.Key, "found": read.Found, "value": []byte(read.Value)})
	}
	return all
}
