package shard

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

func opsOf(text string) []*wire.Op { return parseOps(strings.Fields(text)) }

func TestAnEvictionIsInTheSnapshot(t *testing.T) {
	twin := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30})
	twin.Apply(executeCommand(1, opsOf("put k 1")))
	twin.Apply(executeCommand(2, opsOf("delete k")))
	early := prepareCommand(3, opsOf("version p 1, scan_version p 1, get p"))
	voted := tell("prepared", twin.Apply(early).GetEvaluation())
	// This one tombstone takes all the room.
	huge := strings.Repeat("x", maxTombstoneBytes-itemOverhead)
	twin.Apply(executeCommand(4, []*wire.Op{{Kind: wire.Op_PUT, Key: huge}}))
	twin.Apply(executeCommand(5, []*wire.Op{{Kind: wire.Op_DELETE, Key: huge}}))

	if e := twin.Apply(early).GetEvaluation(); voted != "prepared p=missing@3" || e.GetRefusal() != nil {
		t.Errorf("a branch was %s, and a copy of its Prepare gets %v", voted, e)
	}
	for check, stale := range map[string]bool{"version k 2": true, "scan_version k 2": true, "version k 3": false, "scan_version k 3": false} {
		if e := twin.Machine.Read(&wire.Read{Ops: opsOf(check)}); (e.GetRefusal() != nil) != stale {
			t.Errorf("k was deleted at version 3, and %s gives %v", check, e)
		}
	}
	for _, read := range []string{"get k", "scan k", "missing k", "version k 5"} {
		if e := twin.Machine.Read(&wire.Read{Ops: opsOf(read)}); e.GetNewest() != 3 {
			t.Errorf("k was deleted at version 3, and %s gives %v", read, e)
		}
	}
}

func mustApply(t *testing.T, s *State, command *wire.Command) {
	t.Helper()
	if result, err := s.Apply(command); err != nil || result.GetEvaluation().GetRefusal() != nil {
		t.Fatalf("a command gives %v, %v", result, err)
	}
}

func TestASnapshotOfManyChunksIsWhole(t *testing.T) {
	twin := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30})
	for n := range int64(1100) {
		mustApply(t, twin.Machine, prepareCommand(n, opsOf(fmt.Sprintf("put kept%d 1, put gone%[1]d 1, emit x placed", n))))
		mustApply(t, twin.Machine, finishCommand(n, true))
		mustApply(t, twin.Machine, executeCommand(n, opsOf(fmt.Sprint("delete gone", n))))
	}
	twin.Apply(executeCommand(2000, opsOf("put gone0 1, delete kept0, emit x paid")))
}

func TestAnswersAreBoundedAndNeverSilentlyCut(t *testing.T) {
	s, value := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30}).Machine, make([]byte, 1<<20)
	var gets []*wire.Op
	for n := range int64(api.MaxAnswerBytes >> 20) {
		key := fmt.Sprint("k", n)
		mustApply(t, s, executeCommand(n, []*wire.Op{{Kind: wire.Op_PUT, Key: key, Value: value}, {Kind: wire.Op_EMIT, Event: &api.Event{Payload: string(value)}}}))
		gets = append(gets, &wire.Op{Kind: wire.Op_GET, Key: key})
	}
	if e := s.Read(&wire.Read{Ops: gets[1:]}); len(e.GetFound()) != len(gets)-1 {
		t.Errorf("reads within the limit get %v", e.GetRefusal())
	}
	result, err := s.Apply(executeCommand(99, append(opsOf("put w 1"), gets...)))
	if e := result.GetEvaluation(); err != nil || e.GetRefusal().GetCause() != api.Cause_too_large || tell("ok", s.Read(&wire.Read{Ops: opsOf("missing w")})) != "ok" {
		t.Errorf("reads past the limit get %v, %v, or their write has applied", e.GetRefusal(), err)
	}
	for pageBytes, want := range map[uint32]int{1: 1, 3 << 20: 2} {
		page := s.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_SCAN, Key: "k", PageBytes: pageBytes}}}).GetFound()[0]
		if len(page.GetItems()) != want || !page.GetMore() {
			t.Errorf("a page of %d bytes has %d items, want %d; more is %t", pageBytes, len(page.GetItems()), want, page.GetMore())
		}
	}
	if page := s.Peek(&wire.OutboxCall_Peek{Limit: 100}); len(page.GetEvents()) != api.MaxPageBytes>>20 || !page.GetMore() {
		t.Errorf("a peek has %d events; more is %t", len(page.GetEvents()), page.GetMore())
	}
}

