package replica

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// A record that claims too much has a sound node delete its data, and one that claims too little lets an older copy vote.
func TestARecordClaimsJustWhatAMessageVouchesFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		for i, each := range []struct {
			kind                  wire.RaftCall_Kind
			ofCaller, ofAgreement *wire.Progress
		}{
			{wire.RaftCall_APPEND, &wire.Progress{Term: 4, Voted: true, Index: 3, Run: 8}, &wire.Progress{Term: 4, Index: 7, Run: 9}},
			{wire.RaftCall_VOTE, &wire.Progress{Term: 4, Index: 3, Run: 8}, &wire.Progress{Term: 4, Voted: true, Run: 9}},
			{wire.RaftCall_PRE_VOTE, nil, nil},
		} {
			call := func() *wire.RaftCall {
				return &wire.RaftCall{Kind: each.kind, Term: 4, LastIndex: 6, LastTerm: 4, Committed: 5, Synced: 3, Run: 8,
					Entries: []*wire.RaftCall_Entry{{Term: 4, Type: uint32(raft.LogNoop)}}}
			}
			caller, callee := Member{fmt.Sprint("caller", i), "d", 2}, Member{fmt.Sprint("callee", i), "d", 2}
			for _, told := range []*wire.Progress{nil, each.ofCaller} {
				reply, err := s.handleWitnessed(incoming{from: caller, RaftCall: call()})
				if err != nil || !proto.Equal(s.seen(caller), each.ofCaller) || !proto.Equal(reply.GetSeen(), told) || reply.GetRun() != s.store.disk.run {
					t.Errorf("%v: it has seen the caller at %v, and replies %v: %v", each.kind, s.seen(caller), reply, err)
				}
			}
			for _, step := range []struct {
				yes        bool
				told, seen *wire.Progress
			}{{false, nil, nil}, {true, nil, each.ofAgreement}, {true, each.ofAgreement, each.ofAgreement}} {
				s.play(func(string, *wire.RaftCall) *wire.RaftReply {
					return &wire.RaftReply{Term: 4, Yes: step.yes, LastIndex: 50, Run: 9} // its log goes on with another leader's entries
				})
				sent := call()
				_, err := s.transport.call(callee.id(), sent)
				if err != nil || !proto.Equal(s.seen(callee), step.seen) || !proto.Equal(sent.GetSeen(), step.told) || sent.GetRun() != s.store.disk.run {
					t.Errorf("%v, answered %t: it sent %v, and has seen %v: %v", each.kind, step.yes, sent, s.seen(callee), err)
				}
			}
			if s.seen(Member{callee.Node, "new", 2}) != nil || s.seen(Member{callee.Node, "d", 3}) != nil {
				t.Errorf("%v: a successor inherits the record", each.kind)
			}
		}
	})
}

func TestAReplicaThatIsToldThatItHasGoneBackTakesNoPart(t *testing.T) {
	ahead := &wire.Progress{Term: 2}
	for name, message := range map[string]func(*scripted) error{
		"a call": func(s *scripted) error {
			_, err := s.handleWitnessed(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Kind: wire.RaftCall_VOTE, Term: 3, LastIndex: 2, LastTerm: 1, Seen: ahead}})
			return err
		},
		"a refusal": func(s *scripted) error {
			_, err := s.transport.call(s.members[1].id(), &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE})
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newScripted(t, func(string, *wire.RaftCall) *wire.RaftReply { return &wire.RaftReply{Seen: ahead} })
			var failure error
			s.store.disk.Fail = func(err error) { failure = err }
			if err := message(s); err == nil || !errors.Is(failure, ErrNoTrace) || s.store.hardState().term != 1 || s.config.Network.sync() == nil {
				t.Errorf("%s gave %v, and the node fails with %v in term %d", name, err, failure, s.store.hardState().term)
			}
		})
	}
}

func TestAnAppendVouchesOnlyForWhatItsSenderHasSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		vouched := make(chan uint64, 1)
		s := newScripted(t, func(to string, call *wire.RaftCall) *wire.RaftReply {
			vouched <- call.GetSynced()
			return agree(to, call)
		})
		_, err := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Term: 2, LastIndex: 2, LastTerm: 1, Committed: 3,
			Entries: []*wire.RaftCall_Entry{{Term: 2, Type: uint32(raft.LogNoop)}, {Term: 2, Type: uint32(raft.LogNoop)}}}})
		s.must(err)
		for _, want := range []uint64{0, 3} {
			s.must(s.transport.AppendEntries(s.members[2].id(), "", &raft.AppendEntriesRequest{Term: 2, LeaderCommitIndex: 3}, new(raft.AppendEntriesResponse)))
			if got := <-vouched; got != want {
				t.Errorf("it vouches for entry %d, want %d", got, want)
			}
			s.must(s.store.disk.sync())
		}
	})
}

// use opens the specimen's disk for a while, and then loses power.
func (s *specimen) use(do func(*store) error) {
	s.t.Helper()
	disk, err := OpenDisk(s.config())
	s.must(err)
	s.must(errors.Join(do(disk.store("g")), disk.Close()))
}

