package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

func parse(format string, args ...any) step {
	return parseStep(strings.Fields(fmt.Sprintf(format, args...)))
}

func newTwin(t *testing.T) *fsmtest.Twin[*State] {
	t.Helper()
	return fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30, NameRetention: seconds(20), Features: fsm.Level2})
}

func TestAnAttemptHasAtMostMaxBranches(t *testing.T) {
	for counts, want := range map[[2]uint64]string{{1, MaxBranches - 1}: "committed", {1, MaxBranches}: "aborted (too_large)", {0, MaxBranches + 1}: "aborted (too_large)"} {
		twin, got, number := newTwin(t), "", uint64(0)
		twin.Apply(parse("begin 9 timeout=9").command())
		for i, count := range counts {
			s := parse("%s 9", []string{"vote", "close"}[i])
			for range count {
				number++
				s.votes = append(s.votes, &wire.BranchVote{Participant: "A", Number: number, Member: true, Value: wire.BranchVote_PREPARED})
			}
			got = tell(twin.Apply(s.command()).GetCoordinator())
		}
		if got != want {
			t.Errorf("with %v votes it is %s, want %s", counts, got, want)
		}
	}
}

func TestLongListsAreCutButSnapshotsAreNot(t *testing.T) {
	const commits = maxListedHeuristics + 1
	twin := newTwin(t)
	twin.Alone = true
	twin.Apply(parse("bind 0").databaseCommand())
	report := &wire.Audited{Resource: database}
	for n := 1; n <= commits; n++ {
		twin.Apply(parse("close %d D=yes request=%[1]d name=n%[1]d", n).command())
		report.Heuristics = append(report.Heuristics, &wire.Audit{Resource: database, Branch: &wire.BranchId{Attempt: idOf(int64(n))}, Commit: true})
	}
	twin.Apply(&wire.Command{Kind: &wire.Command_Audited{Audited: report}})
	restored := New()
	if err := restored.Restore(twin.Machine.Snapshot()); err != nil || restored.used() != twin.Machine.used() {
		t.Errorf("%d of %d bytes are restored: %v", restored.used(), twin.Machine.used(), err)
	}
	answer, due := restored.Lookup(&wire.Lookup{Resources: true}), restored.Audits(database)
	if len(answer.GetHeuristics()) != maxListedHeuristics || answer.GetMoreHeuristics() != 1 || len(due) != maxDue {
		t.Errorf("it lists %d heuristics and %d more, and %d audits", len(answer.GetHeuristics()), answer.GetMoreHeuristics(), len(due))
	}
}

func TestWhatThisBuildDoesNotKnowStopsIt(t *testing.T) {
	const level = fsm.Features + 1
	vote := func(value wire.BranchVote_Value) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: idOf(9), Votes: []*wire.BranchVote{{Value: value}}}}}
	}
	saga := func(command *wire.SagaCommand) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Saga{Saga: command}}
	}
	start := func(start *wire.SagaStart) *wire.Command {
		return saga(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}})
	}
	for _, command := range []*wire.Command{
		{}, vote(-1), vote(wire.BranchVote_REFUSED + 1), vote(wire.BranchVote_REFUSED), // with no refusal, it would commit
		{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: level}}},
		{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Features: level}}}},
		{Kind: &wire.Command_MemberChange{MemberChange: &wire.MemberChange{}}},
		saga(&wire.SagaCommand{}), start(&wire.SagaStart{}), start(&wire.SagaStart{Reservation: &wire.BranchId{}}),
		saga(&wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: &wire.SagaReport{Outcome: wire.SagaReport_WORKING + 1}}}),
		saga(&wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: &api.SteerSagaRequest{Name: "s", Nonce: 1, Action: 99}}}),
	} {
		twin := newTwin(t)
		twin.Apply(start(&wire.SagaStart{Name: "s", Plan: &wire.SagaPlan{Steps: []*wire.SagaPlan_Step{{Signal: "go"}}}}))
		if _, err := twin.Machine.Apply(command); !errors.Is(err, fsm.ErrUnreadable) {
			t.Errorf("%v gives %v", command, err)
		}
	}
	for _, c := range []*chunk{
		nil, {Header: &wire.CoordinatorChunk_Header{Roster: &wire.Roster{Level: level}}},
		{Attempts: []*wire.Attempt{{State: wire.Attempt_FORGOTTEN + 1}}}, {Sagas: &wire.SagaChunk{Sagas: [][]byte{{0xff}}}},
	} {
		if err := New().Restore(slices.Values([]*wire.Chunk{{Kind: &wire.Chunk_Coordinator{Coordinator: c}}})); !errors.Is(err, fsm.ErrUnreadable) {
			t.Errorf("restoring %v gives %v", c, err)
		}
	}
}

func TestARestoreTellsWhatTheOldClusterLeftUnfinished(t *testing.T) {
	twin := newTwin(t)
	twin.Apply(parse("bind 0").databaseCommand())
	for n := range int64(3) {
		twin.Apply(&wire.Command{Kind: &wire.Command_Saga{Saga: &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{
			Name: fmt.Sprint("tcc/", 11+n), Reservation: &wire.BranchId{Attempt: idOf(11 + n)}, Plan: &wire.SagaPlan{Steps: []*wire.SagaPlan_Step{{}}}}}}}})
	}
	for _, text := range []string{"close 11 D=yes request=11", "close 12 D=yes A=conflict xid=1 request=12", "begin 13 timeout=9"} {
		twin.Apply(parse("%s", text).command())
	}
	left := twin.Machine.AbandonUnfinished()
	if len(left.Commits) != 1 || left.Commits[0].GetBranch().GetAttempt().GetExpires() != seconds(11) {
		t.Errorf("the commits are %v, want only 11", left.Commits)
	}
	if kept := twin.Machine.Reservations().Reservations(); len(left.Reservations) != 1 || left.Reservations[0].GetName() != "tcc/13" || len(kept) != 2 {
		t.Errorf("it drops %v and keeps %v; only 13 has no outcome", left.Reservations, kept)
	}
}

func TestExpiredNamesAreSweptAsFastAsTheyCome(t *testing.T) {
	const perSecond, retention = 500, 20
	twin := newTwin(t)
	twin.Alone = true
	rows := func() (count int) {
		for range twin.Machine.rows.Ascend(fsm.NameTable, fsm.After(fsm.NameTable)) {
			count++
		}
		return count
	}
	for now := 1; now <= 4*retention+1; now++ {
		for n := range perSecond {
			if now < 3*retention {
				id := &wire.Id{Expires: seconds(int64(now)), High: uint64(n)}
				twin.Apply(&wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id, Close: true, Request: &wire.Request{Id: id, Name: fmt.Sprint(now, "-", n)}}}})
			}
		}
		twin.Apply(parse("tick %d", now).command())
		// At the end of the table the sweep waits for the next tick.
		if live := int(twin.Machine.Survey().GetNames()); rows() > live+live/staleShare+perSecond || live > perSecond*retention || now == 2*retention && live != perSecond*(retention-1) {
			t.Fatalf("at %d s it has %d names in %d rows", now, live, rows())
		}
		for n := range perSecond {
			if name := fmt.Sprint(now-retention/2, "-", n); now > retention && now < 3*retention && twin.Machine.requests.names.get(name) == nil {
				t.Fatalf("at %d s the name %s is free", now, name)
			}
		}
	}
	if rows() != 0 || twin.Machine.requests.names.bytes != 0 {
		t.Errorf("%d rows and %d bytes are left", rows(), twin.Machine.requests.names.bytes)
	}
}
