package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
)

const (
	// maxConnections is few, since the applications need the database's connections more.
	maxConnections = 8
	// taskTimeout leaves a sweep the time to try another node.
	taskTimeout = 1500 * time.Millisecond
)

// Agent is this node's access to one resource. It implements route.Server.
type Agent struct {
	*Pool
	cluster string
	clock   *route.Clock
	reserve *reserve
}

// NewAgent returns the agent for a database.
func NewAgent(cluster, name string, db dburl.Database, dialect Dialect, clock *route.Clock) *Agent {
	return &Agent{newPool(name, db, dialect, maxConnections), cluster, clock, newReserve(dialect, db.Another)}
}

// Binding is what this node would bind the resource's name to.
func (a *Agent) Binding(ctx context.Context) (*wire.Binding, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*taskTimeout)
	defer cancel()
	raw, err := a.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer raw.Close()
	if err := a.dialect.Enroll(ctx, raw); err != nil {
		return nil, err
	}
	conn, err := a.inspect(ctx, raw)
	if err == nil && conn.flaw != "" {
		err = conn.flaw
	}
	return &wire.Binding{Resource: a.name, Database: a.db.Kind, Identity: conn.identity, Url: a.db.Logged}, err
}

// Probe returns the identity of the database, unless the agent could not serve there. bound is empty for a name that is free.
func (a *Agent) Probe(ctx context.Context, bound string, primary *wire.Primary) (identity string, _ error) {
	if bound == "" {
		binding, err := a.Binding(ctx)
		return binding.GetIdentity(), err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*taskTimeout)
	defer cancel()
	conn, err := a.Conn(ctx, bound, primary)
	if err != nil {
		return "", err
	}
	return bound, conn.Close()
}

// Serve runs one task. An error sends the task to another node.
func (a *Agent) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	task, report := call.GetResourceTask(), &wire.ResourceTask_Report{}
	if task.GetDiagnose() {
		report.Findings = a.diagnose(ctx, task.GetIdentity(), task.GetPrimary())
		return &wire.Result{Report: report}, nil
	}
	ctx, conn, giveBack, err := a.borrow(ctx, task.GetIdentity(), task.GetPrimary())
	if err != nil {
		return nil, err
	}
	defer giveBack()
	if primary := task.GetPrimary(); primary != nil && conn.server != primary.GetServer() && !task.GetList() && !task.GetRole() {
		// Its first listing has to be logged before anything changes there.
		report.Refusal = fmt.Sprintf("%s has another server than the log knows so far", a.name)
		return &wire.Result{Report: report}, nil
	}
	if err := a.run(ctx, conn, task, report); err != nil {
		return nil, err
	}
	if task.GetHeartbeat() {
		if report.Heartbeat, err = conn.Heartbeat(ctx); err != nil {
			report.Refusal, report.Unacknowledged = fmt.Sprintf("%s: %v", a.name, err), errors.Is(err, ErrUnacknowledged)
		}
	}
	return &wire.Result{Report: report}, nil
}

func (a *Agent) run(ctx context.Context, conn *Conn, task *wire.ResourceTask, report *wire.ResourceTask_Report) (err error) {
	switch kind := task.GetKind().(type) {
	case *wire.ResourceTask_List:
		if report.Prepared, err = a.list(ctx, conn.Conn); err == nil && task.GetPrimary() != nil {
			err = a.locate(ctx, conn, task.GetPrimary(), report)
		}
	case *wire.ResourceTask_Finish:
		err = a.dialect.Finish(ctx, conn.Conn, BranchID(a.cluster, a.name, fsm.BranchIDOf(kind.Finish.GetBranch())), kind.Finish.GetCommit())
		// The database has answered, and would tell another node the same.
		if state, _ := xa.ErrorCodes(err); state != "" || errors.Is(err, ErrBranchBusy) {
			report.Refusal, err = strings.ToValidUTF8(err.Error(), "?"), nil
		}
	case *wire.ResourceTask_Audit:
		report.Heuristics, err = a.audit(ctx, conn.Conn, kind.Audit.GetAudits())
	case *wire.ResourceTask_Role:
		report.Refusal = a.reserve.objection(ctx, conn.Conn)
		var roles []string
		if roles, err = a.dialect.Roles(ctx, conn.Conn); len(roles) > 0 {
			report.Role, report.Roles = roles[0], roles[1:]
		}
	default:
		err = fmt.Errorf("a resource does not serve %T", kind)
	}
	return err
}

// locate adds to a listing which server it is of, and whether that is still the primary.
func (a *Agent) locate(ctx context.Context, conn *Conn, primary *wire.Primary, report *wire.ResourceTask_Report) error {
	now, position, err := a.dialect.Progress(ctx, conn.Conn)
	if report.Server = conn.server; len(position) <= xa.MaxPositionBytes {
		report.Position = position
	}
	behind := now.GetHeartbeat() < primary.GetHeartbeat()
	if err != nil || conn.server == primary.GetServer() && !behind {
		return err
	}
	var succession Succession
	if primary.GetServer() != "" {
		succession, err = a.dialect.Follow(ctx, conn.Conn, conn.server, primary.GetServer())
	}
	// An older copy of the files may have been written to since, and so have caught up in numbers.
	behind = behind || succession.Recovered != 0 && succession.Recovered < primary.GetHeartbeat()
	// A former primary that is promoted again may have a longer log than its successor, and none of that one's commits.
	if since := primary.GetSince(); succession.LastCommit != 0 && succession.LastCommit < since.GetUnixMicros() {
		succession.Fork = min(succession.Fork, since.GetHeartbeat())
		behind = behind || primary.GetHeartbeat() > since.GetHeartbeat()
	}
	report.Failover = &wire.Failover{Now: now, Resource: a.name, Identity: conn.identity, Epoch: primary.GetEpoch(), Server: conn.server,
		Restart: succession.Restart && !behind, Recovered: succession.Recovered, Fork: succession.Fork, Position: report.GetPosition()}
	for _, branch := range report.GetPrepared() {
		report.Failover.Prepared = append(report.Failover.Prepared, branch.GetId())
	}
	return err
}

// list leaves out what belongs to other clusters, and to other resources on the same server.
func (a *Agent) list(ctx context.Context, conn *sql.Conn) ([]*wire.PreparedBranch, error) {
	all, err := a.dialect.List(ctx, conn)
	var ours []*wire.PreparedBranch
	for _, each := range all {
		if each.ID.Cluster == a.cluster && each.ID.Resource == a.name {
			ours = append(ours, &wire.PreparedBranch{Id: branchOf(each.ID).Wire(), Age: int64(a.clock.Estimate() - each.For),
				Xid: each.XID, ForeignRole: each.ForeignRole})
		}
	}
	return ours, err
}

func (a *Agent) audit(ctx context.Context, conn *sql.Conn, audits []*wire.Audit) (heuristics []*wire.Audit, _ error) {
	wrong, err := a.dialect.Audit(ctx, conn, audits)
	for _, audit := range audits {
		if kind, found := wrong[audit]; found {
			heuristics = append(heuristics, &wire.Audit{Resource: audit.GetResource(), Branch: audit.GetBranch(),
				Xid: audit.GetXid(), Commit: audit.GetCommit(), Name: audit.GetName(), Kind: kind})
		}
	}
	return heuristics, err
}
