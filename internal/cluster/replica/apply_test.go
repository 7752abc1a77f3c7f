package replica

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// credulous is a machine that takes any snapshot, and whose own is one chunk.
type credulous struct {
	Machine
	onSnapshot func()
}

func (c credulous) Snapshot() iter.Seq[*wire.Chunk] {
	if c.onSnapshot != nil {
		c.onSnapshot()
	}
	return slices.Values([]*wire.Chunk{{}})
}

func (credulous) Restore(chunks iter.Seq[*wire.Chunk]) error {
	chunks(func(*wire.Chunk) bool { return true })
	return nil
}

func TestASnapshotThatCannotBeReadToItsEndStopsTheReplica(t *testing.T) {
	for name, each := range map[string]struct {
		rest  io.Reader
		newer bool
	}{
		"cut behind a length": {strings.NewReader("\x02"), false},
		"cut in a chunk":      {strings.NewReader("\x02\x0a"), false},
		"cut in a length":     {strings.NewReader("\x80"), true},
		"unreadable":          {iotest.ErrReader(syscall.EIO), true},
		"with a new field":    {strings.NewReader("\x03\x98\x06\x01\x00"), true},
	} {
		var failure error
		a := newApplier(credulous{}, 16, nil, func(err error) { failure = err })
		err := a.Restore(io.NopCloser(io.MultiReader(strings.NewReader("\x00"), each.rest)))
		if err == nil || !errors.Is(failure, ErrDamaged) || errors.Is(failure, fsm.ErrUnreadable) != each.newer || a.waitFor(t.Context(), 0) == nil {
			t.Errorf("one that is %s gave %v, and the node fails with %v", name, err, failure)
		}
	}
}

func TestAnEntryThatHasChangedInMemoryIsDamageAndIsNotApplied(t *testing.T) {
	data, err := EncodeCommand(new(trio).write("key"))
	if err != nil {
		t.Fatal(err)
	}
	data = SealEntry(data)
	for at := range data {
		var failure error
		a := newApplier(NewState(shard.New()), 16, nil, func(err error) { failure = err })
		a.Apply(&raft.Log{Index: 3, Data: flipped(data, at, 0)})
		if !errors.Is(failure, ErrDamaged) || errors.Is(failure, fsm.ErrUnreadable) || a.position() != 0 {
			t.Errorf("with byte %d flipped it is at entry %d, and fails with %v", at, a.position(), failure)
		}
	}
}

type fullSink struct {
	raft.SnapshotSink
	full, closed bool
}

func (s *fullSink) Cancel() error { return nil }
func (s *fullSink) Close() error  { s.closed = true; return nil }

func (s *fullSink) Write(data []byte) (int, error) {
	if s.full {
		return 0, syscall.ENOSPC
	}
	return len(data), nil
}

func TestASnapshotIsKeptOnlyIfItAndTheLogAreWritten(t *testing.T) {
	for sink, synced := range map[*fullSink]error{{full: true}: nil, {}: syscall.ENOSPC} {
		taken, _ := newApplier(credulous{}, 16, func() error { return synced }, nil).Snapshot()
		if err := taken.Persist(sink); !errors.Is(err, syscall.ENOSPC) || sink.closed {
			t.Errorf("%+v: got %v", sink, err)
		}
	}
}

func TestASnapshotLeavesTheEntriesThatAnAppendMayFollow(t *testing.T) {
	g := newGrowth(1)
	g.add(trailingBytes)
	if trailing, due := g.reset(); !due || trailing <= entriesPerAppend {
		t.Errorf("due %t, trailing %d", due, trailing)
	}
}

type appliedFuture struct {
	raft.ApplyFuture
	applied
}

func (appliedFuture) Error() error    { return nil }
func (f appliedFuture) Response() any { return f.applied }

