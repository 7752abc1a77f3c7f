package scenario

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// stage is a coordinator on 2F+1 nodes of its own, and two shards on a node each.
type stage struct {
	*testbed.Bed
	f            int
	coordinators []*localcluster.Node
	shards       []shard
	commits      int
}

// shard is a key on one shard, and a client of that shard's node alone.
type shard struct {
	node, key string
	client    *client.Client
}

const shardNodes = 2

func newStage(ctx context.Context, binary, dir string, f int) (*stage, error) {
	size := 2*f + 1
	var names []string
	for i := range size + shardNodes {
		names = append(names, fmt.Sprint("n", i+1))
	}
	bed, err := testbed.Start(ctx, localcluster.Options{Binary: binary, Dir: dir, Nodes: len(names), Args: []string{
		"--coordinator-nodes", strings.Join(names[:size], ","), "--shard-nodes", strings.Join(names[size:], ","),
		"--shards", fmt.Sprint(shardNodes), "--replicas", "1"}}, testbed.With{Proxies: true})
	if err != nil {
		return nil, err
	}
	s := &stage{Bed: bed, f: f, coordinators: bed.Nodes[:size]}
	for _, node := range bed.Nodes[size:] {
		if err := s.addShard(ctx, node); err != nil {
			return nil, errors.Join(err, bed.Close())
		}
	}
	return s, nil
}

func (s *stage) addShard(ctx context.Context, node *localcluster.Node) error {
	const tries = 100
	c, err := s.Connect(node.Listen)
	if err != nil {
		return err
	}
	for i := range tries {
		location, err := c.Locate(ctx, fmt.Sprint("key-", i))
		if err != nil {
			return err
		}
		if location.GetNodes()[0] == node.Name {
			s.shards = append(s.shards, shard{node.Name, location.GetKey(), c})
			return nil
		}
	}
	return fmt.Errorf("%s holds none of %d keys", node.Name, tries)
}

// commit is a write to both shards, which the coordinator's leader drives, and has stopped.
type commit struct {
	moment
	value   string
	leader  *localcluster.Node
	trap    localcluster.Trap
	abandon func()
}

func (s *stage) stopCommit(ctx context.Context, at moment) (*commit, error) {
	s.commits++
	c := &commit{moment: at, value: fmt.Sprint("write ", s.commits)}
	var err error
	if c.leader, err = s.Leader(ctx, s.Observer, "coordinator"); err != nil {
		return nil, err
	}
	sender, err := s.Connect(c.leader.Listen)
	if err != nil {
		return nil, err
	}
	if c.trap, err = c.leader.Hold(ctx, at.step); err != nil {
		return nil, err
	}
	sending, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	var answer error
	go func() {
		defer close(ended)
		_, answer = sender.Do(sending, client.Put(s.shards[0].key, c.value), client.Put(s.shards[1].key, c.value))
	}()
	c.abandon = func() { cancel(); <-ended; c.trap.Release() }
	select {
	case <-c.trap.Reached:
		// Briefly, or recovery would step in before the failure does.
		err = c.staysLocked(ctx, glance, s.shards...)
	case <-ended:
		err = errors.Join(fmt.Errorf("the commit ended before the step %s", at.step), answer)
	}
	if err != nil {
		c.abandon()
		return nil, err
	}
	return c, nil
}

// glance is many times what a read of a free key takes.
const glance = 50 * time.Millisecond

// awaitFree waits until the keys can be read, and checks that they show the right outcome.
func (c *commit) awaitFree(ctx context.Context, since time.Time, shards ...shard) (time.Duration, error) {
	ctx, cancel := context.WithDeadline(ctx, since.Add(promptly))
	defer cancel()
	for _, each := range shards {
		var read client.Read
		err := localcluster.Until(ctx, func() (err error) {
			read, err = each.client.Get(ctx, each.key)
			return err
		})
		if err != nil {
			return 0, fmt.Errorf("%s is still locked after %v: %w", each.key, promptly, err)
		}
		if (read.Value == c.value) != c.commits {
			return 0, fmt.Errorf("%s holds %q, but %q should have %s", each.key, read.Value, c.value, c.outcome())
		}
	}
	return time.Since(since), nil
}

// staysLocked checks that no read of the keys gets through for a while.
func (c *commit) staysLocked(ctx context.Context, length time.Duration, shards ...shard) error {
	watching, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var reads errgroup.Group
	for _, each := range shards {
		reads.Go(func() error {
			get := func() error { _, err := each.client.Get(watching, each.key); return err }
			if localcluster.Until(watching, get) == nil {
				return fmt.Errorf("%s was freed without an outcome of %q from the coordinator", each.key, c.value)
			}
			return ctx.Err()
		})
	}
	return reads.Wait()
}
