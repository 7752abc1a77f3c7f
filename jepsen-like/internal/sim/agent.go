package sim

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/postgres"
)

// taskTimeout is that of a real agent.
const taskTimeout = 1500 * time.Millisecond

var (
	errDatabaseDown    = errors.New("the database is down")
	errNotAcknowledged = errors.New("the standby has not acknowledged a write")
)

// Serve implements route.Server, as a node's agent does.
func (d *databases) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	task, report := call.GetResourceTask(), &wire.ResourceTask_Report{}
	var s *instance
	var written int
	d.cluster.locked(func() {
		if s = d.reach(task); s != nil {
			written = d.run(s, task, report)
		}
	})
	if s == nil {
		return nil, errDatabaseDown
	}
	if written == 0 {
		return &wire.Result{Report: report}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	switch acknowledged := d.acknowledged(ctx, s, written); {
	case acknowledged && task.GetHeartbeat():
		report.Heartbeat = uint64(written)
	case task.GetHeartbeat():
		d.cluster.locked(func() { d.cluster.counts[FailedHeartbeat]++ })
		report.Refusal = errNotAcknowledged.Error()
	case !acknowledged:
		return nil, errNotAcknowledged
	}
	return &wire.Result{Report: report}, nil
}

// reach is a node's pool, which keeps an old connection only if that is to the logged server.
func (d *databases) reach(task *wire.ResourceTask) *instance {
	p := d.pairs[task.GetIdentity()]
	if p == nil || !d.up() {
		return nil
	}
	s := d.connect(p, d.cluster.dice.roll("pool", nil))
	if logged := task.GetPrimary().GetServer(); s == p.primary || logged != "" && logged != s.name {
		return p.primary
	}
	d.cluster.counts[NodeOnDeposed]++
	return s
}

// run returns the number of the record that the answer has to wait for, or 0.
func (d *databases) run(s *instance, task *wire.ResourceTask, report *wire.ResourceTask_Report) (written int) {
	switch primary, finish := task.GetPrimary(), task.GetFinish(); {
	case task.GetList():
		d.list(s, task, report)
	case primary != nil && primary.GetServer() != s.name:
		report.Refusal = "it has another server than the log knows so far"
		return 0
	case finish != nil:
		if written = d.finish(s, fsm.BranchIDOf(finish.GetBranch()), finish.GetCommit()); written > 0 && finish.GetCommit() {
			d.cluster.counts[NodeCommitsBranch]++
		}
	}
	for _, audit := range task.GetAudit().GetAudits() {
		if kind, wrong := postgres.Judge(audit, string(s.statusOf(audit.GetXid()))); wrong {
			found := proto.CloneOf(audit)
			found.Kind, report.Heuristics = kind, append(report.Heuristics, found)
		}
	}
	if task.GetHeartbeat() {
		written = d.write(s, fsm.BranchID{}, absent)
	}
	return written
}

func (d *databases) list(s *instance, task *wire.ResourceTask, report *wire.ResourceTask_Report) {
	var ids []*wire.BranchId
	for i, record := range s.wal {
		if record.status == prepared && s.branches[record.id] == prepared {
			ids = append(ids, record.id.Wire())
			report.Prepared = append(report.Prepared, &wire.PreparedBranch{Id: record.id.Wire(), Xid: uint64(i + 1)})
		}
	}
	primary := task.GetPrimary()
	if primary == nil {
		return
	}
	report.Server, report.Position = s.name, coordinator.UpperBound+strconv.Itoa(len(s.wal)-1)
	if s.name == primary.GetServer() {
		return
	}
	previous := d.pairs[task.GetIdentity()].servers[primary.GetServer()]
	report.Failover = &wire.Failover{Resource: resource, Identity: task.GetIdentity(), Epoch: primary.GetEpoch(),
		Server: s.name, Restart: previous == s, Prepared: ids, Position: report.GetPosition()}
	if previous != nil && previous != s && !d.blind {
		report.Failover.Fork = uint64(s.forks[len(previous.forks)])
	}
}