func snapshotAt(s *store, index, term uint64) error {
	sink, err := s.snapshots.Create(raft.SnapshotVersionMax, index, term, raft.Configuration{}, 1, transport{})
	if err != nil {
		return err
	}
	return sink.Close()
}

func TestARecordOfAnEarlierRunIsHeldAgainstTheStart(t *testing.T) {
	newSpecimen(t).use(func(s *store) error {
		expect := func(since, run, index uint64, behind bool) {
			err := s.disk.Confront("n2", &wire.Witness{Group: "g", Since: since, Progress: &wire.Progress{Term: 5, Voted: true, Index: index, Run: run}})
			if errors.Is(err, ErrNoTrace) != behind {
				t.Errorf("entry %d of replica %d, seen in this run: %t, gave %v", index, since, run == s.disk.run, err)
			}
		}
		err := s.StoreLog(entryAt(91, 5))
		expect(0, 0, 90, false)
		expect(0, 0, 91, true)
		expect(0, s.disk.run, 91, false)
		expect(0, s.disk.run, 92, true)
		expect(3, 0, 1, true)
		err = errors.Join(err, snapshotAt(s, 200, 5), s.DeleteRange(21, 91))
		expect(0, s.disk.run, 200, false)
		return err
	})
}

func TestALogThatIsPutBackIsBehindTheNodesOwnRecord(t *testing.T) {
	s := newSpecimen(t)
	path := filepath.Join(s.dir, "g", logFile)
	for _, step := range []struct {
		what      string
		anyFormat bool
		do        func(*store) error
	}{
		{"a term", true, func(s *store) error { return s.SetUint64([]byte(termKey), 6) }},
		{"a vote", true, func(s *store) error {
			return errors.Join(s.SetUint64([]byte(voteTermKey), 6), s.Set([]byte(voteCandidateKey), []byte("n3/d")))
		}},
		{"a checkpoint", false, func(s *store) error { return errors.Join(s.StoreLog(entryAt(91, 6)), s.disk.Checkpoint()) }},
		{"", false, func(s *store) error { return errors.Join(s.StoreLog(entryAt(92, 6)), s.disk.sync()) }},
		{"a start that emptied the journal", false, func(*store) error { return nil }},
	} {
		before, err := os.ReadFile(path)
		if s.use(step.do); step.what == "" {
			continue
		}
		after, afterErr := os.ReadFile(path)
		s.must(errors.Join(err, afterErr, os.WriteFile(path, before, 0o600)))
		config := s.config()
		config.Unsealed = step.anyFormat
		replicas, _ := Verify(config)
		if _, err := OpenDisk(config); !errors.Is(err, ErrDamaged) || !errors.Is(replicas[0].Err, ErrDamaged) {
			t.Fatalf("from before %s, a start says %v and Verify %v", step.what, err, replicas[0].Err)
		}
		s.must(os.WriteFile(path, after, 0o600))
	}
}

func TestALossOfPowerLeavesNoReplicaBehindItsOwnRecord(t *testing.T) {
	s := newSpecimen(t)
	// A record that goes back has to be synced before the log does.
	cut := func(s *store, from, through uint64) error {
		if err := s.DeleteRange(from, through); err != nil || s.disk.witnesses.Dirty() {
			return errors.Join(err, errors.New("the record is not synced"))
		}
		return nil
	}
	for _, step := range []func(*store) error{
		func(s *store) error { return errors.Join(s.StoreLog(entryAt(91, 5)), s.SetUint64([]byte(termKey), 6)) },
		func(s *store) error { return cut(s, 90, 90) },
		func(s *store) error { return errors.Join(cut(s, 80, 89), s.DeleteRange(21, 30)) },
		func(s *store) error { return errors.Join(snapshotAt(s, 25, 6), cut(s, 31, 79)) },
		func(s *store) error { return errors.Join(s.StoreLog(entryAt(200, 6)), s.SetUint64([]byte(termKey), 7)) },
		func(s *store) error {
			return s.disk.witnesses.Set(&wire.Witness{Group: "g", Since: 9, Progress: &wire.Progress{Term: 99}})
		},
		func(s *store) error {
			return s.disk.Confront("n2", &wire.Witness{Group: "g", Progress: &wire.Progress{Term: 7, Index: 25}}) // of its snapshot
		},
	} {
		s.use(step)
	}
}

func TestRecordsAreSyncedEverySecondAndAtACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		for term, wait := range []func(){func() { s.must(s.store.disk.Checkpoint()) }, func() { <-time.After(time.Second) }} {
			s.must(s.see(s.members[1], &wire.Progress{Term: uint64(term)}))
			wait()
			if synctest.Wait(); s.store.disk.witnesses.Dirty() {
				t.Errorf("record %d is not synced", term)
			}
		}
	})
}

func TestAReplicaThatHasRunGetsNoEmptyLog(t *testing.T) {
	s := newSpecimen(t)
	disk, err := OpenDisk(DiskConfig{Dir: s.dir}) // by an identity from before the replica
	s.must(err)
	defer disk.Close()
	if err := disk.Add("g", 0); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	// Its successor gets one, also after a crash that came before the identity was written.
	s.must(disk.Add("g", 4))
	s.must(errors.Join(disk.Drop("g", func() error { return nil }), disk.Add("g", 4)))
}
