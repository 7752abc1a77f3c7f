package txnmgr

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
)

const orders = "orders"

var errFault = errors.New("a fault of the test's")

// scene is a coordinator on a log that applies at once, and the one participant that it sweeps.
// The participant is a database if it has been bound. Attempts are known by their numbers.
type scene struct {
	replica.Log
	rm.Resources
	t      *testing.T
	state  *replica.State[coordinator.Machine]
	leader *Leader
	sweep  func(context.Context) error
	// identity is that of the database that is bound, if any.
	identity string

	mu         sync.Mutex
	prepared   map[uint64]rm.Branch
	committed  map[uint64]bool // of those that have ended
	server     string
	heartbeats uint64
	// failing is the step that fails: List, Finish, Audit or a command, such as Swept.
	failing string
	// after runs once, when that step has done its work.
	after map[string]func()
}

func inScene(t *testing.T, name string, database bool, test func(*scene)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &scene{t: t, state: replica.NewState[coordinator.Machine](coordinator.New()), server: "s1",
				prepared: map[uint64]rm.Branch{}, committed: map[uint64]bool{}, after: map[string]func(){}}
			s.leader = NewLeader(s, s.state, slog.New(slog.DiscardHandler))
			s.log(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Quota: 1 << 20}}}})
			s.sweep = (&sweeper{Leader: s.leader, participant: s}).sweep
			if database {
				s.sweep = (&databaseSweeper{sweeper: sweeper{Leader: s.leader, identity: "east"},
					binding: s.bind("east"), resources: s, window: time.Minute, xids: map[fsm.BranchID]uint64{}}).sweep
				s.sweeps(1)
			}
			test(s)
		})
	})
}

func (s *scene) log(command *wire.Command) {
	if _, err := s.state.Apply([]*wire.Command{command}); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) bind(identity string) *wire.Binding {
	binding := &wire.Binding{Resource: orders, Identity: identity}
	s.identity = identity
	s.log(&wire.Command{Kind: &wire.Command_Bind{Bind: binding}})
	return binding
}

func (s *scene) step(name string) error {
	if then := s.after[name]; then != nil {
		delete(s.after, name)
		then()
	}
	if s.failing == name {
		return errFault
	}
	return nil
}

func (*scene) ReadBarrier(context.Context) error { return nil }

func (s *scene) Propose(_ context.Context, command *wire.Command) (*wire.Result, error) {
	if err := s.step(strings.TrimPrefix(fmt.Sprintf("%T", command.GetKind()), "*wire.Command_")); err != nil {
		return nil, err
	}
	s.log(command)
	return &wire.Result{}, nil
}

func (*scene) Name() string { return orders }

func (s *scene) Prepared(context.Context) ([]rm.Branch, error) {
	branches := slices.Collect(maps.Values(s.prepared))
	if err := s.step("List"); err != nil {
		return nil, err
	}
	return branches, nil
}

func (s *scene) Finish(_ context.Context, branch fsm.BranchID, outcome rm.Outcome) error {
	commit := outcome.Commit
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.step("Finish")
	if err == nil {
		s.end(branch.Attempt.High, commit)
	}
	return err
}

// onPrimary is the participant as a database.
type onPrimary struct {
	*scene
	primary *wire.Primary
}

func (s *scene) Database(_ *wire.Binding, primary *wire.Primary) rm.Database {
	return onPrimary{s, primary}
}

func (d onPrimary) List(ctx context.Context) (listing rm.Listing, err error) {
	if d.server != d.primary.GetServer() {
		listing.Failover = &wire.Failover{Resource: orders, Identity: d.identity, Epoch: d.primary.GetEpoch(), Server: d.server, Fork: d.heartbeats}
	}
	listing.Branches, err = d.Prepared(ctx)
	return listing, err
}

func (d onPrimary) Audit(_ context.Context, audits []*wire.Audit) (heuristics []*wire.Audit, heartbeat uint64, _ error) {
	if err := d.step("Audit"); err != nil {
		return nil, 0, err
	}
	for _, audit := range audits {
		if commit, ended := d.committed[audit.GetXid()]; ended && commit != audit.GetCommit() {
			heuristics = append(heuristics, audit)
		}
	}
	if err := d.step("Heartbeat"); err != nil {
		return heuristics, 0, err
	}
	d.heartbeats++
	return heuristics, d.heartbeats, nil
}

