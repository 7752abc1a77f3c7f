// Package database makes SQL databases participants. Applications run and
// prepare their own branches; a node connects only to list and finish them.
//
// The coordinator's leader need not reach a database itself: its tasks go to
// any node that does. Every task carries the identity that the log has bound
// to the resource's name, and runs only on a connection that has it, to a server
// that takes writes. All but a listing run only on the server that the log knows.
package database

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Dialect is what differs between kinds of database. It is safe for concurrent use.
type Dialect interface {
	// Enroll checks that the database keeps prepared branches, and gives it an identity if it has none.
	Enroll(context.Context, *sql.Conn) error
	// List returns the prepared branches that look like Decree's.
	List(context.Context, *sql.Conn) ([]Prepared, error)
	// Finish ends a branch, if it is prepared.
	Finish(ctx context.Context, conn *sql.Conn, id xa.ID, commit bool) error
	// Roles are those whose branches this connection can finish, its own first. None means all.
	Roles(context.Context, *sql.Conn) ([]string, error)
	// Diagnose checks the settings and privileges. It writes only to a primary, and may leave the connection broken.
	Diagnose(ctx context.Context, conn *sql.Conn, primary bool) []*api.Finding

	// Heartbeat commits a write of Decree's own, and waits for the disk and for the replicas
	// that the database's settings ask for. Those then have all that came before it.
	// Its number is above 0, and above every earlier one's.
	Heartbeat(context.Context, *sql.Conn) (uint64, error)
	// Progress returns where this server stands, and a position for the branches that have just been listed.
	Progress(context.Context, *sql.Conn) (_ *wire.Landmark, position string, _ error)
	// Follow tells how this server relates to the one before, or why it cannot take that one's place.
	Follow(ctx context.Context, conn *sql.Conn, server, previous string) (Succession, error)
	// Audit tells what is wrong with branches that are no longer prepared. It leaves the sound ones out.
	Audit(context.Context, *sql.Conn, []*wire.Audit) (map[*wire.Audit]api.Heuristic_Kind, error)
}

// Succession is how one server has followed another. See wire.Failover.
type Succession struct {
	Restart bool
	Fork    uint64
	// Recovered is, for a restart after a crash, a number that no heartbeat was above when the server came up.
	Recovered uint64
	// LastCommit is the time, as in a wire.Landmark, of the last commit that the server replayed. It is 0 if that is not known.
	LastCommit int64
}

// Prepared is a branch as its database lists it.
type Prepared struct {
	ID xa.ID
	// For is how long it has been prepared, at least.
	For time.Duration
	XID uint64
	// ForeignRole is the role that prepared it, if this connection's cannot finish it.
	ForeignRole string
}

// ErrBranchBusy means that a branch is prepared, but not this connection's to finish just now.
var ErrBranchBusy = errors.New("another connection holds the branch")

// Finding is the result of one check. Its fix is shown only if it failed.
func Finding(check string, ok bool, detail, fix string) *api.Finding {
	if ok {
		fix = ""
	}
	return &api.Finding{Check: check, Ok: ok, Detail: detail, Mend: fix}
}

// BranchID is a branch's name in its database.
func BranchID(cluster, resource string, branch fsm.BranchID) xa.ID {
	nonce := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, branch.Attempt.High), branch.Attempt.Low)
	return xa.ID{Cluster: cluster, Resource: resource, Number: branch.Number,
		Attempt: xa.Attempt(int64(branch.Attempt.Expires), nonce, branch.Attempt.Coordinator)}
}

func branchOf(id xa.ID) fsm.BranchID {
	order, a := binary.BigEndian, id.Attempt[:]
	return fsm.BranchID{Number: id.Number, Attempt: fsm.ID{Expires: time.Duration(order.Uint64(a)),
		High: order.Uint64(a[8:]), Low: order.Uint32(a[16:]), Coordinator: order.Uint32(a[20:])}}
}

// Resource is a bound resource, as any node reaches it. It implements rm.Database.
type Resource struct {
	Binding *wire.Binding
	// Primary is nil at level 1.
	Primary *wire.Primary
	Router  *route.Router
}

// Name implements rm.Participant.
func (r Resource) Name() string { return r.Binding.GetResource() }

