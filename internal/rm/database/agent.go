package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/xa"
)

const (
	// maxConnections is few, since the applications need the database's connections more.
	maxConnections = 8
	// errandTimeout leaves a sweep the time to try another node.
	errandTimeout = 1500 * time.Millisecond
	// redialPause keeps a database that is down from being dialled for every errand.
	redialPause = 200 * time.Millisecond
)

// Agent is this node's access to one resource. It implements route.Server.
type Agent struct {
	cluster, name string
	kind          api.Database
	db            *sql.DB
	dialect       Dialect
	clock         *route.Clock
	lastFailure   atomic.Pointer[failure]
}

type failure struct {
	err error
	at  time.Time
}

// NewAgent returns the agent for a pool.
func NewAgent(cluster, name string, kind api.Database, db *sql.DB, dialect Dialect, clock *route.Clock) *Agent {
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return &Agent{cluster: cluster, name: name, kind: kind, db: db, dialect: dialect, clock: clock}
}

// Binding is what this node would bind the resource's name to.
func (a *Agent) Binding(ctx context.Context) (*wire.Binding, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*errandTimeout)
	defer cancel()
	conn, err := a.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := a.dialect.Enroll(ctx, conn); err != nil {
		return nil, err
	}
	identity, err := a.identity(ctx, conn)
	return &wire.Binding{Resource: a.name, Database: a.kind, Identity: identity}, err
}

func (a *Agent) identity(ctx context.Context, conn *sql.Conn) (identity string, err error) {
	var role string
	err = conn.QueryRowContext(ctx, xa.IdentityQuery(a.kind)).Scan(&identity, &role)
	return identity, err
}

// connect returns a connection to the database with that identity.
func (a *Agent) connect(ctx context.Context, want string) (*sql.Conn, error) {
	if last := a.lastFailure.Load(); last != nil && time.Since(last.at) < redialPause {
		return nil, last.err
	}
	conn, err := a.db.Conn(ctx)
	if err == nil {
		if err = a.verify(ctx, conn, want); err == nil {
			return conn, nil
		}
		_ = conn.Close() // it only goes back to the pool
	}
	if ctx.Err() == nil {
		a.lastFailure.Store(&failure{err, time.Now()})
	}
	return nil, err
}

func (a *Agent) verify(ctx context.Context, conn *sql.Conn, want string) error {
	identity, err := a.identity(ctx, conn)
	if err == nil && identity != want {
		return fmt.Errorf("the URL leads to the database %s, but the cluster knows %s as %s", identity, want, a.name)
	}
	return err
}

// Serve runs one errand. An error sends the errand to another node.
func (a *Agent) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	errand, report := call.GetErrand(), &wire.Errand_Report{}
	if errand.GetDiagnose() {
		report.Findings = a.diagnose(ctx, errand.GetIdentity())
		return &wire.Result{Report: report}, nil
	}
	conn, err := a.connect(ctx, errand.GetIdentity())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	switch kind := errand.GetKind().(type) {
	case *wire.Errand_List:
		report.Prepared, err = a.list(ctx, conn)
	case *wire.Errand_Finish:
		err = a.dialect.Finish(ctx, conn, BranchID(a.cluster, a.name, fsm.BranchIDOf(kind.Finish.GetBranch())), kind.Finish.GetCommit())
		// The database has answered, and would tell another node the same.
		if state, _ := xa.ErrorCodes(err); state != "" || errors.Is(err, ErrHeld) {
			report.Refusal, err = err.Error(), nil
		}
	case *wire.Errand_Audit:
		report.Heuristics, err = a.audit(ctx, conn, kind.Audit.GetAudits())
	case *wire.Errand_Role:
		report.Role, err = a.dialect.Role(ctx, conn)
	default:
		err = fmt.Errorf("a resource does not serve %T", kind)
	}
	return &wire.Result{Report: report}, err
}

// list leaves out what belongs to other clusters, and to other resources on the same server.
func (a *Agent) list(ctx context.Context, conn *sql.Conn) ([]*wire.PreparedBranch, error) {
	all, err := a.dialect.List(ctx, conn)
	var ours []*wire.PreparedBranch
	for _, each := range all {
		if each.ID.Cluster == a.cluster && each.ID.Resource == a.name {
			ours = append(ours, &wire.PreparedBranch{Id: branchOf(each.ID).Wire(), Age: int64(a.clock.Estimate() - each.For),
				Xid: each.XID, Stranger: each.Stranger})
		}
	}
	return ours, err
}

func (a *Agent) audit(ctx context.Context, conn *sql.Conn, audits []*wire.Audit) (heuristics []*wire.Audit, _ error) {
	xids := make([]uint64, len(audits))
	for i, audit := range audits {
		xids[i] = audit.GetXid()
	}
	ends, err := a.dialect.Committed(ctx, conn, xids)
	for _, audit := range audits {
		if committed, known := ends[audit.GetXid()]; known && committed != audit.GetCommit() {
			heuristics = append(heuristics, audit)
		}
	}
	return heuristics, err
}

func (a *Agent) diagnose(ctx context.Context, bound string) []*api.Finding {
	conn, err := a.db.Conn(ctx)
	if err == nil {
		defer conn.Close()
		err = conn.PingContext(ctx)
	}
	if err != nil {
		return []*api.Finding{Finding("reachable", false, strings.Join(strings.Fields(err.Error()), " "),
			"start the database, or mend this node's --resource URL or password")}
	}
	findings := append([]*api.Finding{Finding("reachable", true, a.kind.String(), "")}, a.dialect.Diagnose(ctx, conn)...)
	identity := Finding("identity", true, bound, "")
	if bound == "" {
		identity = Finding("identity", false, "the name is not bound to a database yet", "mend the other checks; the node then binds it")
	} else if err := a.verify(ctx, conn, bound); err != nil {
		identity = Finding("identity", false, err.Error(),
			"point this node's --resource at that database; if it was replaced for good, run decree resource forget --force "+a.name)
	}
	return append(findings, identity)
}