func TestEachProposalInAnEntryGetsItsOwnResult(t *testing.T) {
	results := []*wire.Result{{}, {}, {}, {}}
	for _, failure := range []error{nil, ErrDamaged} {
		var batch []proposal
		for _, commands := range []int{1, 0, 2, 1} {
			batch = append(batch, proposal{commands: commands, done: make(chan outcome, 1)})
		}
		new(Group).deliver(batch, appliedFuture{applied: applied{results: results, err: failure}})
		for i, want := range []*wire.Result{results[0], nil, results[1], results[3]} {
			if got := <-batch[i].done; !errors.Is(got.err, failure) || failure == nil && got.result != want {
				t.Errorf("with the failure %v, proposal %d got another's result, or %v", failure, i, got.err)
			}
		}
	}
}

func TestAStateFromAPeerIsNoSecondOpinionUntilItIsConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		last, lastTerm := uint64(2), uint64(1)
		expect := func(inherited bool) {
			for _, entries := range [][]*wire.RaftCall_Entry{{{Term: 2, Data: digestEntry}}, nil} {
				_, err := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Term: 2, LastIndex: last, LastTerm: lastTerm,
					Committed: last + uint64(len(entries)), Entries: entries}})
				s.must(err)
				last, lastTerm = last+uint64(len(entries)), 2
			}
			synctest.Wait()
			if digest := s.LatestDigest(); digest.GetIndex() != last || digest.GetInherited() != inherited || digest.GetHash() != Digest(s.config.Machine) {
				t.Errorf("at entry %d its digest is %v", last, digest)
			}
		}
		expect(false)
		var body bytes.Buffer
		size, err := WriteSnapshot(&body, s.config.Machine.Snapshot())
		s.must(err)
		last = 50
		_, err = s.handle(incoming{from: s.members[1], body: &body, RaftCall: &wire.RaftCall{Kind: wire.RaftCall_SNAPSHOT, Term: 2, LastIndex: last, LastTerm: 2,
			Snapshot: &wire.RaftCall_Snapshot{Version: 1, Size: size, ConfigurationIndex: 1, Configuration: raft.EncodeConfiguration(raft.Configuration{Servers: s.configuration()})}}})
		s.must(err)
		expect(true)
		expect(true)
		s.ConfirmDigest()
		expect(false)
	})
}

func TestADigestIsOfTheWholeStateAtItsEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, machine := trio{t: t}, NewState(shard.New())
		_, err := machine.Apply([]*wire.Command{{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Quota: 1 << 30}}}}})
		c.must(err)
		g := &Group{applier: newApplier(machine, 16, nil, c.must)}
		g.life, g.end = context.WithCancel(t.Context())
		var want string
		for _, index := range []uint64{3, 5} { // nobody hashes meanwhile
			g.applier.Apply(&raft.Log{Index: index, Data: digestEntry})
			want = Digest(machine)
			data, err := EncodeCommand(c.write(want))
			c.must(err)
			g.applier.Apply(&raft.Log{Index: index + 1, Data: SealEntry(data)})
		}
		go g.hashStates()
		g.applier.toHash <- frozenState{7, Image{Chunks: func(func(*wire.Chunk) bool) { g.end() }}}
		synctest.Wait()
		if digest := g.LatestDigest(); digest.GetIndex() != 5 || digest.GetHash() != want || want == Digest(machine) {
			t.Errorf("its digest is %v, want %s", digest, want)
		}
	})
}

func TestAFreezeNoticesAnEntryThatSlipsInAndEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		if _, err := s.Freeze(t.Context()); err == nil {
			t.Error("a follower has frozen")
		}
		s.lead()
		s.config.Machine = credulous{onSnapshot: func() { s.must(s.raft.Apply(SealEntry(nil), 0).Error()) }}
		frozen, err := s.Freeze(t.Context())
		s.must(err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !frozen.Moved() {
			t.Error("an entry that applied while the state was taken goes unnoticed")
		}
		if _, err := s.Propose(ctx, s.write("key")); err != nil {
			t.Errorf("a freeze that nobody releases holds writes back: %v", err)
		}
	})
}
