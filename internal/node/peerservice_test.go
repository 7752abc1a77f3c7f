package node

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/wire"
)

func serviceOf(dir *dataDir, m *member) peerService {
	s := peerService{bootstrap: &bootstrap{dir: dir, logger: quiet}, member: new(atomic.Pointer[member])}
	s.member.Store(m)
	return s
}

// callFrom is the context of a call from one who may be any node, or else none.
func callFrom(t *testing.T, trusted bool, to string) context.Context {
	t.Helper()
	var who security.Peer
	if trusted {
		_, who, _ = new(security.Keyring).AcceptPeer(t.Context(), nil)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	t.Cleanup(cancel)
	return metadata.NewIncomingContext(grpcpeer.NewContext(ctx, &grpcpeer.Peer{Addr: peerAddress{who: who}}), metadata.Pairs(addresseeKey, to))
}

func TestThePeerPortServesOnlyCallsFromMembersToThisMember(t *testing.T) {
	m, _ := running(t)
	s, own := serviceOf(m.dir, m), addressee(m.cluster, "n1")
	for ctx, want := range map[context.Context]codes.Code{
		callFrom(t, true, own):                        codes.OK,
		callFrom(t, false, own):                       codes.PermissionDenied,
		callFrom(t, true, addressee(m.cluster, "n2")): codes.FailedPrecondition,
		callFrom(t, true, addressee("other", "n1")):   codes.FailedPrecondition,
	} {
		description, err := s.Describe(ctx, nil)
		if status.Code(err) != want || err == nil && (description.GetDirectory() != "d-n1" || description.GetLevel() != fsm.Features) {
			t.Errorf("got %v, %v, want %v", description, err, want)
		}
	}
	for _, change := range []func(context.Context, *wire.Member) (*wire.RosterAnswer, error){s.Claim, s.Abandon} {
		_, unknown := change(callFrom(t, false, ""), &wire.Member{Node: "n2", Directory: "d", Address: m.dialer.listed["n2"]})
		_, garbled := change(callFrom(t, true, ""), &wire.Member{Node: "n2", Directory: "d/7", Address: m.dialer.listed["n2"]})
		if status.Code(unknown) != codes.PermissionDenied || status.Code(garbled) != codes.InvalidArgument {
			t.Errorf("got %v and %v", unknown, garbled)
		}
	}
	later := initialMember("n2")
	later.Roster.Version = 2
	for _, trusted := range []bool{false, true} {
		_, err := s.Introduce(callFrom(t, trusted, ""), &wire.IntroduceRequest{Caller: later})
		if heard := m.router.Roster().GetVersion() == 2; err != nil || heard != trusted {
			t.Errorf("trusted %t, heard %t: %v", trusted, heard, err)
		}
	}
}

func TestANodeThatIsStartingNotesCallsAndGivesItsRecords(t *testing.T) {
	s := serviceOf(dirWith(t, unused("n1")), nil)
	if _, err := s.Describe(callFrom(t, true, addressee(threeNodes().GetCluster(), "n1")), nil); err == nil || s.bootstrap.calledBy.Load() == nil {
		t.Errorf("a running cluster's call goes unnoted: %v", err)
	}
	dir := bootstrapped(t)
	records, err := witness.Open(dir.logs())
	must(t, err)
	must(t, errors.Join(records.Set(&wire.Witness{Node: "n2", Directory: "d-n2"}), records.Set(&wire.Witness{Node: "n3", Directory: "d-n3"}), records.Close()))
	for after := range uint64(3) {
		answer, err := serviceOf(dir, nil).Introduce(t.Context(), &wire.IntroduceRequest{RosterAfter: after, WitnessesOf: "d-n3"})
		if given := answer.GetWitnesses(); err != nil || len(given) != 1 || given[0].GetNode() != "n3" || answer.GetRosterVersion() != 1 {
			t.Errorf("after roster %d it answers %v: %v", after, answer, err)
		}
	}
}

func TestANodeThatCannotNoteANewcomerTakesNoneIn(t *testing.T) {
	m, _ := running(t)
	must(t, os.Symlink("no/such/folder", m.dir.notePath()))
	alone := &member{dir: m.dir, dialer: dialerTo(t, m.dir), router: m.router}
	answer, err := serviceOf(m.dir, alone).Claim(callFrom(t, true, ""), &wire.Member{Node: "n2", Directory: "d", Address: m.dialer.listed["n2"]})
	if answer.GetObjection() == "" {
		t.Errorf("it answers %v: %v", answer, err)
	}
}