func (r Resource) call(task *wire.ResourceTask) *wire.Call {
	task.Identity, task.Primary = r.Binding.GetIdentity(), r.Primary
	return &wire.Call{Group: r.Name(), Kind: &wire.Call_ResourceTask{ResourceTask: task}}
}

// send returns the report even with an error, if that is the database's refusal.
func (r Resource) send(ctx context.Context, task *wire.ResourceTask) (*wire.ResourceTask_Report, error) {
	result, err := r.Router.Call(ctx, r.call(task))
	if result.GetReport().GetUnacknowledged() {
		err = fmt.Errorf("%s: %w", r.Name(), ErrUnacknowledged)
	} else if refusal := result.GetReport().GetRefusal(); refusal != "" {
		err = errors.New(refusal)
	}
	return result.GetReport(), err
}

// Prepared implements rm.Participant.
func (r Resource) Prepared(ctx context.Context) ([]rm.Branch, error) {
	listing, err := r.List(ctx)
	return listing.Branches, err
}

// List implements rm.Database.
func (r Resource) List(ctx context.Context) (rm.Listing, error) { return r.list(ctx, false) }

// ListReplicated is List, as the ground for a vote. A branch shows before its prepare has reached a standby.
// The error may wrap ErrUnacknowledged.
func (r Resource) ListReplicated(ctx context.Context) (rm.Listing, error) {
	return r.list(ctx, r.Primary != nil)
}

func (r Resource) list(ctx context.Context, heartbeat bool) (rm.Listing, error) {
	report, err := r.send(ctx, &wire.ResourceTask{Heartbeat: heartbeat, Kind: &wire.ResourceTask_List{List: true}})
	if err != nil {
		return rm.Listing{}, err
	}
	return rm.Listing{Branches: rm.BranchesOf(report.GetPrepared()),
		Server: report.GetServer(), Position: report.GetPosition(), Failover: report.GetFailover()}, nil
}

// Finish implements rm.Participant.
func (r Resource) Finish(ctx context.Context, branch fsm.BranchID, outcome rm.Outcome) error {
	_, err := r.send(ctx, &wire.ResourceTask{Kind: &wire.ResourceTask_Finish{Finish: &wire.Finish{Branch: branch.Wire(), Commit: outcome.Commit}}})
	return err
}

// Audit implements rm.Database.
func (r Resource) Audit(ctx context.Context, audits []*wire.Audit) (heuristics []*wire.Audit, heartbeat uint64, _ error) {
	report, err := r.send(ctx, &wire.ResourceTask{Heartbeat: r.Primary != nil, Kind: &wire.ResourceTask_Audit{Audit: &wire.ResourceTask_Audits{Audits: audits}}})
	return report.GetHeuristics(), report.GetHeartbeat(), err
}

// Describe tells an application how to recognize the database.
func (r Resource) Describe(ctx context.Context) (*api.Resource, error) {
	report, err := r.send(ctx, &wire.ResourceTask{Kind: &wire.ResourceTask_Role{Role: true}})
	return &api.Resource{Name: r.Name(), Database: r.Binding.GetDatabase(), Identity: r.Binding.GetIdentity(),
		IdentityQuery: xa.IdentityQuery(r.Binding.GetDatabase()), Role: report.GetRole(), Roles: report.GetRoles()}, err
}

// Diagnose has one node check the database.
func (r Resource) Diagnose(ctx context.Context, node string) []*api.Finding {
	result, err := r.Router.CallNode(ctx, node, r.call(&wire.ResourceTask{Kind: &wire.ResourceTask_Diagnose{Diagnose: true}}))
	findings := result.GetReport().GetFindings()
	if redirect, ok := errors.AsType[*route.Redirect](err); ok && redirect.Reason == route.NotHosted {
		findings = append(findings, Finding("configured", false, "this node cannot finish its branches if the others are down",
			"decree resource add "+r.Name()+"=URL"))
	} else if err != nil {
		findings = append(findings, Finding("node", false, err.Error(), "start the node"))
	}
	for _, finding := range findings {
		finding.Resource, finding.Node = r.Name(), node
	}
	return findings
}
