// Package database makes SQL databases participants. Applications run and
// prepare their own branches; a node connects only to list and finish them.
//
// The coordinator's leader need not reach a database itself: its errands go to
// any node that does. Every errand carries the identity that the log has bound
// to the resource's name, and runs only on a connection that has it.
package database

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/xa"
)

// Dialect is what differs between kinds of database. It is safe for concurrent use.
type Dialect interface {
	// Enroll checks that the database keeps prepared branches, and gives it an identity if it has none.
	Enroll(context.Context, *sql.Conn) error
	// List returns the prepared branches that look like Decree's.
	List(context.Context, *sql.Conn) ([]Prepared, error)
	// Finish ends a branch, if it is prepared.
	Finish(ctx context.Context, conn *sql.Conn, id xa.ID, commit bool) error
	// Committed tells how transactions ended. It leaves out those of which it cannot tell.
	Committed(ctx context.Context, conn *sql.Conn, xids []uint64) (map[uint64]bool, error)
	// Role is the only one whose branches this connection can finish, or empty for all.
	Role(context.Context, *sql.Conn) (string, error)
	// Diagnose checks the settings and privileges.
	Diagnose(context.Context, *sql.Conn) []*api.Finding
}

// Prepared is a branch as its database lists it.
type Prepared struct {
	ID xa.ID
	// For is how long it has been prepared, at least.
	For time.Duration
	XID uint64
	// Stranger is the role that prepared it, if this connection's cannot finish it.
	Stranger string
}

// ErrHeld means that a branch is prepared, but not this connection's to finish just now.
var ErrHeld = errors.New("another connection holds the branch")

// Finding is the result of one check. mend is shown only if it failed.
func Finding(check string, ok bool, detail, mend string) *api.Finding {
	if ok {
		mend = ""
	}
	return &api.Finding{Check: check, Ok: ok, Detail: detail, Mend: mend}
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

// Resource is a bound resource, as any node reaches it. It implements rm.Participant and rm.Auditor.
type Resource struct {
	Binding *wire.Binding
	Router  *route.Router
}

// Name implements rm.Participant.
func (r Resource) Name() string { return r.Binding.GetResource() }

func (r Resource) call(errand *wire.Errand) *wire.Call {
	errand.Identity = r.Binding.GetIdentity()
	return &wire.Call{Group: r.Name(), Kind: &wire.Call_Errand{Errand: errand}}
}

func (r Resource) send(ctx context.Context, errand *wire.Errand) (*wire.Errand_Report, error) {
	result, err := r.Router.Call(ctx, r.call(errand))
	return result.GetReport(), err
}

// Prepared implements rm.Participant.
func (r Resource) Prepared(ctx context.Context) ([]rm.Branch, error) {
	report, err := r.send(ctx, &wire.Errand{Kind: &wire.Errand_List{List: true}})
	return rm.BranchesOf(report.GetPrepared()), err
}

// Finish implements rm.Participant.
func (r Resource) Finish(ctx context.Context, branch fsm.BranchID, commit bool) error {
	report, err := r.send(ctx, &wire.Errand{Kind: &wire.Errand_Finish{Finish: &wire.Finish{Branch: branch.Wire(), Commit: commit}}})
	if report.GetRefusal() != "" {
		return errors.New(report.GetRefusal())
	}
	return err
}

// Audit implements rm.Auditor.
func (r Resource) Audit(ctx context.Context, audits []*wire.Audit) ([]*wire.Audit, error) {
	report, err := r.send(ctx, &wire.Errand{Kind: &wire.Errand_Audit{Audit: &wire.Errand_Audits{Audits: audits}}})
	return report.GetHeuristics(), err
}

// Describe tells an application how to recognize the database.
func (r Resource) Describe(ctx context.Context) (*api.Resource, error) {
	report, err := r.send(ctx, &wire.Errand{Kind: &wire.Errand_Role{Role: true}})
	return &api.Resource{Name: r.Name(), Database: r.Binding.GetDatabase(), Identity: r.Binding.GetIdentity(),
		IdentityQuery: xa.IdentityQuery(r.Binding.GetDatabase()), Role: report.GetRole()}, err
}

// Diagnose has one node check the database.
func (r Resource) Diagnose(ctx context.Context, node string) []*api.Finding {
	result, err := r.Router.CallNode(ctx, node, r.call(&wire.Errand{Kind: &wire.Errand_Diagnose{Diagnose: true}}))
	findings := result.GetReport().GetFindings()
	if redirect, ok := errors.AsType[*route.Redirect](err); ok && redirect.Reason == route.NotHosted {
		findings = append(findings, Finding("configured", false, "this node cannot finish its branches if the others are down",
			"start it with --resource "+r.Name()+"=URL"))
	} else if err != nil {
		findings = append(findings, Finding("node", false, err.Error(), "start the node"))
	}
	for _, finding := range findings {
		finding.Resource, finding.Node = r.Name(), node
	}
	return findings
}
