package replica_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// fuzzed is a kind of state machine, and a log that fills each part of its state.
type fuzzed struct {
	fresh func() replica.Machine
	log   []*wire.Command
}

func fuzzedMachines() []fuzzed {
	id := func(n uint64) *wire.Id { return &wire.Id{Expires: int64(n) * int64(time.Second), High: n} }
	branch := func(n uint64) *wire.BranchId { return &wire.BranchId{Attempt: id(n)} }
	found := &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{
		Plan: &wire.Plan{Quota: 1 << 20, NameRetention: int64(2 * time.Second)}}}}
	yes := []*wire.BranchVote{{Participant: "s", Value: wire.BranchVote_PREPARED, Member: true}}
	return []fuzzed{
		{func() replica.Machine { return replica.NewState(shard.New()) }, []*wire.Command{
			found,
			{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: id(1), Ops: []*wire.Op{
				{Kind: wire.Op_PUT, Key: "a", Value: []byte("7")}, {Kind: wire.Op_PUT, Key: "b"}}}}},
			{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch(2), Ops: []*wire.Op{
				{Kind: wire.Op_VERSION, Key: "b", Version: 2}, {Kind: wire.Op_DELETE, Key: "b"}}}}},
			{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch(2), Commit: true}}},
			{Now: 1, Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch(3), Ops: []*wire.Op{
				{Kind: wire.Op_ADD, Key: "a", Number: -2, Min: new(int64(0))}, {Kind: wire.Op_PUT, Key: "c"},
				{Kind: wire.Op_GET, Key: "d"}, {Kind: wire.Op_SCAN, Key: "c", Limit: 1, PageBytes: 99}}}}},
		}},
		{func() replica.Machine { return replica.NewState(coordinator.New()) }, []*wire.Command{
			found,
			{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id(1), Votes: yes, Close: true,
				Request: &wire.Request{Id: id(2), Name: "n", Body: []byte("b")}}}},
			{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: id(3), Name: "m", Timeout: int64(time.Minute), Lease: int64(2 * time.Second)}}},
			{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id(3), Votes: yes}}},
			{Kind: &wire.Command_Renew{Renew: &wire.Renew{Attempt: id(3)}}},
			{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id(4), Refusal: &wire.Refusal{Cause: api.Cause_conflict}}}},
			{Kind: &wire.Command_Resolve{Resolve: &wire.Resolve{Attempts: []*wire.Id{id(5)}}}},
			{Kind: &wire.Command_Swept{Swept: &wire.Swept{Participant: "s", Commits: 1, Unfinished: []*wire.Id{id(1)}}}},
			{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: "db", Identity: "i"}}},
			{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id(6), Close: true, Request: &wire.Request{Id: id(6)},
				Votes: []*wire.BranchVote{{Participant: "db", Identity: "i", Xid: 9, Value: wire.BranchVote_PREPARED, Member: true}}}}},
			{Kind: &wire.Command_Audited{Audited: &wire.Audited{Heuristics: []*wire.Audit{
				{Resource: "db", Branch: branch(7), Xid: 7}, {Resource: "db", Branch: branch(8), Xid: 8}}}}},
			{Kind: &wire.Command_Dismiss{Dismiss: &wire.Dismiss{Attempt: id(7)}}},
			{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: "db"}}},
			{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: math.MaxInt64}}},
		}},
	}
}

// FuzzEntry seals its input, since a fuzzer would never get past the checksum.
// A command is refused as unreadable, or does the same on a replica that has
// just been restored as on one that has not.
func FuzzEntry(f *testing.F) {
	machines := fuzzedMachines()
	for _, m := range machines {
		entry, err := proto.Marshal(&wire.Entry{Commands: m.log})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(entry)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		sealed := replica.SealEntry(slices.Clone(data))
		commands, err := replica.DecodeEntry(sealed)
		sealed[len(sealed)/2] ^= 1
		if _, err := replica.DecodeEntry(sealed); err == nil {
			t.Fatal("an entry with a flipped bit was accepted")
		}
		if !readable(t, err) {
			return
		}
		for _, m := range machines {
			m.applyBesideARestoredCopy(t, m.fresh(), commands)
		}
	})
}

// FuzzSnapshot requires that a snapshot is refused, or gives a state that can
// be saved, restored and run on.
func FuzzSnapshot(f *testing.F) {
	machines := fuzzedMachines()
	for _, m := range machines {
		machine := m.fresh()
		if _, err := machine.Apply(m.log); err != nil {
			f.Fatal(err)
		}
		f.Add(snapshotBytes(f, machine))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, m := range machines {
			if machine := m.fresh(); replica.ReadSnapshot(bytes.NewReader(data), machine) == nil {
				m.applyBesideARestoredCopy(t, machine, m.log)
			}
		}
	})
}

func (m fuzzed) applyBesideARestoredCopy(t *testing.T, machine replica.Machine, commands []*wire.Command) {
	t.Helper()
	for _, command := range commands {
		restored := m.fresh()
		if err := replica.ReadSnapshot(bytes.NewReader(snapshotBytes(t, machine)), restored); err != nil {
			t.Fatalf("a machine cannot read its own snapshot: %v", err)
		}
		want, err := machine.Apply([]*wire.Command{command})
		if !readable(t, err) {
			return
		}
		got, err := restored.Apply([]*wire.Command{command})
		if err != nil || !proto.Equal(got[0], want[0]) {
			t.Fatalf("{%v} gives %v, but %v, %v after a restore", command, want, got, err)
		}
		if replica.Digest(restored) != replica.Digest(machine) {
			t.Fatalf("{%v} leaves another state after a restore", command)
		}
	}
}

func readable(t *testing.T, err error) bool {
	t.Helper()
	if err != nil && !errors.Is(err, fsm.ErrUnreadable) {
		t.Fatalf("the error does not say that the data is unreadable: %v", err)
	}
	return err == nil
}

func snapshotBytes(tb testing.TB, machine replica.Machine) []byte {
	tb.Helper()
	var data bytes.Buffer
	if _, err := replica.WriteSnapshot(&data, machine.Snapshot()); err != nil {
		tb.Fatal(err)
	}
	return data.Bytes()
}
