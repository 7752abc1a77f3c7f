package kv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/rmtest"
	"github.com/decree/decree/test/rig/clustertest"
)

// lonelyShard is a shard on a real log, with no coordinator to finish its branches.
type lonelyShard struct {
	*Store
	dir    string
	config replica.Config
	disk   *replica.Disk
	group  *replica.Group
	local  route.Local
}

var self = replica.Member{Node: "n1", Directory: "d1"}

func newLonelyShard(t *testing.T) *lonelyShard {
	t.Helper()
	plan := &wire.Plan{Quota: 1 << 20, Shards: []*wire.Placement{{Group: "shard-0", Nodes: []string{"n1"}}}}
	s := &lonelyShard{dir: t.TempDir(), local: route.Local{}, config: replica.Config{Group: "shard-0",
		ElectionTimeout: 100 * time.Millisecond, SnapshotEntries: 4,
		Logger: slog.New(slog.DiscardHandler), Fail: func(err error) { t.Error(err) }}}
	s.Store = NewStore(&wire.ClusterConfig{Plan: plan}, route.New(plan, map[string]route.Node{"n1": s.local}, route.NewClock(rand.Uint64)))
	clustertest.Must(t, replica.CreateDisk(replica.DiskConfig{Dir: s.dir}, map[string][]replica.Member{"shard-0": {self}}, &wire.ClusterConfig{Plan: plan}, nil))
	clustertest.Must(t, s.open())
	t.Cleanup(func() { clustertest.Must(t, s.close()) })
	return s
}

func (s *lonelyShard) close() error { return errors.Join(s.group.Close(), s.disk.Close()) }

func (s *lonelyShard) open() (err error) {
	if s.disk, err = replica.OpenDisk(replica.DiskConfig{Dir: s.dir, Groups: map[string]uint64{"shard-0": 0}, Fail: s.config.Fail}); err != nil {
		return err
	}
	state := replica.NewState(shard.New())
	s.config.Machine, s.config.Network = state, replica.NewNetwork("cluster", self, nil, s.disk)
	if s.group, err = replica.Open(s.config); err == nil {
		s.local["shard-0"] = route.Replica{Server: NewLeader(s.group, state), Leader: s.group.Leader}
	}
	return err
}

// look reads a counter, and does not wait for a lock.
func (s *lonelyShard) look(ctx context.Context, counter int) (*wire.Evaluation, error) {
	result, err := s.router.Call(ctx, &wire.Call{Group: "shard-0",
		Kind: &wire.Call_Read{Read: &wire.Read{Ops: []*wire.Op{{Kind: wire.Op_GET, Key: strconv.Itoa(counter)}}}}})
	return result.GetEvaluation(), err
}

func TestConformance(t *testing.T) {
	s := newLonelyShard(t)
	rmtest.Run(t, rmtest.Subject{
		Participant: s.Shard("shard-0"),
		Prepare: func(ctx context.Context, branch fsm.BranchID, counter int) error {
			plan, err := s.Plan([]*api.Operation{{Kind: &api.Operation_Add{Add: &api.Add{Key: strconv.Itoa(counter), Delta: 1}}}}, 0)
			if err != nil {
				return err
			}
			if refusal := plan.Parts()[0].Prepare(ctx, rm.PrepareOptions{Branch: branch}).Refusal; refusal != nil {
				return errors.New(refusal.GetReason())
			}
			return nil
		},
		Read: func(ctx context.Context, counter int) (int, error) {
			found, err := s.look(ctx, counter)
			if len(found.GetFound()) == 0 {
				return 0, errors.Join(err, fmt.Errorf("the read gave %v", found))
			}
			return strconv.Atoi("0" + string(found.GetFound()[0].GetItems()[0].GetValue()))
		},
		Held: func(ctx context.Context, counter int) (bool, error) {
			found, err := s.look(ctx, counter)
			return found.GetBlocked() != nil, err
		},
		Crash: func(context.Context) error { return errors.Join(s.close(), s.open()) },
	})
}
