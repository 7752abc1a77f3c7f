// Package localcluster runs a cluster of real node processes on loopback, for
// "decree-node local", the demo, the tests and the fault runs.
package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/security"
)

// Options describe a cluster.
type Options struct {
	// Binary is decree-node.
	Binary string
	Nodes  int
	// Dir holds the nodes' data and logs. If it is empty, a temporary one lasts until Close.
	Dir string
	// FirstPort is the first node's gRPC port. If it is 0, free ports are picked.
	FirstPort int
	// Args are added to every node's flags.
	Args []string
	// Locked gives the nodes TLS and tokens.
	Locked bool
	// Via, if set, gives the address at which one node reaches another's peer port.
	Via func(from, to *Node) (string, error)
	// Place, if set, is called for each new node, and may move its data directory.
	Place func(*Node) error
}

// Cluster is a set of nodes, each of which may be running or not.
type Cluster struct {
	Nodes   []*Node
	options Options
	tempDir string
	Ports
	Access
}

// portStride leaves each node room for its three ports, at round numbers.
const portStride = 10

// New lays a cluster out, and starts nothing.
func New(options Options) (_ *Cluster, err error) {
	c := &Cluster{options: options}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if options.Dir == "" {
		if c.tempDir, err = os.MkdirTemp("", "decree-"); err != nil {
			return nil, err
		}
		c.options.Dir = c.tempDir
	}
	if err := os.MkdirAll(c.options.Dir, 0o700); err != nil {
		return nil, err
	}
	_, err = c.Grow(options.Nodes)
	return c, err
}

// Grow lays more nodes out, which list all the nodes as their peers, and starts nothing.
func (c *Cluster) Grow(count int) (added []*Node, err error) {
	for range count {
		node, err := c.place(len(c.Nodes))
		if err != nil {
			return nil, err
		}
		c.Nodes, added = append(c.Nodes, node), append(added, node)
	}
	for _, node := range added {
		peers, err := c.peersOf(node)
		if err != nil {
			return nil, err
		}
		node.Args = slices.Concat([]string{"--id", node.Name, "--data", node.Dir, "--listen", node.Listen, "--http", node.HTTP,
			"--peers", peers}, node.Args, c.options.Args)
	}
	return added, nil
}

func (c *Cluster) place(number int) (_ *Node, err error) {
	name := fmt.Sprintf("n%d", number+1)
	node := &Node{Dir: filepath.Join(c.options.Dir, name),
		Process: Process{Name: name, Binary: c.options.Binary, LogPath: filepath.Join(c.options.Dir, name+".log")}}
	for j, address := range []*string{&node.Listen, &node.HTTP, &node.Peer} {
		if c.options.FirstPort != 0 {
			*address = fmt.Sprintf("127.0.0.1:%d", c.options.FirstPort+number*portStride+j)
		} else if *address, err = c.FreeAddress(); err != nil {
			return nil, err
		}
	}
	if c.options.Place != nil {
		if err := c.options.Place(node); err != nil {
			return nil, err
		}
	}
	if c.options.Locked {
		set := security.Set(filepath.Join(c.options.Dir, "certs"))
		if node.Args, err = lock(set, name); err == nil {
			c.Access, err = OpenAccess(set)
		}
	}
	node.Access = c.Access
	return node, err
}

func (c *Cluster) peersOf(node *Node) (string, error) {
	var peers []string
	for _, peer := range c.Nodes {
		address := peer.Peer
		if c.options.Via != nil && peer != node {
			var err error
			if address, err = c.options.Via(node, peer); err != nil {
				return "", err
			}
		}
		peers = append(peers, peer.Name+"="+address)
	}
	return strings.Join(peers, ","), nil
}

// Start starts the nodes that are not running, and waits until all are up and
// every group has a leader.
func (c *Cluster) Start(ctx context.Context) error {
	for _, node := range c.Nodes {
		if err := node.Revive(); err != nil {
			return err
		}
	}
	for _, node := range c.Nodes {
		if err := c.awaitReady(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) awaitReady(ctx context.Context, node *Node) error {
	own, err := client.New(c.Config(node.Listen))
	if err != nil {
		return err
	}
	defer own.Close()
	return Until(ctx, func() error {
		if i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return !n.Running() }); i >= 0 {
			return Permanent{Err: fmt.Errorf("%s has exited: %s", c.Nodes[i].Name, c.Nodes[i].LastWords())}
		}
		status, err := own.Status(ctx)
		if err == nil && !node.identityHas(status.GetCluster()) {
			err = fmt.Errorf("another cluster's node answers at %s", node.Listen)
		}
		return errors.Join(err, Whole(status))
	})
}

// Whole returns nil if every group has a leader and all of its replicas are up.
func Whole(status *api.Status) error {
	for _, group := range status.GetGroups() {
		if group.GetLeader() == "" {
			return fmt.Errorf("%s has no leader", group.GetName())
		}
		for _, replica := range group.GetReplicas() {
			if !replica.GetReachable() {
				return fmt.Errorf("%s is down", replica.GetNode())
			}
		}
	}
	return nil
}

// CaughtUp is Whole, and no replica lags by more than a tick of cluster time and a sweep.
func CaughtUp(status *api.Status) error {
	const idleLag = 2
	for _, group := range status.GetGroups() {
		for _, replica := range group.GetReplicas() {
			if replica.GetLag() > idleLag {
				return fmt.Errorf("%s is %d entries behind in %s", replica.GetNode(), replica.GetLag(), group.GetName())
			}
		}
	}
	return Whole(status)
}

// Steady returns nil if every member is up and active, and no group is moving.
func Steady(members *api.Members) error {
	for _, member := range members.GetMembers() {
		if member.GetState() != api.Member_active || !member.GetReachable() {
			return fmt.Errorf("not every member is up and active: %v", member)
		}
	}
	if len(members.GetMoving()) > 0 || members.GetStale() || len(members.GetMembers()) == 0 {
		return fmt.Errorf("the members are not settled: %v", members)
	}
	return nil
}

// Permanent is an error that no waiting will end.
type Permanent struct{ Err error }

func (p Permanent) Error() string { return p.Err.Error() }

// Until calls check until it returns nil or a Permanent error, or returns its last error when the context ends.
func Until(ctx context.Context, check func() error) error {
	const poll = 20 * time.Millisecond
	var last error
	for {
		err := check()
		if permanent, ok := errors.AsType[Permanent](err); ok || err == nil {
			return permanent.Err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !pace.Pause(ctx, poll) {
			return fmt.Errorf("%w: %w", ctx.Err(), last)
		}
	}
}

// Endpoints lists the nodes' gRPC addresses.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, node := range c.Nodes {
		endpoints = append(endpoints, node.Listen)
	}
	return endpoints
}

// Node returns the node with a name, or nil.
func (c *Cluster) Node(name string) *Node {
	if i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name }); i >= 0 {
		return c.Nodes[i]
	}
	return nil
}

// Leader waits until a group has a leader that is running.
func (c *Cluster) Leader(ctx context.Context, via *client.Client, group string) (leader *Node, err error) {
	err = Until(ctx, func() error {
		status, err := via.Status(ctx)
		for _, each := range status.GetGroups() {
			if leader = c.Node(each.GetLeader()); each.GetName() == group && leader != nil && leader.Running() {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%s has no leader", group))
	})
	return leader, err
}

// Close kills every node, and removes a temporary directory.
func (c *Cluster) Close() error {
	Kill(c.Nodes...)
	return errors.Join(c.Ports.Close(), os.RemoveAll(c.tempDir))
}
