// Command program is an application as the first release's docs would have it written. It is built with
// that release's SDK, and exits with 0 if a cluster gives it the right answers. It takes the command line's variables.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/client"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	config := client.Config{Endpoints: strings.Split(os.Getenv("DECREE_ENDPOINTS"), ","), Token: os.Getenv("DECREE_TOKEN")}
	if authority, err := os.ReadFile(os.Getenv("DECREE_TLS_CA")); err == nil {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		config.TLS.RootCAs.AppendCertsFromPEM(authority)
	}
	c, err := client.New(config)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, step := range []func(context.Context, *client.Client) error{oneShot, transact, span, saga, audit} {
		if err := step(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

const alice, bob = "release/alice", "release/bob"

func oneShot(ctx context.Context, c *client.Client) error {
	if _, err := c.Do(ctx, client.Put(alice, "100"), client.Put(bob, "0")); err != nil {
		return err
	}
	for _, again := range []bool{false, true} {
		if result, err := c.DoNamed(ctx, "release-transfer", client.Add(alice, -1), client.Add(bob, 1)); err != nil || result.Replayed != again {
			return errors.Join(err, fmt.Errorf("a named transfer gave %+v", result))
		}
	}
	return nil
}

func transact(ctx context.Context, c *client.Client) error {
	return c.Transact(ctx, func(tx *client.Tx) error {
		reads, err := tx.GetAll(alice, bob)
		if err == nil && reads[0].Value == "99" {
			tx.Put(alice, "97")
			tx.Put(bob, "3")
		}
		return err
	})
}

func span(ctx context.Context, c *client.Client) error {
	open, err := c.Begin(ctx, client.BeginOptions{Name: "release-span"})
	if err != nil {
		return err
	}
	if _, err := open.Prepare(ctx, client.Add(alice, -4), client.Add(bob, 4)); err != nil {
		return err
	}
	_, err = open.Commit(ctx)
	return err
}

func saga(ctx context.Context, c *client.Client) error {
	_, err := c.RunSaga(ctx, "release-saga", client.SagaText(`{"steps": [{"name": "move", "txn": [
		{"add": {"key": "release/alice", "delta": -8}}, {"add": {"key": "release/bob", "delta": 8}}]}]}`))
	return err
}

func audit(ctx context.Context, c *client.Client) error {
	var balances []string
	for page, err := range c.Scan(ctx, "release/") {
		if err != nil {
			return err
		}
		for _, read := range page.Reads {
			balances = append(balances, read.Value)
		}
	}
	if !slices.Equal(balances, []string{"85", "15"}) {
		return fmt.Errorf("the balances are %q, and should be 85 and 15", balances)
	}
	return nil
}
