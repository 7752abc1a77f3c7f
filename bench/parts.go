package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

var parts = map[string]func(*lab, context.Context) error{
	"peers": (*lab).peers, "curve": (*lab).curve, "failover": (*lab).failover, "size": (*lab).size, "soak": (*lab).soakTest,
	"quick": (*lab).quick, "outbox": (*lab).outbox, "transfers": (*lab).transfersAlone,
	"names": (*lab).names, "data": (*lab).data, "scans": (*lab).scans, "sagas": (*lab).sagas, "workflows": (*lab).workflows, "quick-runs": (*lab).quickRuns, "sleepers": (*lab).sleepers,
	"delay": (*lab).delay, "quick-delay": (*lab).quickDelay, "idle": (*lab).idle, "sql": (*lab).sql,
	"nodes": (*lab).nodes, "resize": (*lab).resize,
	"java": (*lab).java, "java-transfers": (*lab).javaTransfers, "java-kill": (*lab).javaKill,
	"snapshots": (*lab).snapshots, "versions": (*lab).versions, "readers": (*lab).readers, "hot-key": (*lab).hotKey,
}

func partNames() []string { return slices.Sorted(maps.Keys(parts)) }

const (
	manyAccounts = 100_000
	hotAccounts  = 10
	// kills is how many the medians of fail-over are taken from.
	kills = 10
)

func (l *lab) transfers(clients, accounts int) arm {
	return l.steady(fmt.Sprintf("Decree, %d accounts", accounts), clients, l.openDecree(shape{accounts: accounts}, payments(2, 2)))
}

func (l *lab) etcdTransfers(clients, accounts int) arm {
	return l.steady(fmt.Sprintf("etcd, %d accounts", accounts), clients, l.openEtcd(accounts))
}

func (l *lab) transferRows() []row {
	busy, etcdBusy := l.transfers(256, manyAccounts), l.etcdTransfers(256, manyAccounts)
	return []row{
		{"100,000 accounts, 64 clients; etcd", rate, l.transfers(64, manyAccounts), l.etcdTransfers(64, manyAccounts), 2.3},
		{"The same, 256 clients", rate, busy, etcdBusy, 2.3},
		{"Their p99", p99, busy, etcdBusy, 1},
		{"10 hot accounts, 64 clients; etcd", rate, l.transfers(64, hotAccounts), l.etcdTransfers(64, hotAccounts), 20}}
}

// transfersAlone is the first rows of peers.
func (l *lab) transfersAlone(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "Peer", l.transferRows()...)
}

func (l *lab) peers(ctx context.Context) error {
	usual, round := shape{accounts: manyAccounts}, l.bareRaft(1)
	return l.compare(ctx, l.rounds, "Peer", slices.Concat(l.transferRows(), []row{
		{"`Transact`, 256 clients; etcd", rate, l.steady("Transact", 256, l.openDecree(usual, readThenWrite)), l.etcdTransfers(256, manyAccounts), 1},
		{"One client, across shards, p50; a bare Raft round", p50, l.transfers(1, manyAccounts), round, 2.3},
		{"One client, one shard, p50; the same", p50, l.steady("one shard", 1, l.openDecree(usual, payments(2, 1))), round, 1.3},
	}, l.sqlRows())...)
}

func (l *lab) sqlRows() []row {
	return []row{
		{"Two PostgreSQL servers, 32 clients; unlogged 2PC", rate, l.steady("Atomic", 32, l.openAtomic(withoutStandby)), l.steady("unlogged 2PC", 32, openUnlogged(withoutStandby)), 0.7},
		{"The same, each with a synchronous standby", rate,
			l.steady("Atomic, standbys", 32, l.openAtomic(withStandby)), l.steady("unlogged 2PC, standbys", 32, openUnlogged(withStandby)), 0}}
}

// sql is the last rows of peers.
func (l *lab) sql(ctx context.Context) error { return l.compare(ctx, l.rounds, "Peer", l.sqlRows()...) }

// quick is Decree alone, for tuning.
func (l *lab) quick(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "Peer", row{label: "256 clients", metric: rate, own: l.transfers(256, manyAccounts)},
		row{label: "One client, p50", metric: p50, own: l.transfers(1, manyAccounts)})
}

func (l *lab) sagas(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "Peer", row{"Two-step sagas, 64 clients; bare coalesced Raft", rate, l.steady("sagas", 64, l.openSagas), l.bareRaft(64), 1.0 / 6})
}

func (l *lab) failover(ctx context.Context) error {
	decree := func(ctx context.Context) (*subject, error) {
		d, err := l.startGathered(ctx, shape{accounts: 1000})
		if err != nil {
			return nil, err
		}
		return d.subject(payments(2, 2)(d)), nil
	}
	return l.compare(ctx, kills, "etcd",
		row{"Longest pause in commits", seconds, pauseAfterKill("Decree", decree), pauseAfterKill("etcd", l.openEtcd(1000)), 0.4},
		row{label: "Until the last lock is free, on shards", metric: seconds, own: l.locksAfterKill("shards", l.openStrandedShards), goal: 1},
		row{label: "The same on PostgreSQL", metric: seconds, own: l.locksAfterKill("PostgreSQL", l.openStrandedPostgres), goal: 1})
}

func (l *lab) size(ctx context.Context) error {
	const clients = 256
	sized := func(name string, s shape, w work) arm {
		s.accounts = max(s.accounts, manyAccounts)
		return l.steady(name, clients, l.openDecree(s, w))
	}
	// Under a name of its own it is measured again, in turn with the rest.
	base, wide := sized("3 nodes", shape{}, payments(2, 2)), shape{shards: 8}
	two := sized("2 of 8 shards", wide, payments(2, 2))
	return l.compare(ctx, l.rounds, "Before",
		row{"4 shards in a transaction, not 2 (of 8)", rate, sized("4 of 8 shards", wide, payments(4, 4)), two, 0.5},
		row{"8 shards, not 2", rate, sized("8 of 8 shards", wide, payments(8, 8)), two, 0.25},
		row{"5 nodes, not 3", rate, sized("5 nodes", shape{nodes: 5}, payments(2, 2)), base, 0.6},
		row{"A million keys, not 100,000", rate, sized("a million keys", shape{accounts: 10 * manyAccounts}, payments(2, 2)), base, 0},
		row{"20 operations, not 2", rate, sized("20 operations", shape{}, payments(20, 2)), base, 0.1},
		// Both are within what a node admits. The soak goes past that.
		row{"2,000 clients, not 200", rate, l.transfers(2000, manyAccounts), l.transfers(200, manyAccounts), 0})
}