func TestWhatThisBuildDoesNotKnowStopsIt(t *testing.T) {
	const level = fsm.Features + 1
	unknown := append(opsOf("put a 1"), &wire.Op{Kind: wire.Op_RUN + 1})
	for _, command := range []*wire.Command{
		{}, prepareCommand(1, unknown), executeCommand(1, unknown), executeCommand(1, []*wire.Op{{}}),
		{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: level}}},
		{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Features: level}}}},
	} {
		if _, err := New().Apply(command); !errors.Is(err, fsm.ErrUnreadable) {
			t.Errorf("%v gives %v", command, err)
		}
	}
	for _, chunk := range []*wire.ShardChunk{
		nil, {Header: &wire.ShardChunk_Header{Level: level}},
		{Branches: []*wire.ShardChunk_Branch{{Locks: []*wire.ShardChunk_Lock{{Mode: uint32(modePrefix) + 1}}}}},
	} {
		if err := New().Restore(slices.Values([]*wire.Chunk{{Kind: &wire.Chunk_Shard{Shard: chunk}}})); !errors.Is(err, fsm.ErrUnreadable) {
			t.Errorf("restoring %v gives %v", chunk, err)
		}
	}
}

// Waiters queue by Conflict, so it has to agree with the locks that they wait for.
func TestConflictAgreesWithTheLocks(t *testing.T) {
	all := []string{"get a", "put a 1", "add a 1", "delete ab", "get b, get c, add ab 1", "scan a", "scan_version b 1", "exists b", "emit x e"}
	for _, held := range all {
		s := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20}).Machine
		mustApply(t, s, executeCommand(1, opsOf("put b 1")))
		mustApply(t, s, prepareCommand(1, opsOf(strings.Replace(held, "b 1", "b 2", 1))))
		for _, wanted := range all {
			locks := FootprintOf(opsOf(wanted))
			_, conflict := FootprintOf(opsOf(held)).Conflict(locks)
			own, other := s.Blocked(fsm.IDOf(idOf(1)), locks), s.Blocked(fsm.IDOf(idOf(2)), locks)
			if (other != nil) != conflict || own.GetOwn() != conflict || other.GetOwn() {
				t.Errorf("%s after %s: conflict is %t; its own attempt gets %v, and another %v", wanted, held, conflict, own, other)
			}
		}
	}
}

func TestChecksOfScansReadOnlySoMuchFromTheDisk(t *testing.T) {
	for level, want := range map[uint32]api.Cause{fsm.Level1: api.Cause_none, fsm.Level2: api.Cause_too_large} {
		s := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30, Features: level}).Machine
		mustApply(t, s, executeCommand(1, []*wire.Op{{Kind: wire.Op_PUT, Key: "k", Value: make([]byte, api.MaxValueBytes)}}))
		mustApply(t, s, executeCommand(2, opsOf("put other 1")))
		checks := slices.Repeat(opsOf("scan_version k 2"), maxCheckedBytes/api.MaxValueBytes)
		if within, past := s.Read(&wire.Read{Ops: checks[1:]}), s.Read(&wire.Read{Ops: checks}); within.GetRefusal() != nil || past.GetRefusal().GetCause() != want {
			t.Errorf("at level %d checks within the limit get %v, and past it %v", level, within.GetRefusal(), past.GetRefusal())
		}
	}
}

func TestAPeekPassesOverALargeBacklogAStretchAtATime(t *testing.T) {
	s, payload := fsmtest.New(t, New, &wire.Plan{Features: fsm.Level2}).Machine, strings.Repeat("x", 1<<20)
	for n := range int64(20) {
		mustApply(t, s, executeCommand(n, []*wire.Op{{Kind: wire.Op_EMIT, Event: &api.Event{Aggregateid: "stuck", Payload: payload}}}))
	}
	mustApply(t, s, executeCommand(20, opsOf("emit free placed")))
	peek, stretches := &wire.OutboxCall_Peek{Limit: 9, Skip: []string{"stuck"}}, 1
	answer := s.Peek(peek)
	for ; answer.GetResume() != 0; stretches++ {
		peek.From = answer.GetResume()
		answer = s.Peek(peek)
	}
	if got := tellEvents(answer); got != "of 21: 21=free/placed" || stretches != 3 {
		t.Errorf("%d stretches give %s", stretches, got)
	}
}

func TestLargeValuesMakeAReadBroad(t *testing.T) {
	s := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 30}).Machine
	mustApply(t, s, executeCommand(1, append(opsOf("put small 1"), &wire.Op{Kind: wire.Op_PUT, Key: "large", Value: make([]byte, narrowBytes)})))
	for ops, want := range map[string]bool{"get large": false, "scan small": false, "get large, get small": true, "scan l, scan s": true} {
		if s.ReadsOver(9, opsOf(ops)) != want {
			t.Errorf("%s is broad: %t", ops, !want)
		}
	}
}