func branchOf(attempt uint64) fsm.BranchID {
	return fsm.BranchID{Attempt: fsm.ID{Expires: 10 * time.Second, High: attempt}, Number: 7}
}

// prepare gives the branch its attempt's number as its xid.
func (s *scene) prepare(attempt uint64) {
	s.prepared[attempt] = rm.Branch{ID: branchOf(attempt), XID: attempt}
	delete(s.committed, attempt)
}

func (s *scene) end(attempt uint64, commit bool) {
	delete(s.prepared, attempt)
	s.committed[attempt] = commit
}

// commit prepares a branch and logs its commit, but does not finish it.
func (s *scene) commit(attempt uint64) {
	s.prepare(attempt)
	id := branchOf(attempt).Attempt.Wire()
	s.log(&wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id, Request: &wire.Request{Id: id}, Close: true,
		Votes: []*wire.BranchVote{{Participant: orders, Number: 7, Value: wire.BranchVote_PREPARED, Member: true, Xid: attempt}}}}})
}

func (s *scene) begin(attempt uint64) {
	s.log(&wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: branchOf(attempt).Attempt.Wire(), Timeout: int64(time.Minute)}}})
}

// pass lets every id expire, and outlasts the window.
func (s *scene) pass() {
	for range 100 {
		s.log(&wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(time.Hour)}}})
	}
}

func (s *scene) sweeps(times int) {
	for range times {
		_ = s.sweep(s.t.Context()) // what a failed sweep has left is the test's subject
		time.Sleep(grace)
	}
}

// expect checks how a branch stands, and what the log says of it.
func (s *scene) expect(attempt uint64, want string) {
	s.t.Helper()
	got := "prepared"
	if commit, ended := s.committed[attempt]; ended {
		got = map[bool]string{true: "committed", false: "rolled back"}[commit]
	}
	s.state.View(func(m coordinator.Machine) {
		id := branchOf(attempt)
		got += ", " + m.Attempt(id.Attempt).GetState().String()
		if m.Audits(orders)[id] != nil {
			got += ", due"
		}
		if m.Confirmed(orders, id) {
			got += ", confirmed"
		}
		for _, heuristic := range m.Lookup(&wire.Lookup{Resources: true}).GetHeuristics() {
			if fsm.BranchIDOf(heuristic.GetBranch()) == id {
				got += ", " + heuristic.GetKind().String()
			}
		}
	})
	if got != want {
		s.t.Errorf("attempt %d: got %q, want %q", attempt, got, want)
	}
}

func TestRecoveryFinishesEachBranchAsItsAttemptHasEnded(t *testing.T) {
	for _, database := range []bool{false, true} {
		for _, failing := range []string{"nothing", "List", "Resolve", "Swept", "Finish", "Audit", "Heartbeat", "Audited"} {
			inScene(t, fmt.Sprint("database ", database, "/", failing), database, func(s *scene) {
				s.commit(1)
				s.prepare(2)
				s.prepare(3)
				s.begin(3)
				s.failing = failing
				if s.sweeps(4); failing == "Resolve" {
					s.expect(2, "prepared, ABSENT") // its driver may yet commit it
				}
				s.failing = ""
				s.sweeps(4)
				s.expect(1, "committed, COMMITTED"+map[bool]string{true: ", confirmed"}[database])
				s.expect(2, "rolled back, ABORTED")
				s.expect(3, "prepared, OPEN")
				s.pass()
				s.sweeps(2)
				s.expect(1, "committed, FORGOTTEN")
				s.expect(3, "rolled back, FORGOTTEN")
			})
		}
	}
}

