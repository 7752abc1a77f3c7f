package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

const exitAborted = 3

var (
	order    = []string{"txn", "--name", "order-17", "add alice -30 min 0", "add bob 30"}
	balances = cue{args: []string{"get", "alice", "bob"}, pieces: []string{"alice\t70\n", "bob\t30\n"}}
)

func showShards(ctx context.Context, s stage) error {
	return s.perform(ctx, "decree-node", nil, s.start, s.transfer, s.overdraft, s.replay, s.failover)
}

func (s *stage) start(ctx context.Context) error {
	heading("Three nodes")
	if err := s.Start(ctx); err != nil {
		return err
	}
	for _, node := range s.Nodes {
		fmt.Printf("%s is process %d, at %s\n", node.Name, node.PID(), node.Listen)
	}
	return s.play(ctx, cue{args: []string{"status"}})
}

func (s *stage) transfer(ctx context.Context) error {
	heading("A transfer between two shards commits")
	var shards []string
	for _, account := range []string{"alice", "bob"} {
		output, err := s.show(ctx, []string{"locate", account}, 0, "shard-")
		if err != nil {
			return err
		}
		shards = append(shards, strings.Fields(output)[0])
	}
	if shards[0] == shards[1] {
		return errors.New("alice and bob lie on one shard")
	}
	return s.play(ctx, cue{args: []string{"put", "alice", "100"}},
		cue{args: order, pieces: append(shards, "committed order-17")}, balances)
}

func (s *stage) overdraft(ctx context.Context) error {
	heading("An overdraft aborts, and changes nothing")
	return s.play(ctx, cue{[]string{"txn", "add alice -500 min 0", "add bob 500"}, exitAborted, []string{"below the minimum 0"}}, balances)
}

func (s *stage) replay(ctx context.Context) error {
	heading("The same name again is replayed, not applied twice")
	return s.play(ctx, cue{args: order, pieces: []string{"committed order-17 (replayed)"}}, balances)
}
