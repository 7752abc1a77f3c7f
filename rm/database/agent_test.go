package database_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func newBranch() (fsm.BranchID, xa.ID) {
	branch := fsm.BranchID{Attempt: fsm.ID{Expires: time.Hour, High: rand.Uint64()}}
	return branch, database.BranchID(cluster, name, branch)
}

func (f fixture) prepare(t *testing.T, id xa.ID, work string) {
	t.Helper()
	must(t, prepare(clustertest.Context(t), f.Database, id, work))
}

func (f fixture) expectListed(t *testing.T, want int) {
	t.Helper()
	if got, err := f.Prepared(clustertest.Context(t)); err != nil || len(got) != want {
		t.Fatalf("the listing is %v, want %d branches: %v", got, want, err)
	}
}

func TestTheListingHasOnlyThisResourceOfThisCluster(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		_, own := newBranch()
		otherCluster, otherResource := own, own
		otherCluster.Cluster, otherResource.Resource = "fedcba9876543210", "other"
		for i, id := range []xa.ID{otherCluster, otherResource} {
			f.prepare(t, id, bump(i))
			defer f.Run(t, id.Finish(kind, false))
		}
		if kind == api.Database_postgres { // the view has every database, but only its own can finish a branch
			neighbour := newFixture(t, kind)
			neighbour.prepare(t, own, bump(0))
			defer neighbour.Run(t, own.Finish(kind, false))
		}
		f.expectListed(t, 0)
	})
}

func TestAnotherDatabaseGivesNoListing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		right, wrong := newFixture(t, kind), newFixture(t, kind)
		wrong.Binding = right.Binding
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if listed, err := wrong.Prepared(ctx); err == nil {
			t.Errorf("the wrong database listed %v, on which a commit would be forgotten", listed)
		}
		expectFinding(t, wrong.Resource, "identity", "point the URL at that database, with decree resource set")
	})
}

func TestABranchThatWroteNothingFinishes(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		branch, id := newBranch()
		f.prepare(t, id, "SELECT * FROM counters")
		must(t, f.Finish(clustertest.Context(t), branch, rm.Outcome{Commit: true})) // MariaDB answers 1402
		f.expectListed(t, 0)
	})
}

func TestMySQLBranchThatItsConnectionHoldsIsNotFinished(t *testing.T) {
	f := newFixture(t, api.Database_mysql)
	branch, id := newBranch()
	conn, err := f.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	_, plainPrepare, _ := strings.Cut(id.Prepare(f.Kind), "*/")
	for _, statement := range []string{"SET @unused = 0 /*!80029 , xa_detach_on_prepare = OFF */", id.Begin(f.Kind), bump(0), id.End(), plainPrepare} {
		_, err := conn.ExecContext(t.Context(), statement)
		must(t, err)
	}
	if err := f.Finish(clustertest.Context(t), branch, rm.Outcome{Commit: true}); err == nil || err.Error() != database.ErrBranchBusy.Error() {
		t.Errorf("finishing gave %v, want that the branch is held", err)
	}
	_, err = conn.ExecContext(t.Context(), id.Finish(f.Kind, false))
	must(t, err)
}

func TestPostgresTellsHowABranchEnded(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	for _, commit := range []bool{true, false} {
		_, id := newBranch()
		f.prepare(t, id, bump(0))
		listed, err := f.Prepared(clustertest.Context(t))
		must(t, err)
		audits := []*wire.Audit{{Xid: listed[0].XID, Commit: commit}, {Xid: listed[0].XID, Commit: !commit}, {Xid: 1 << 60}}
		if early, _, err := f.Audit(clustertest.Context(t), audits); err != nil || len(early) > 0 {
			t.Fatalf("while it is prepared: %v, %v", early, err)
		}
		f.Run(t, id.Finish(f.Kind, commit))
		if got, _, err := f.Audit(clustertest.Context(t), audits); err != nil || len(got) != 1 || got[0].GetCommit() == commit {
			t.Errorf("after commit=%t the heuristics are %v, %v", commit, got, err)
		}
	}
}

