package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/observe/buildinfo"
	"github.com/decree/decree/internal/wire"
)

type fakeReplica struct {
	digest                      *wire.Digest
	found                       error
	scrubs, requests, confirmed int
}

func (r *fakeReplica) Scrub(context.Context) error          { r.scrubs++; return r.found }
func (r *fakeReplica) Leading() bool                        { return true }
func (r *fakeReplica) RequestDigests(context.Context) error { r.requests++; return nil }
func (r *fakeReplica) LatestDigest() *wire.Digest           { return r.digest }
func (r *fakeReplica) ConfirmDigest()                       { r.confirmed++ }

type describing struct {
	wire.PeerClient
	description *wire.Description
}

func (d describing) Describe(context.Context, *wire.DescribeRequest, ...grpc.CallOption) (*wire.Description, error) {
	return d.description, nil
}

// scrubbing runs a chore for some scrub intervals, and returns why the node fails.
func scrubbing(t *testing.T, r *wire.Roster, peers map[string]*peer, chore func(context.Context, *member)) (failure error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		m := &member{config: Config{ScrubInterval: time.Second}, router: route.New(nil, nil, nil), logger: quiet,
			scrubbing: make(chan struct{}, 1), fail: func(err error) { failure = err }}
		m.router.Reroute(r, nil)
		m.peers.Store(&peers)
		ctx, cancel := context.WithTimeout(t.Context(), 3100*time.Millisecond)
		defer cancel()
		chore(ctx, m)
	})
	return failure
}

func TestOnlyAMajorityOfIndependentHashesJudgesAReplica(t *testing.T) {
	// Each word is a replica's hash, the first being its own.
	for hashes, want := range map[string]string{
		"a":                       "confirmed",
		"a a b":                   "confirmed",
		"a a down":                "confirmed",
		"a b b":                   "damaged",
		"a:inherited b b":         "damaged",
		"a b c":                   "open",
		"a b down":                "open",
		"a b":                     "open",
		"a a b b":                 "open",
		"a b b down down":         "open",
		"a b b:inherited":         "open",
		"a:inherited a b":         "open",
		"a:inherited a down":      "open",
		"a:inherited a:inherited": "open",
		"a:inherited a":           "confirmed",
		"a b b:later":             "open",
		"a b b:earlier":           "open",
		"a b b:version":           "open",
		"a b b:replaced":          "open",
		"a b c b:leaving":         "open",
	} {
		r, peers := &wire.Roster{Groups: []*wire.ReplicaSet{{Group: shard0}}}, map[string]*peer{}
		group := &fakeReplica{}
		for i, word := range strings.Fields(hashes) {
			hash, flaw, _ := strings.Cut(word, ":")
			node, digest := fmt.Sprint("n", i+1), &wire.Digest{Index: 7, Hash: hash, Inherited: flaw == "inherited"}
			said, list := &wire.Description{Version: buildinfo.Version(), Digests: map[string]*wire.Digest{shard0: digest}}, &r.Groups[0].Wanted
			switch flaw {
			case "later":
				digest.Index++
			case "earlier":
				digest.Index--
			case "version":
				said.Version = "another"
			case "replaced":
				said.Directory = "former"
			case "leaving":
				list = &r.Groups[0].Leaving
			}
			r.Members, *list = append(r.Members, &wire.Member{Node: node}), append(*list, &wire.Assignment{Node: node})
			if hash != "down" {
				peers[node] = &peer{Peer: route.NewPeer(describing{description: said}, time.Second, quiet)}
			}
			if i == 0 {
				group.digest = digest
			}
		}
		err := scrubbing(t, r, peers, func(ctx context.Context, m *member) { m.compare(ctx, shard0, group) })
		if errors.Is(err, replica.ErrNoTrace) != (want == "damaged") || (group.confirmed > 0) != (want == "confirmed") {
			t.Errorf("%s should be %s: it is confirmed %d times, and fails with %v", hashes, want, group.confirmed, err)
		}
	}
}

func TestAScrubStopsTheNodeOnlyForDamageAndHashesOnlyAtLevel2(t *testing.T) {
	for _, each := range []struct {
		level            uint32
		found, failure   error
		scrubs, requests int
	}{
		{fsm.Level1, nil, nil, 3, 0},
		{fsm.Level2, nil, nil, 3, 3},
		{fsm.Level2, syscall.EMFILE, nil, 3, 3},
		{fsm.Level2, replica.ErrDamaged, replica.ErrDamaged, 1, 0},
	} {
		group := &fakeReplica{found: each.found}
		err := scrubbing(t, &wire.Roster{Level: each.level}, nil, func(ctx context.Context, m *member) { m.scrub(ctx, group) })
		if !errors.Is(err, each.failure) || group.scrubs != each.scrubs || group.requests != each.requests {
			t.Errorf("%+v: got %+v, and %v", each, group, err)
		}
	}
}

func TestAScrubNoticesThatTheJournalIsGone(t *testing.T) {
	m, life, err := start(t, dialerTo(t, bootstrapped(t), fakePeer{}, fakePeer{}), 10*time.Millisecond)
	must(t, err)
	must(t, os.Remove(filepath.Join(m.dir.logs(), "journal-1")))
	select {
	case <-life.Done():
	case <-time.After(20 * time.Second):
	}
	if !repairable(context.Cause(life)) {
		t.Errorf("it stops with %v", context.Cause(life))
	}
}
