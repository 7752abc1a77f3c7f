package sim

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/postgres"
)

// errandTimeout is that of a real agent.
const errandTimeout = 1500 * time.Millisecond

var (
	errDatabaseDown    = errors.New("the database is down")
	errNotAcknowledged = errors.New("the standby has not acknowledged a write")
)

// Serve implements route.Server, as a node's agent does.
func (d *databases) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	errand, report := call.GetErrand(), &wire.Errand_Report{}
	var s *instance
	var written int
	d.cluster.locked(func() {
		if s = d.reach(errand); s != nil {
			written = d.run(s, errand, report)
		}
	})
	if s == nil {
		return nil, errDatabaseDown
	}
	if written == 0 {
		return &wire.Result{Report: report}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	switch acknowledged := d.acknowledged(ctx, s, written); {
	case acknowledged && errand.GetHeartbeat():
		report.Heartbeat = uint64(written)
	case errand.GetHeartbeat():
		d.cluster.locked(func() { d.cluster.counts[FailedHeartbeat]++ })
		report.Refusal = errNotAcknowledged.Error()
	case !acknowledged:
		return nil, errNotAcknowledged
	}
	return &wire.Result{Report: report}, nil
}

// reach is a node's pool, which keeps an old connection only if that is to the logged server.
func (d *databases) reach(errand *wire.Errand) *instance {
	p := d.pairs[errand.GetIdentity()]
	if p == nil || !d.up() {
		return nil
	}
	s := d.connect(p, d.cluster.dice.roll("pool", nil))
	if logged := errand.GetPrimary().GetServer(); s == p.primary || logged != "" && logged != s.name {
		return p.primary
	}
	d.cluster.counts[NodeOnDeposed]++
	return s
}

// run returns the number of the record that the answer has to wait for, or 0.
func (d *databases) run(s *instance, errand *wire.Errand, report *wire.Errand_Report) (written int) {
	switch primary, finish := errand.GetPrimary(), errand.GetFinish(); {
	case errand.GetList():
		d.list(s, errand, report)
	case primary != nil && primary.GetServer() != s.name:
		report.Refusal = "it has another server than the log knows so far"
		return 0
	case finish != nil:
		if written = d.finish(s, fsm.BranchIDOf(finish.GetBranch()), finish.GetCommit()); written > 0 && finish.GetCommit() {
			d.cluster.counts[NodeCommitsBranch]++
		}
	}
	for _, audit := range errand.GetAudit().GetAudits() {
		if kind, wrong := postgres.Judge(audit, string(s.statusOf(audit.GetXid()))); wrong {
			found := proto.CloneOf(audit)
			found.Kind, report.Heuristics = kind, append(report.Heuristics, found)
		}
	}
	if errand.GetHeartbeat() {
		written = d.write(s, fsm.BranchID{}, absent)
	}
	return written
}

func (d *databases) list(s *instance, errand *wire.Errand, report *wire.Errand_Report) {
	var ids []*wire.BranchId
	for i, record := range s.wal {
		if record.status == prepared && s.branches[record.id] == prepared {
			ids = append(ids, record.id.Wire())
			report.Prepared = append(report.Prepared, &wire.PreparedBranch{Id: record.id.Wire(), Xid: uint64(i + 1)})
		}
	}
	primary := errand.GetPrimary()
	if primary == nil {
		return
	}
	report.Server, report.Position = s.name, strconv.Itoa(len(s.wal)-1)
	if s.name == primary.GetServer() {
		return
	}
	previous := d.pairs[errand.GetIdentity()].servers[primary.GetServer()]
	report.Failover = &wire.Failover{Resource: resource, Identity: errand.GetIdentity(), Epoch: primary.GetEpoch(),
		Server: s.name, Restart: previous == s, Prepared: ids, Position: report.GetPosition()}
	if previous != nil && previous != s && !d.blind {
		report.Failover.Fork = uint64(s.forks[len(previous.forks)])
	}
}
