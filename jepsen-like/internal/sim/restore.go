package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/resize"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// restored is a new cluster from a backup, on one node that never fails.
type restored struct {
	router *route.Router
	store  *kv.Store
	local  route.Local
	nodes  map[string]route.Node
	chores []func(context.Context)

	mu sync.Mutex
	// audit has followed the old cluster's logs up to the cut, and goes on with the new one's.
	audit   *audit
	problem error
}

// soloLog is one of its groups. It implements replica.Log.
type soloLog struct {
	*restored
	group   string
	machine replica.Machine
	terms   replica.Leadership
}

func (s *soloLog) Propose(_ context.Context, command *wire.Command) (*wire.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	want, broken := s.audit.apply(s.group, command)
	results, err := s.machine.Apply([]*wire.Command{command})
	if s.problem = cmp.Or(s.problem, broken, err); err != nil {
		return nil, err
	}
	if !proto.Equal(results[0], want) {
		s.problem = cmp.Or(s.problem, fmt.Errorf("{%v} gives {%v} in %s, and {%v} after the logs themselves", command, results[0], s.group, want))
	}
	if latest, _ := s.audit.coordinator.Roster(); s.group == route.Coordinator && (command.GetBootstrap() != nil || command.GetMemberChange() != nil) {
		s.router.Reroute(latest, s.nodes)
	}
	return results[0], nil
}

func (s *soloLog) Record(ctx context.Context, commands []*wire.Command, _ bool) error {
	for _, command := range commands {
		if _, err := s.Propose(ctx, command); err != nil {
			return err
		}
	}
	return nil
}

func (*soloLog) Hurry()                            {}
func (*soloLog) ReadBarrier(context.Context) error { return nil }
func (*soloLog) Leading() bool                     { return true }
func (s *soloLog) Leadership() *replica.Leadership { return &s.terms }

func restore(old *wire.ClusterConfig, snapshots map[string][]byte, a *audit) (*restored, error) {
	config, only := proto.CloneOf(old), []string{"restored"}
	plan := config.GetPlan()
	config.Cluster, config.Directories, plan.Features, plan.Nodes, plan.ShardNodes = "restored", only, fsm.Features, only, only
	for _, placement := range append(plan.GetShards(), plan.GetCoordinator()) {
		placement.Nodes = only
	}
	r := &restored{audit: a, local: route.Local{}}
	r.nodes = map[string]route.Node{only[0]: r.local}
	r.router = route.New(plan, r.nodes, route.NewClock(func() uint64 { return 0 }))
	r.store, r.chores = kv.NewStore(config, r.router), append(r.chores, r.router.KeepTime)
	for _, name := range slices.Sorted(maps.Keys(snapshots)) {
		log := r.open(name)
		if err := replica.ReadSnapshot(bytes.NewReader(snapshots[name]), log.machine); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if _, err := log.Propose(context.Background(), bootstrap(name, config)); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		log.terms.Set(true)
	}
	return r, nil
}

func (r *restored) open(name string) *soloLog {
	log := &soloLog{restored: r, group: name}
	var server route.Server
	if number, decides := layout.DeciderNumber(name); decides {
		state := replica.NewState(upgrade.NewCoordinator())
		leader, moves := txnmgr.NewLeader(log, state, discard), resize.Group[coordinator.Machine]{Name: name, Log: log, State: state, Router: r.router, Logger: discard}
		log.machine, server = state, route.Mux{Default: leader, Handlers: []route.Handler{moves, membership.Server{Log: log, State: state}}}
		r.chores = append(r.chores, moves.Run, func(ctx context.Context) {
			leader.Run(ctx, txnmgr.Recovery{Group: number, Router: r.router, Shards: r.store, Resources: database.NewCatalog(r.router, nil), Window: txnmgr.DefaultFailoverWindow})
		})
	} else {
		state := replica.NewState(shard.New())
		commits, moves := kv.NewLeader(log, state), resize.Group[*shard.State]{Name: name, Log: log, State: state, Router: r.router, Logger: discard}
		log.machine, server = state, kv.Guarded{Server: route.Mux{Default: commits, Handlers: []route.Handler{moves}}, State: state}
		if r.audit.layout().GetMove() != nil { // which waits until the shard serves snapshots, and has parked its runs
			clock := r.router.Clock()
			r.chores = append(r.chores, moves.Run, func(ctx context.Context) { commits.Run(ctx, r.store) }, func(ctx context.Context) {
				(&runs.Leader{Log: log, State: state, Commits: commits, Clock: clock, Now: clock.Seen, Fresh: clock.Fresh, Settings: func() *wire.Settings { return nil },
					Store: r.store, Manager: txnmgr.New(ctx, r.router, r.store, nil), Logger: discard}).Run(ctx)
			})
		}
	}
	r.local[name] = route.Replica{Server: server, Leader: func() string { return "" }}
	return log
}

// settle runs the leaders' chores until nothing is in doubt and nothing moves.
func (r *restored) settle() error {
	ctx, cancel := context.WithTimeout(context.Background(), resizeLimit)
	var chores sync.WaitGroup
	for _, chore := range r.chores {
		chores.Go(func() { chore(ctx) })
	}
	settled := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.problem != nil || len(r.audit.prepared)+len(r.audit.staged) == 0 && r.audit.layout().GetMove() == nil
	}
	for !settled() && ctx.Err() == nil {
		pace.Pause(ctx, 50*time.Millisecond)
	}
	cancel()
	if chores.Wait(); !settled() {
		return fmt.Errorf("%d branches stay prepared and %d attempts staged, and the move under way is {%v}", len(r.audit.prepared), len(r.audit.staged), r.audit.layout().GetMove())
	}
	return r.problem
}

// checkRestore requires each transaction to be whole on the shards after a restore: there if it had committed by the cut, and else absent.
func (c *cluster) checkRestore(config *wire.ClusterConfig, snapshots map[string][]byte, cut []*entry) error {
	a := newAudit(c.clusterConfig, Counts{})
	for _, e := range cut {
		_, _ = a.apply(e.group, e.command) // the run has judged it, and knew the branches in databases and services too
	}
	if ids := a.stagedIDs(); len(ids) > 0 {
		return fmt.Errorf("it has the staged attempt %v, which a restore may commit though its driver aborts it", ids[0])
	}
	var doomed []fsm.ID
	for b := range a.prepared {
		if a.commits[b.id.Attempt] == 0 {
			doomed = append(doomed, b.id.Attempt)
		}
	}
	if a.layout().GetMove() != nil {
		c.counts[MoveAtCut]++
	}
	c.counts[RecoveredAfterRestore] += len(a.prepared)
	r, err := restore(config, snapshots, a)
	if err == nil {
		err = r.settle()
	}
	if err == nil && slices.ContainsFunc(doomed, func(id fsm.ID) bool { return a.commits[id] != 0 }) {
		err = errors.New("an attempt commits that had not by the cut")
	}
	if err = cmp.Or(err, a.checkData()); err != nil {
		return fmt.Errorf("after a restore: %w", err)
	}
	return nil
}