func TestACommitIsKeptUntilAListingLacksItsBranch(t *testing.T) {
	for name, befall := range map[string]func(*scene){
		"it cannot be finished": func(s *scene) { s.commit(1); s.failing = "Finish"; s.sweeps(3) },
		"it cannot be listed":   func(s *scene) { s.commit(1); s.failing = "List"; s.sweeps(3) },
		"it is newly listed":    func(s *scene) { s.commit(1); s.sweeps(1) },
		"it follows a listing":  func(s *scene) { s.after["List"] = func() { s.commit(1) }; s.sweeps(1) },
		"it follows a report":   func(s *scene) { s.commit(2); s.after["Swept"] = func() { s.commit(1) }; s.sweeps(1) },
		"it has its verdict": func(s *scene) {
			s.commit(1)
			s.prepared[1] = rm.Branch{ID: branchOf(1), HasVerdict: true}
			s.sweeps(3)
			s.prepare(1)
		},
	} {
		for database, due := range map[bool]string{false: "", true: ", due"} {
			inScene(t, fmt.Sprint(name, "/database ", database), database, func(s *scene) {
				befall(s)
				s.pass()
				s.expect(1, "prepared, COMMITTED"+due)
				s.failing = ""
				s.sweeps(3)
				s.expect(1, "committed, FORGOTTEN"+map[bool]string{true: ", confirmed"}[database])
			})
		}
	}
}

func TestOnlyASoundAuditOnTheLoggedPrimaryConfirmsACommit(t *testing.T) {
	for name, befall := range map[string]func(*scene){
		"the audit fails":           func(s *scene) { s.failing = "Audit" },
		"the heartbeat fails":       func(s *scene) { s.failing = "Heartbeat" },
		"a fail-over is not logged": func(s *scene) { s.server, s.failing = "s2", "Failover" },
		"another leader logs a fail-over": func(s *scene) {
			s.after["List"] = func() {
				s.log(&wire.Command{Kind: &wire.Command_Failover{Failover: &wire.Failover{Resource: orders, Identity: "east", Epoch: 1, Server: "s2"}}})
			}
		},
	} {
		inScene(t, name, true, func(s *scene) {
			s.commit(1)
			s.end(1, true)
			befall(s)
			s.sweeps(1)
			s.expect(1, "committed, COMMITTED, due")
		})
	}
}

func TestNoBranchIsFinishedOnAServerThatIsNotLogged(t *testing.T) {
	inScene(t, "", true, func(s *scene) {
		s.commit(1)
		s.server, s.failing = "s2", "Failover"
		s.sweeps(3)
		s.expect(1, "prepared, COMMITTED, due")
	})
}

func TestACommitThatComesBack(t *testing.T) {
	confirm := func(s *scene) {
		s.commit(1)
		s.sweeps(3)
		s.pass()
		s.expect(1, "committed, FORGOTTEN, confirmed")
	}
	inScene(t, "after a crash outlasts its recovery", true, func(s *scene) {
		confirm(s)
		s.prepare(1)
		s.sweeps(2)
		s.expect(1, "committed, FORGOTTEN, confirmed")
	})
	inScene(t, "after it is forgotten is held", true, func(s *scene) {
		confirm(s)
		s.sweeps(1)
		s.prepare(1)
		s.server = "s2"
		s.sweeps(5)
		s.expect(1, "prepared, FORGOTTEN")
	})
}

func TestAnOrphanIsRolledBackBeforeNewerCommitsAreForgotten(t *testing.T) {
	// As after an outage, the first listing of the orphan comes when a commit can be forgotten.
	outage := func(s *scene) {
		s.commit(2)
		s.sweeps(3)
		s.prepare(1)
		s.pass()
	}
	inScene(t, "or a fail-over would have it held", true, func(s *scene) {
		outage(s)
		s.sweeps(1)
		s.server = "s2"
		s.sweeps(5)
		s.expect(1, "rolled back, FORGOTTEN")
		s.expect(2, "committed, FORGOTTEN")
	})
	inScene(t, "also on a server that follows a long outage", true, func(s *scene) {
		outage(s)
		s.sweeps(1)
		time.Sleep(orphanPatience)
		s.server, s.failing = "s2", "Finish"
		s.sweeps(2)
		s.server, s.failing = "s3", ""
		s.sweeps(5)
		s.expect(1, "rolled back, FORGOTTEN")
	})
	inScene(t, "unless it cannot be for long", true, func(s *scene) {
		outage(s)
		s.failing = "Finish"
		s.sweeps(3)
		s.expect(2, "committed, FORGOTTEN, confirmed")
		time.Sleep(orphanPatience)
		s.sweeps(1)
		s.expect(2, "committed, FORGOTTEN")
	})
}

