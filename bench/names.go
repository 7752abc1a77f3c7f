package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
)

const namesClients = 256

// remembering is a cluster with names. It is stopped between its runs, so that its compactions take no other's cores.
type remembering struct {
	*decree
	first int // how many names it began with
	// The rest is from the end of its latest run.
	last                               int
	storeBytes, replicaBytes, allBytes int
}

// names measures named transfers, over long enough for several snapshots and compactions.
func (l *lab) names(ctx context.Context) (err error) {
	var clusters []*remembering
	var arms []arm
	for _, count := range []int{0, l.nameCount / 10, l.nameCount} {
		r, failure := l.startRemembering(ctx, count)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, r.Close()) }()
		clusters, arms = append(clusters, r), append(arms, l.namedTransfers(r))
	}
	most, named := clusters[2], arms[2]
	unnamed := steadyFor(l.long, "unnamed", namesClients, l.openDecree(shape{accounts: manyAccounts}, payments(2, 2)))
	etcd := steadyFor(l.long, "etcd, at length", namesClients, l.openEtcd(manyAccounts))
	// The smaller clusters run once, since a run adds to their names.
	if err := l.interleave(ctx, 1, append(arms, unnamed, etcd)...); err != nil {
		return err
	}
	if err := l.interleave(ctx, l.rounds, named, unnamed, etcd); err != nil {
		return err
	}
	l.table("Against",
		row{fmt.Sprintf("Named transfers, %d clients, %s names remembered; etcd", namesClients, number(most.first)), rate, named, etcd, 2},
		row{"The same; unnamed", rate, named, unnamed, 0.8},
		row{"Their p99; etcd's", p99, named, etcd, 0},
		row{"Unnamed, measured as long; etcd", rate, unnamed, etcd, 2.3},
		row{label: "Disk for a name on a replica, with the coordinator's log and snapshots", metric: byteCount, goal: 100,
			own: l.record("disk for a name", sample{Bytes: (most.replicaBytes + most.last - 1) / most.last})})

	fmt.Println("\n| Names before | Named transfers, first run | p99 | Names after all runs | Coordinator's store | With its log and snapshots | The node's disk |\n" +
		strings.Repeat("| --- ", 7) + "|")
	for i, r := range clusters {
		s := l.samples[arms[i].name][0]
		fmt.Printf("| %s | %.0f/s | %.0f ms | %s | %d MiB | %d MiB | %d MiB |\n",
			number(r.first), s.PerSecond(), ms(s.P99), number(r.last), r.storeBytes>>20, r.replicaBytes>>20, r.allBytes>>20)
	}
	return nil
}

func (l *lab) startRemembering(ctx context.Context, count int) (_ *remembering, err error) {
	s := shape{accounts: manyAccounts}
	if count > 0 {
		if s.backup, err = l.nameBackup(ctx, count); err != nil {
			return nil, err
		}
		defer func() { _ = os.Remove(s.backup) }() // or else it goes with its folder
	}
	defer progress("starting a cluster with %s names", number(count))()
	d, err := l.startDecree(ctx, s)
	if err != nil {
		return nil, err
	}
	r := &remembering{decree: d, first: count}
	if r.last, err = d.rememberedNames(ctx); err == nil && r.last != count {
		err = fmt.Errorf("the cluster remembers %d names, not %d", r.last, count)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.settle(ctx)
	d.bank.Named = true
	localcluster.Kill(d.Nodes...)
	return r, nil
}

func (l *lab) namedTransfers(r *remembering) arm {
	return arm{fmt.Sprintf("named, from %s names", number(r.first)), func(ctx context.Context) (sample, error) {
		defer localcluster.Kill(r.Nodes...)
		if err := r.resume(ctx); err != nil {
			return sample{}, err
		}
		r.settle(ctx)
		profiled := func() error { return nil }
		if l.profiles != "" && r.first == l.nameCount {
			profiled = r.profile(ctx, l.profiles, l.long)
		}
		s, err := r.subject(r.bank.Transfer).measure(ctx, namesClients, l.long)
		if err := errors.Join(err, profiled(), r.bank.Audit(ctx)); err != nil {
			return sample{}, err
		}
		before := r.last
		if r.last, err = r.rememberedNames(ctx); err == nil && r.last < before+int(s.Done) {
			err = fmt.Errorf("%d names and %d named transfers left only %d", before, s.Done, r.last)
		}
		r.storeBytes, r.replicaBytes, r.allBytes = r.disk(route.Coordinator+"/store"), r.disk(route.Coordinator), r.disk("")
		if err == nil && r.replicaBytes == 0 {
			err = errors.New("the coordinator's files are not where they were")
		}
		return s, err
	}}
}

func (r *remembering) resume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, recoveryTime)
	defer cancel()
	if err := r.Start(ctx); err != nil {
		return err
	}
	return localcluster.Until(ctx, func() error { return caughtUp(ctx, r.client) })
}

func (d *decree) rememberedNames(ctx context.Context) (int, error) {
	status, err := d.client.Status(ctx)
	for _, group := range status.GetGroups() {
		if group.GetName() == route.Coordinator && group.GetLeader() != "" {
			return int(group.GetNames()), nil
		}
	}
	return 0, errors.Join(err, errors.New("the coordinator does not say how many names it has"))
}
