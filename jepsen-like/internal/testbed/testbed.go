// Package testbed is a cluster under test: its processes, the network between
// them, and the ways to tell what state it is in.
package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/test/rig/faultdisk"
)

// Patience is how long a cluster with no fault in it gets to do anything.
const Patience = 30 * time.Second

// Bed is a running cluster.
type Bed struct {
	*localcluster.Cluster
	// Binary is the node that the cluster was started with.
	Binary string
	// Network has no effect unless the nodes were started behind proxies.
	Network *network.Network
	// Disks is empty unless the nodes were started on them.
	Disks faultdisk.Rack
	// Observer reaches every node.
	Observer *client.Client
	clients  []*client.Client
	// excused is how much of each node's log may tell of damage. Only the lane of processes changes it.
	excused map[*localcluster.Node]int
}

// With says what the nodes are put behind, or on. Each slows them, and so is only for the faults that need it.
type With struct{ Proxies, Disks bool }

// Start starts a cluster, and waits until every group has a leader.
func Start(ctx context.Context, options localcluster.Options, with With) (_ *Bed, err error) {
	b := &Bed{Binary: options.Binary, Network: network.New(), Disks: faultdisk.Rack{}, excused: map[*localcluster.Node]int{}}
	if with.Disks {
		options.Place = b.Disks.Place
	}
	if with.Proxies {
		options.Via = func(from, to *localcluster.Node) (string, error) {
			address, err := b.Network.Proxy(network.Path{From: from.Name, To: to.Name}, "127.0.0.1:0", to.Peer)
			if err != nil {
				return "", err
			}
			return address.String(), nil
		}
	}
	if b.Cluster, err = localcluster.New(options); err != nil {
		return nil, errors.Join(err, b.Network.Close(), b.Disks.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if b.Observer, err = b.Connect(b.Endpoints()...); err == nil {
		err = b.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the cluster: %w", err), b.Close())
	}
	return b, nil
}

// Connect returns a client that lasts until Close. It is not safe for concurrent use.
func (b *Bed) Connect(endpoints ...string) (*client.Client, error) {
	c, err := client.New(b.Config(endpoints...))
	if err == nil {
		b.clients = append(b.clients, c)
	}
	return c, err
}

// Names lists nodes by name.
func Names(nodes []*localcluster.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

// Alive returns an error if a node has no process.
func (b *Bed) Alive() error {
	for _, node := range b.Nodes {
		if !node.Running() {
			return fmt.Errorf("%s exited by itself: %s", node.Name, node.LastWords())
		}
	}
	return nil
}

// Settled returns nil if every group has a leader and all its replicas, nothing
// is open, in doubt or locked, and the replicas' states are equal.
func (b *Bed) Settled(ctx context.Context) error {
	status, err := b.Observer.Status(ctx)
	if err != nil {
		return err
	}
	list, err := b.Observer.Transactions(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(localcluster.Whole(status), idle(status, list)); err != nil {
		return err
	}
	return b.Agree(ctx)
}

func idle(status *api.Status, list *api.ListTransactionsResponse) error {
	switch {
	case len(list.GetUnreachable()) > 0:
		return fmt.Errorf("%v did not list their transactions", list.GetUnreachable())
	case len(list.GetTransactions()) > 0:
		return fmt.Errorf("%d transactions are open or hold locks; the oldest is %v", len(list.GetTransactions()), list.GetTransactions()[0])
	case status.GetInDoubt() > 0:
		return fmt.Errorf("%d branches are in doubt", status.GetInDoubt())
	default:
		return nil
	}
}

// Crashes returns an error if any node's log shows a panic or a data race.
func (b *Bed) Crashes() error {
	var errs []error
	for _, node := range b.Nodes {
		errs = append(errs, node.Crashes())
	}
	return errors.Join(errs...)
}

// Close ends the clients, the nodes, the proxies and the disks. Logs and data stay.
func (b *Bed) Close() error {
	var errs []error
	for _, c := range b.clients {
		errs = append(errs, c.Close())
	}
	return errors.Join(append(errs, b.Cluster.Close(), b.Network.Close(), b.Disks.Close())...)
}

// RemoveData deletes a closed cluster's data directories, and keeps its logs.
func (b *Bed) RemoveData() error {
	var errs []error
	for _, node := range b.Nodes {
		errs = append(errs, os.RemoveAll(node.Dir))
	}
	return errors.Join(errs...)
}

// SnapshotsInstalled counts the times that a follower took a leader's snapshot.
func (b *Bed) SnapshotsInstalled() (count int, _ error) {
	for _, node := range b.Nodes {
		log, err := os.ReadFile(node.LogPath)
		if err != nil {
			return 0, err
		}
		count += bytes.Count(log, []byte("Installed remote snapshot"))
	}
	return count, nil
}