func TestABranchThatWasFinishedByHandIsReported(t *testing.T) {
	byHand := api.Heuristic_by_hand.String()
	for _, failing := range []string{"nothing", "List", "Resolve", "Audit", "Heartbeat", "Audited"} {
		inScene(t, failing, true, func(s *scene) {
			s.commit(1)
			s.prepare(2) // it never votes
			s.prepare(3) // and this one's attempt is still open
			s.begin(3)
			s.prepare(4)
			s.log(&wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: branchOf(4).Attempt.Wire()}}})
			s.sweeps(1)
			s.end(1, false)
			s.end(2, true)
			s.end(3, true)
			s.end(4, true)
			s.failing = failing
			if s.sweeps(2); failing == "Heartbeat" {
				s.expect(1, "rolled back, COMMITTED, due, "+byHand)
			}
			s.failing = ""
			s.sweeps(2)
			s.expect(1, "rolled back, COMMITTED, confirmed, "+byHand)
			s.expect(2, "committed, ABORTED, "+byHand)
			s.expect(3, "committed, OPEN")
			s.expect(4, "committed, ABORTED, "+byHand)
			s.log(&wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: branchOf(3).Attempt.Wire()}}})
			s.sweeps(1)
			s.expect(3, "committed, ABORTED, "+byHand)
		})
	}
}

func TestAnXidIsNotAuditedOnAnotherServer(t *testing.T) {
	inScene(t, "", true, func(s *scene) {
		s.prepare(1)
		s.sweeps(1)
		s.server = "s2"
		s.end(1, true) // the new server never had the branch, and gave its xid to a transaction that committed
		s.sweeps(3)
		s.expect(1, "committed, ABSENT")
	})
}

// hanging is a participant whose listings never come. It notes who was asked.
type hanging struct {
	rm.Database
	name  string
	asked chan<- string
}

func (h hanging) Name() string { return h.name }

func (h hanging) Prepared(ctx context.Context) ([]rm.Branch, error) {
	h.asked <- h.name
	<-ctx.Done()
	return nil, ctx.Err()
}

func (h hanging) List(ctx context.Context) (rm.Listing, error) {
	_, err := h.Prepared(ctx)
	return rm.Listing{}, err
}

type hangingResources struct {
	rm.Resources
	asked chan<- string
}

func (h hangingResources) Database(binding *wire.Binding, _ *wire.Primary) rm.Database {
	return hanging{name: binding.GetIdentity(), asked: h.asked}
}

func TestRecoveryKeepsAskingEachParticipantAndTheDatabaseThatHasTheName(t *testing.T) {
	inScene(t, "", false, func(s *scene) {
		asked := make(chan string, 100)
		router := route.New(&wire.Plan{}, nil, route.NewClock(nil))
		go s.leader.lead(s.t.Context(), Recovery{Router: router, Shards: kv.NewStore(nil, router), Resources: hangingResources{asked: asked}, Window: time.Minute,
			Services: []rm.Participant{hanging{name: "a", asked: asked}, hanging{name: "b", asked: asked}}})
		for _, identity := range []string{"east", "west", "east"} {
			s.log(&wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: orders}}})
			s.bind(identity)
			time.Sleep(sweepTimeout + 2*sweepInterval + time.Millisecond)
			heard := map[string]bool{}
			for len(asked) > 0 {
				heard[<-asked] = true
			}
			if got := slices.Sorted(maps.Keys(heard)); !slices.Equal(got, []string{"a", "b", identity}) {
				s.t.Errorf("while %s has the name, it asks %v", identity, got)
			}
		}
	})
}

// Every replica would stop at a shard's command, and the others are the leader's own.
func TestTheCoordinatorLogsOnlyADriversCommands(t *testing.T) {
	inScene(t, "", false, func(s *scene) {
		for _, command := range []*wire.Command{{}, {Kind: &wire.Command_Finish{}}, {Kind: &wire.Command_Tick{}}, {Kind: &wire.Command_Swept{}}} {
			if _, err := s.leader.Serve(s.t.Context(), &wire.Call{Kind: &wire.Call_Command{Command: command}}); err == nil {
				s.t.Errorf("it logs %T", command.GetKind())
			}
		}
	})
}
