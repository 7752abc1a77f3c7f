package sim

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// soloLog is a group of one replica that never fails. It implements replica.Log.
type soloLog struct {
	machine replica.Machine
	terms   replica.Leadership
	mu      sync.Mutex
	log     []*entry
}

func (s *soloLog) Propose(_ context.Context, command *wire.Command) (*wire.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results, err := s.machine.Apply([]*wire.Command{command})
	if err != nil {
		return nil, err
	}
	s.log = append(s.log, &entry{command: command, want: results[0]})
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

// recoverFrom starts a new cluster of one node from a backup, and returns the groups' logs once recovery has had its time.
func recoverFrom(old *wire.ClusterConfig, snapshots map[string][]byte) (map[string]*soloLog, error) {
	config := proto.CloneOf(old)
	config.Cluster, config.Plan.Features = "restored", fsm.Features
	logs, local, nodes := map[string]*soloLog{}, route.Local{}, map[string]route.Node{}
	var leader *txnmgr.Leader
	for name, snapshot := range snapshots {
		log := &soloLog{}
		var server route.Server
		if name == route.Coordinator {
			state := replica.NewState(upgrade.NewCoordinator())
			leader = txnmgr.NewLeader(log, state, discard)
			log.machine, server = state, leader
		} else {
			state := replica.NewState(shard.New())
			log.machine, server = state, kv.NewLeader(log, state)
		}
		if err := replica.ReadSnapshot(bytes.NewReader(snapshot), log.machine); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if _, err := log.Propose(context.Background(), &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: config}}); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		log.terms.Set(true)
		logs[name], local[name] = log, route.Replica{Server: server, Leader: func() string { return "" }}
	}
	for _, name := range config.GetPlan().GetNodes() {
		nodes[name] = local
	}
	router := route.New(config.GetPlan(), nodes, route.NewClock(func() uint64 { return 0 }))
	ctx, cancel := context.WithTimeout(context.Background(), 1100*time.Millisecond) // past recovery's grace
	defer cancel()
	leader.Run(ctx, txnmgr.Recovery{Router: router, Shards: kv.NewStore(config, router), Resources: database.NewCatalog(router, nil), Window: txnmgr.DefaultFailoverWindow})
	return logs, nil
}

// checkRestore requires each transaction to be whole on the shards after a restore: there if it had committed by the cut, and else absent.
func (c *cluster) checkRestore(snapshots map[string][]byte, cut map[string][]*entry) error {
	logs, err := recoverFrom(c.clusterConfig, snapshots)
	if err != nil {
		return err
	}
	var commits uint64
	for _, e := range cut[route.Coordinator] {
		for _, attempt := range e.want.GetCoordinator().GetAttempts() {
			commits = max(commits, attempt.GetSequence())
		}
	}
	for _, g := range c.groups[1:] {
		prepared, applied := map[fsm.BranchID]bool{}, map[fsm.BranchID]bool{}
		for i, e := range slices.Concat(cut[g.name], logs[g.name].log) {
			if prepare := e.command.GetPrepare(); prepare != nil && passed(e.want) {
				prepared[fsm.BranchIDOf(prepare.GetBranch())] = true
			} else if id := fsm.BranchIDOf(e.command.GetFinish().GetBranch()); prepared[id] {
				delete(prepared, id)
				if applied[id] = e.command.GetFinish().GetCommit(); i >= len(cut[g.name]) {
					c.counts[RecoveredAfterRestore]++
				}
			}
		}
		if len(prepared) > 0 {
			return fmt.Errorf("%d branches stay prepared on %s after a restore", len(prepared), g.name)
		}
		for b := range c.audit.members {
			if _, finished := applied[b.id]; b.participant == g.name && !finished {
				applied[b.id] = false // so that one which the backup lacks is judged too
			}
		}
		for _, id := range slices.SortedFunc(maps.Keys(applied), fsm.BranchID.Compare) {
			b := branch{g.name, id}
			if committed := c.audit.members[b] && c.audit.commits[id.Attempt] <= commits; applied[id] != committed {
				return fmt.Errorf("after a restore, %v is applied: %t, and had committed: %t", b, applied[id], committed)
			}
		}
	}
	return nil
}
