// Package clustertest gives tests a cluster of real processes.
package clustertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
)

// Patience is how long a test waits for what should take a second or two. It
// is generous, so that a slow machine fails no test.
const Patience = time.Minute

// Cluster is a cluster that lasts as long as a test.
type Cluster struct {
	*localcluster.Cluster
	// Client reaches all the nodes.
	Client *client.Client
}

// New lays a cluster out, and starts nothing. The test fails if a node ever crashes.
func New(t *testing.T, nodes int, args ...string) Cluster {
	t.Helper()
	return NewWith(t, localcluster.Options{Nodes: nodes, Args: args})
}

// NewWith is New, with options that lack only the program.
func NewWith(t *testing.T, options localcluster.Options) Cluster {
	t.Helper()
	var err error
	options.Binary, err = NodeBinary()
	Must(t, err)
	cluster, err := localcluster.New(options)
	Must(t, err)
	t.Cleanup(func() {
		localcluster.Kill(cluster.Nodes...)
		for _, node := range cluster.Nodes {
			if err := node.Crashes(); err != nil {
				t.Error(err)
			}
			if t.Failed() {
				t.Logf("%s's log:\n%s", node.Name, node.Log())
			}
		}
		Must(t, cluster.Close())
	})
	return Cluster{cluster, Connect(t, cluster.Nodes...)}
}

// Start is New, with all nodes up.
func Start(t *testing.T, nodes int, args ...string) Cluster {
	t.Helper()
	c := New(t, nodes, args...)
	c.Revive(t)
	return c
}

// Connect returns a client that tries the nodes in this order.
func Connect(t *testing.T, nodes ...*localcluster.Node) *client.Client {
	t.Helper()
	config := nodes[0].Config()
	config.Timeout = Patience
	for _, node := range nodes {
		config.Endpoints = append(config.Endpoints, node.Listen)
	}
	c, err := client.New(config)
	Must(t, err)
	t.Cleanup(func() { Must(t, c.Close()) })
	return c
}

// Parallel is t.Parallel, except under the race detector: that slows nodes so much that clusters would starve each other.
func Parallel(t *testing.T) {
	t.Helper()
	if _, raceFlags := flavour(); raceFlags == nil {
		t.Parallel()
	}
}

// Context ends with the test, or with its patience.
func Context(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	Must(t, localcluster.Until(Context(t), check))
}

// Revive starts the nodes that are down, and waits for them.
func (c Cluster) Revive(t *testing.T) {
	t.Helper()
	Must(t, c.Start(Context(t)))
}

// LeaderOf waits for a group's leader.
func (c Cluster) LeaderOf(t *testing.T, group string) *localcluster.Node {
	t.Helper()
	leader, err := c.Leader(Context(t), c.Client, group)
	Must(t, err)
	return leader
}

// Others lists the nodes but one.
func (c Cluster) Others(node *localcluster.Node) []*localcluster.Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(other *localcluster.Node) bool { return other == node })
}

// Settle waits until every group has a leader and nothing is open or in doubt.
func (c Cluster) Settle(t *testing.T) {
	t.Helper()
	Eventually(t, func() error {
		list, err := c.Client.Transactions(t.Context())
		if len(list.GetTransactions()) > 0 || len(list.GetUnreachable()) > 0 {
			return errors.Join(err, fmt.Errorf("not settled: %v", list))
		}
		return err
	})
}

// AwaitMembers waits until the members are these, all up and active, and no group is moving.
func (c Cluster) AwaitMembers(t *testing.T, names ...string) (members *api.Members) {
	t.Helper()
	Eventually(t, func() (err error) {
		members, err = c.Client.Members(t.Context())
		if !slices.EqualFunc(members.GetMembers(), names, func(m *api.Member, name string) bool { return m.GetName() == name }) {
			return errors.Join(err, fmt.Errorf("the members are %v, want %v", members, names))
		}
		return localcluster.Steady(members)
	})
	return members
}

// Backup returns the file of a new backup.
func (c Cluster) Backup(t *testing.T) string {
	t.Helper()
	var data bytes.Buffer
	_, err := c.Client.Backup(Context(t), &data, nil)
	Must(t, err)
	path := filepath.Join(t.TempDir(), "backup")
	Must(t, os.WriteFile(path, data.Bytes(), 0o600))
	return path
}

// Restore fills every node from a backup, starts them, and returns what the last restore printed.
func (c Cluster) Restore(t *testing.T, backup string) (printed string) {
	t.Helper()
	for _, node := range c.Nodes {
		output, err := exec.CommandContext(t.Context(), node.Binary, append([]string{"restore", "--from", backup}, node.Args...)...).CombinedOutput()
		if printed = string(output); err != nil {
			t.Fatalf("restoring %s: %v: %s", node.Name, err, output)
		}
	}
	c.Revive(t)
	return printed
}

// Do commits operations, or ends the test.
func (c Cluster) Do(t *testing.T, ops ...client.Op) client.Result {
	t.Helper()
	result, err := c.Client.Do(t.Context(), ops...)
	Must(t, err)
	return result
}

// Expect reads keys at one moment. The pairs are key and value, with "" for missing.
func (c Cluster) Expect(t *testing.T, pairs ...string) {
	t.Helper()
	var gets []client.Op
	for pair := range slices.Chunk(pairs, 2) {
		gets = append(gets, client.Get(pair[0]))
	}
	for i, read := range c.Do(t, gets...).Reads {
		if want := pairs[2*i+1]; read.Value != want || read.Found != (want != "") {
			t.Errorf("%s is %q (found: %t), want %q", read.Key, read.Value, read.Found, want)
		}
	}
}
