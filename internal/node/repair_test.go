package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

func TestOnlyDamageIsRepaired(t *testing.T) {
	for err, want := range map[error]bool{
		replica.Diverged(shard0, 1): true,
		syscall.ENOSPC:              false,
		fmt.Errorf("%w: %w", replica.ErrDamaged, fsm.ErrUnreadable): false,
	} {
		if repairable(err) != want {
			t.Errorf("%v is repairable: %t", err, !want)
		}
	}
}

// repairWith repairs n1, whose peers give one answer. One that is to be asked again ends the repair.
func repairWith(t *testing.T, dir *dataDir, answer *wire.RosterAnswer, failure error) (asked *wire.Member, _ error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var request atomic.Pointer[wire.Member]
	peer := fakePeer{change: func(damaged *wire.Member) (*wire.RosterAnswer, error) {
		if request.Swap(damaged) != nil && errors.Is(failure, errNoReply) {
			cancel()
		}
		return answer, failure
	}}
	config := Config{ID: "n1", Data: dir.path}
	for node, address := range dialerTo(t, dir, peer, peer).listed {
		config.Peers = append(config.Peers, node+"="+address)
	}
	must(t, dir.Close())
	err := repair(ctx, config, errors.New("rot"), quiet)
	return request.Load(), err
}

// damagedMember has a file in the place of its logs.
func damagedMember(t *testing.T) (_ *dataDir, data string) {
	t.Helper()
	dir := dirWith(t, initialMember("n1"))
	data = filepath.Join(dir.logs(), "precious")
	must(t, errors.Join(os.Mkdir(dir.logs(), 0o700), os.WriteFile(data, nil, 0o600)))
	return dir, data
}

func TestNothingIsDeletedBeforeTheClusterHasGivenItUp(t *testing.T) {
	granted := &wire.RosterAnswer{Roster: rosterAt(2, nil, nil)}
	for want, each := range map[string]struct {
		prepare func(*dataDir) error
		answer  *wire.RosterAnswer
		failure error
	}{
		"it is the only copy": {answer: &wire.RosterAnswer{Roster: granted.GetRoster(), Objection: "it is the only copy"}},
		"context canceled":    {failure: errNoReply},
		"whose version can":   {failure: status.Error(codes.Unimplemented, "")},
		"nothing shows":       {answer: granted, prepare: func(d *dataDir) error { return os.Remove(d.identityPath()) }},
		"damaged.new":         {answer: granted, prepare: func(d *dataDir) error { return os.Mkdir(d.damagePath()+".new", 0o700) }},
		"shard-0 has no majority": {answer: granted, prepare: func(d *dataDir) error {
			return d.update(func(i *wire.Identity) { i.Roster.Groups[1].Wanted = i.Roster.Groups[1].Wanted[:2] })
		}},
	} {
		dir, data := damagedMember(t)
		if each.prepare != nil {
			must(t, each.prepare(dir))
		}
		before, _ := readIdentity(dir.identityPath())
		_, err := repairWith(t, dir, each.answer, each.failure)
		if after, _ := readIdentity(dir.identityPath()); !says(err, want) || !exists(data) || !proto.Equal(before, after) {
			t.Errorf("got %v, want %q; it is %v, and has its data: %t", err, want, after, exists(data))
		}
	}
}

func TestARepairEndsAsANewDirectoryOrIsTakenUpAgain(t *testing.T) {
	dir, data := damagedMember(t)
	// A small group of which it has no replica is no obstacle.
	must(t, dir.update(func(i *wire.Identity) { i.Roster = rosterAt(1, nil, nil) }))
	granted := &wire.RosterAnswer{Roster: rosterAt(2, nil, nil)}
	block(t, dir.identityPath())
	_, err := repairWith(t, dir, granted, nil)
	if _, found := dir.read(); err == nil || !repairable(found) || exists(data) {
		t.Errorf("cut short by %v, it leaves %v, and its data: %t", err, found, exists(data))
	}
	must(t, os.Remove(dir.identityPath()+".new"))
	asked, err := repairWith(t, dir, granted, nil)
	must(t, err)
	after := stored(t, dir)
	want := &wire.Identity{Format: after.GetFormat(), Node: "n1", Directory: after.GetDirectory(), Repairing: true, Roster: granted.GetRoster()}
	if asked.GetDirectory() != "d-n1" || after.GetDirectory() == "d-n1" || !proto.Equal(after, want) {
		t.Errorf("it gave up %v, and is %v", asked, after)
	}
}

func TestAStartHoldsItsDirectoryAgainstEveryPeersRecords(t *testing.T) {
	for name, each := range map[string]struct {
		roster      *wire.Roster
		since, term uint64
		older       bool
	}{
		"as far as it is":                 {rosterAt(5, since(0), nil), 0, 1, false},
		"further":                         {rosterAt(5, since(0), nil), 0, 2, true},
		"of a replica that is leaving":    {rosterAt(5, nil, since(0)), 0, 2, true},
		"of a replica that it has lost":   {rosterAt(5, since(5), nil), 5, 1, true},
		"of a replica from after its day": {rosterAt(5, since(0), nil), 6, 1, true},
		"of a replica that it gave up":    {rosterAt(5, nil, nil), 5, 2, false},
		"of a replica's predecessor":      {rosterAt(5, since(4), nil), 2, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			// Only the roster names the witness, which is still starting.
			each.roster.Members[2].Address = fakePeer{late: true, introduce: func(request *wire.IntroduceRequest) *wire.Introduction {
				if request.GetWitnessesOf() != "d-n1" {
					return &wire.Introduction{}
				}
				return &wire.Introduction{Witnesses: []*wire.Witness{
					{Group: shard0, Since: each.since, Progress: &wire.Progress{Term: each.term}}, {Group: "coordinator"}}}
			}}.listen(t)
			dir := bootstrapped(t)
			must(t, dir.update(func(i *wire.Identity) { i.Roster = each.roster }))
			if _, _, err := start(t, dialerTo(t, dir, fakePeer{}), time.Hour); errors.Is(err, replica.ErrNoTrace) != each.older || !each.older && err != nil {
				t.Errorf("it starts with %v", err)
			}
		})
	}
}
