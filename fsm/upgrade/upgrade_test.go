package upgrade_test

import (
	"testing"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/wire"
)

func raise(level uint32, rosterVersion uint64) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: level, RosterVersion: rosterVersion}}}
}

func TestARaiseNeedsTheRosterThatReportedAndIsNeverUndone(t *testing.T) {
	twin := fsmtest.New(t, upgrade.NewCoordinator, &wire.Plan{Quota: 1 << 20})
	twin.Apply(&wire.Command{Kind: &wire.Command_MemberChange{MemberChange: &wire.MemberChange{Version: 1, Kind: &wire.MemberChange_Add{Add: &wire.Member{Node: "old"}}}}})
	for _, step := range []struct {
		command *wire.Command
		level   uint32
		version uint64
	}{{raise(fsm.Level2, 1), fsm.Level1, 2}, {raise(fsm.Level2, 2), fsm.Level2, 3}, {raise(fsm.Level2, 3), fsm.Level2, 3}, {raise(fsm.Level1, 3), fsm.Level2, 3}} {
		twin.Apply(step.command)
		if members, _ := twin.Machine.Roster(); coordinator.Level(twin.Machine) != step.level || members.GetVersion() != step.version {
			t.Fatalf("after %v the roster is %v, want level %d and version %d", step.command, members, step.level, step.version)
		}
	}
}

// Level 1 forgets a commit on a plain listing, and audits only the branches that have an xid.
func TestNoCommitFromLevel1IsRolledBackAfterAFailOver(t *testing.T) {
	twin := fsmtest.New(t, upgrade.NewCoordinator, &wire.Plan{Quota: 1 << 20})
	tick := func() {
		twin.Apply(&wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(time.Hour)}}})
	}
	branch := func(seconds int) fsm.BranchID {
		return fsm.BranchID{Attempt: fsm.ID{Expires: time.Duration(seconds) * time.Second}}
	}
	forgotten, overdue, decided, aborted := branch(1), branch(2), branch(3), branch(4)
	twin.Apply(&wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: "D"}}})
	for _, b := range []fsm.BranchID{forgotten, overdue, decided, aborted} {
		twin.Apply(&wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: b.Attempt.Wire(), Request: &wire.Request{Id: b.Attempt.Wire()}, Close: b != aborted,
			Votes: []*wire.BranchVote{{Participant: "D", Member: true, Value: wire.BranchVote_PREPARED}}}}})
	}
	twin.Apply(&wire.Command{Kind: &wire.Command_Swept{Swept: &wire.Swept{Participant: "D", Commits: 1}}})
	tick()
	tick()
	twin.Apply(raise(fsm.Level2, 1))
	twin.Apply(&wire.Command{Kind: &wire.Command_Swept{Swept: &wire.Swept{Participant: "D", Commits: 3}}})
	tick()
	tick()
	twin.Apply(&wire.Command{Kind: &wire.Command_Failover{Failover: &wire.Failover{Resource: "D", Server: "standby"}}})
	for b, want := range map[fsm.BranchID]coordinator.Verdict{forgotten: coordinator.Hold, overdue: coordinator.Commit, decided: coordinator.Commit, aborted: coordinator.RollBack} {
		if got := twin.Machine.Verdict("D", b); got != want {
			t.Errorf("the branch that expired at %v has the verdict %d, want %d", b.Attempt.Expires, got, want)
		}
	}
}
