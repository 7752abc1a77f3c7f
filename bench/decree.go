package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/observe/load"
)

// shape is a cluster, and what it holds before a run. Zero is the default.
type shape struct {
	nodes, shards, accounts int
	args                    []string
	program                 string // in place of the lab's node
	backup                  string // the file that it is restored from
	via                     func(from, to *localcluster.Node) (string, error)
}

// decree is a running cluster, and one client of all its nodes.
type decree struct {
	*localcluster.Cluster
	client *client.Client
	bank   *load.Bank
}

func (l *lab) startDecree(ctx context.Context, s shape) (_ *decree, err error) {
	if s.shards != 0 {
		s.args = append(s.args, "--shards", strconv.Itoa(s.shards))
	}
	d := &decree{}
	if d.Cluster, err = localcluster.New(localcluster.Options{Binary: cmp.Or(s.program, l.node), Nodes: cmp.Or(s.nodes, 3), Args: s.args, Via: s.via}); err != nil {
		return nil, err
	}
	if d.client, err = client.New(client.Config{Endpoints: d.Endpoints()}); err != nil {
		return nil, errors.Join(err, d.Cluster.Close())
	}
	if s.backup != "" {
		err = d.restore(ctx, s.backup)
	}
	if err == nil {
		err = d.Start(ctx)
	}
	if err == nil {
		d.bank, err = load.NewBank(ctx, d.client, s.accounts)
	}
	if err == nil {
		err = d.bank.Open(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *decree) restore(ctx context.Context, backup string) error {
	var all errgroup.Group
	for _, node := range d.Nodes {
		all.Go(func() error {
			if output, err := exec.CommandContext(ctx, node.Binary, append([]string{"restore", "--from", backup}, node.Args...)...).CombinedOutput(); err != nil {
				return fmt.Errorf("restoring %s: %w: %s", node.Name, err, output)
			}
			return nil
		})
	}
	return all.Wait()
}

func caughtUp(ctx context.Context, via *client.Client) error {
	status, err := via.Status(ctx)
	return errors.Join(err, localcluster.CaughtUp(status))
}

func (d *decree) pids() (pids []int) {
	for _, node := range d.Nodes {
		pids = append(pids, node.PID())
	}
	return pids
}

func (d *decree) Close() error { return errors.Join(d.client.Close(), d.Cluster.Close()) }

func (d *decree) subject(step load.Step) *subject {
	return &subject{step: step, pids: d.pids(), audit: d.bank.Audit, close: d.Close, killLeader: func(ctx context.Context) error {
		leader, err := d.Leader(ctx, d.client, route.Coordinator)
		if err == nil {
			localcluster.Kill(leader)
		}
		return err
	}}
}

// work is what each client does.
type work func(*decree) load.Step

func (l *lab) openDecree(s shape, w work) opener {
	return func(ctx context.Context) (*subject, error) {
		d, err := l.startDecree(ctx, s)
		if err != nil {
			return nil, err
		}
		return d.subject(w(d)), nil
	}
}

func payments(accounts, shards int) work {
	return func(d *decree) load.Step {
		return func(ctx context.Context, random *rand.Rand) error {
			_, err := d.client.Do(ctx, load.Payment(d.bank.Pick(random, accounts, shards), load.Amount(random))...)
			return err
		}
	}
}

func readThenWrite(d *decree) load.Step {
	return func(ctx context.Context, random *rand.Rand) error {
		keys, amount := d.bank.Pick(random, 2, 2), load.Amount(random)
		return d.client.Transact(ctx, func(tx *client.Tx) error {
			reads, err := tx.GetAll(keys...)
			if err != nil {
				return err
			}
			from, to, err := move(reads[0].Value, reads[1].Value, amount)
			tx.Put(keys[0], from)
			tx.Put(keys[1], to)
			return err
		})
	}
}

// move returns two balances after a transfer.
func move(from, to string, amount int64) (_, _ string, _ error) {
	first, firstErr := strconv.ParseInt(from, 10, 64)
	second, secondErr := strconv.ParseInt(to, 10, 64)
	if err := errors.Join(firstErr, secondErr); err != nil || first < amount {
		return "", "", cmp.Or(err, errors.New("the account holds too little"))
	}
	return strconv.FormatInt(first-amount, 10), strconv.FormatInt(second+amount, 10), nil
}