func TestPostgresRoleFinishesOnlyItsOwn(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	f.Run(t, fmt.Sprintf("CREATE ROLE clerk LOGIN PASSWORD '%s'", f.Server.Password))
	clerk := reach(t, f.Server.URLAs("clerk", f.Database.Name))
	branch, id := newBranch()
	f.prepare(t, id, bump(0))
	defer f.Run(t, id.Finish(f.Kind, false))
	if err := clerk.Finish(clustertest.Context(t), branch, rm.Outcome{Commit: true}); err == nil || !strings.Contains(err.Error(), "42501") {
		t.Errorf("finishing another's branch gave %v", err)
	}
	resource, err := clerk.Describe(clustertest.Context(t))
	must(t, err)
	if xa.Admit(resource, resource.GetIdentity(), "decree") == nil || xa.Admit(resource, resource.GetIdentity(), "clerk") != nil {
		t.Errorf("%v should admit the role clerk, and no other", resource)
	}
}

// expectFinding returns the fix of the check, which must have failed.
func expectFinding(t *testing.T, r database.Resource, check, fix string) string {
	t.Helper()
	findings := r.Diagnose(clustertest.Context(t), "n1")
	for _, finding := range findings {
		if finding.GetCheck() == check && !finding.GetOk() && strings.Contains(finding.GetMend(), fix) {
			return finding.GetMend()
		}
	}
	t.Fatalf("the findings are %v, want %s to fail with %q", findings, check, fix)
	return ""
}

func expectHealth(t *testing.T, r database.Resource) {
	t.Helper()
	findings := r.Diagnose(clustertest.Context(t), "n1")
	for _, finding := range findings {
		if !finding.GetOk() || len(findings) < 5 {
			t.Fatalf("the findings are %v", findings)
		}
	}
}

func TestTheMendsForMySQLWork(t *testing.T) {
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), "CREATE TABLE old (n INT) ENGINE=MyISAM", "CREATE TABLE new (n INT)")
	db.Run(t, fmt.Sprintf("CREATE USER clerk IDENTIFIED BY '%s'", db.Server.Password), "GRANT SELECT ON new TO clerk",
		"SET GLOBAL innodb_flush_log_at_trx_commit = 2")
	url := db.Server.URLAs("clerk", db.Name)
	fixes := expectFinding(t, reach(t, url), "decree_identity", "CREATE TABLE") + expectFinding(t, reach(t, url), "durability", "SET GLOBAL")
	if product, _ := db.Product(t.Context()); strings.HasPrefix(product, "MySQL") {
		fixes = expectFinding(t, reach(t, url), "privileges", "XA_RECOVER_ADMIN") + fixes
	}
	statements := strings.Split(fixes, ";")
	db.Run(t, statements[:len(statements)-1]...)
	expectHealth(t, reach(t, url))
	expectFinding(t, reach(t, db.URL), "engines", "ENGINE=InnoDB")
}

func TestAWrongPasswordIsNotShown(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		expectHealth(t, f.Resource)
		wrong := reach(t, strings.Replace(f.URL, f.Server.Password, "SECRET", 1))
		expectFinding(t, wrong, "reachable", "password")
		if findings := fmt.Sprint(wrong.Diagnose(clustertest.Context(t), "n1")); strings.Contains(findings, "SECRET") {
			t.Error(findings)
		}
	})
}

func TestPostgresRollsAFailedTransactionBackInSilence(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	_, id := newBranch()
	conn, err := f.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	if _, err := conn.ExecContext(t.Context(), "BEGIN; SELECT 1/0"); err == nil {
		t.Fatal("the statement did not fail")
	}
	_, err = conn.ExecContext(t.Context(), id.Prepare(f.Kind))
	must(t, err) // which is why no error is no vote
	f.expectListed(t, 0)
}
