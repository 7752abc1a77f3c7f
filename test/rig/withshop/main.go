// Command withshop runs a command against a throw-away node and two databases, for tests that are not written in Go.
// The command finds them as the conformance suite's drivers do. Each database has an empty table accounts.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
)

const timeLimit = 10 * time.Minute

var stores = []struct {
	name   string
	kind   api.Database
	outbox outbox.Outbox
}{{"orders", api.Database_postgres, outbox.Postgres}, {"billing", api.Database_mysql, outbox.MySQL}}

func main() {
	err := run(os.Args[1:])
	if errors.Is(err, localdb.ErrNotInstalled) && os.Getenv("CI") == "" {
		fmt.Fprintln(os.Stderr, "withshop: the tests are SKIPPED, because", err)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "withshop:", err)
		os.Exit(1)
	}
}

func run(line []string) (err error) {
	if len(line) == 0 {
		return errors.New("usage: withshop COMMAND [ARGUMENT...]")
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(interrupted, timeLimit)
	defer cancel()
	dir, err := os.MkdirTemp("", "decree-shop-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	options, env := localcluster.Options{Nodes: 1}, os.Environ()
	if options.Binary, err = localcluster.BuildNode(ctx, dir); err != nil {
		return err
	}
	for _, store := range stores {
		server, startErr := localdb.Start(ctx, store.kind)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		const accounts = "CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0))"
		db, createErr := server.Create(ctx, store.name, append(store.outbox.DDL(), accounts)...)
		if createErr != nil {
			return createErr
		}
		defer db.Close()
		options.Args = append(options.Args, "--resource", store.name+"="+db.URL)
		env = append(env, strings.ToUpper(store.name)+"_URL="+db.URL)
	}
	cluster, err := localcluster.New(options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := cluster.Start(ctx); err != nil {
		return err
	}
	env = append(env, "DECREE_ENDPOINTS="+cluster.Nodes[0].HTTP, "GRPC_ENDPOINT="+cluster.Nodes[0].Listen)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Env = env
	command.Stdout, command.Stderr, command.SysProcAttr = os.Stdout, os.Stderr, localcluster.DiesWithParent()
	return command.Run()
}
