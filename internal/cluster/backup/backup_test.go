package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

var errFault = errors.New("a fault")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeGroup's state is a number of chunks, which grows with each write.
type fakeGroup struct {
	replica.Log
	chunks, held int
	deposed      bool
	meanwhile    func() // runs once, within a Freeze
}

func (g *fakeGroup) ReadBarrier(context.Context) error {
	if g.deposed {
		return replica.ErrNotLeader
	}
	return nil
}

func (g *fakeGroup) Freeze(ctx context.Context) (*replica.Frozen, error) {
	if err := g.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	if meanwhile := g.meanwhile; meanwhile != nil {
		g.meanwhile = nil
		meanwhile()
	}
	chunks := g.chunks
	g.held++
	return &replica.Frozen{Image: replica.Image{Chunks: slices.Values(slices.Repeat([]*wire.Chunk{{}}, chunks))}, Log: g,
		Release: sync.OnceFunc(func() { g.held-- }), Moved: func() bool { return g.chunks != chunks }}, nil
}

func TestASourceGivesOnlyTheStateThatItFirstFrozeAndThenSealed(t *testing.T) {
	// A step with "!" has to fail. One with "~" comes within the next FREEZE. A READ has to give the first state.
	for _, script := range []string{
		"FREEZE SEAL write READ",
		"FREEZE FREEZE SEAL FREEZE READ",
		"SEAL! READ!",
		"FREEZE READ!",
		"FREEZE write SEAL! READ!",
		"FREEZE depose SEAL! READ!",
		"depose FREEZE! SEAL!",
		"FREEZE write FREEZE SEAL!",
		"FREEZE~ write~ FREEZE SEAL!",
		"DROP FREEZE SEAL!",
		"DROP~ FREEZE SEAL!",
		"FREEZE SEAL DROP READ! FREEZE SEAL!",
		"FREEZE other other other other FREEZE SEAL!",
		"FREEZE other other other SEAL other READ",
		"FREEZE wait SEAL wait READ",
		"FREEZE SEAL wait wait READ!",
	} {
		synctest.Test(t, func(t *testing.T) {
			group := &fakeGroup{chunks: 1}
			source, others := NewSource(group), uint64(1)
			serve := func(id uint64, step string) (*wire.Result, error) {
				return source.Serve(t.Context(), &wire.Call{Kind: &wire.Call_Cut{Cut: &wire.Cut{Id: id, Step: wire.Cut_Step(wire.Cut_Step_value[step])}}})
			}
			var do func(string)
			do = func(word string) {
				<-time.After(time.Millisecond)
				switch step := strings.TrimRight(word, "!~"); {
				case strings.HasSuffix(word, "~"):
					earlier := group.meanwhile
					group.meanwhile = func() {
						if earlier != nil {
							earlier()
						}
						do(step)
					}
				case step == "write":
					group.chunks++
				case step == "depose":
					group.deposed = true
				case step == "wait":
					<-time.After(frozenLife * 2 / 3)
				case step == "other":
					others++
					_, err := serve(others, "FREEZE")
					must(t, err)
				default:
					if result, err := serve(1, step); (err != nil) != (step != word) || word == "READ" && len(result.GetPiece()) != 1 {
						t.Errorf("%s: %s gave %v, %v", script, word, result, err)
					}
				}
			}
			for word := range strings.FieldsSeq(script) {
				do(word)
			}
			for id := range others {
				source.drop(id + 1)
			}
			if group.held != 0 {
				t.Errorf("%s: %d holds remain", script, group.held)
			}
		})
	}
}

var twoGroups = &wire.ClusterConfig{Plan: &wire.Plan{
	Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"follower", "leader"}},
	Shards:      []*wire.Placement{{Group: "shard-0", Nodes: []string{"follower", "leader"}}}}}

// fakeLeader leads both groups, whose snapshots are their names twice over. Its level rises while a backup is taken.
type fakeLeader struct {
	fails func(step string) bool

	mu     sync.Mutex
	steps  map[string]int // of each cut and group
	sealed bool
}

func (l *fakeLeader) Call(_ context.Context, call *wire.Call) (*wire.Result, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	step := call.GetCut().GetStep().String()
	switch {
	case call.GetSurvey() != nil:
		step = "SURVEY"
	case call.GetRoster() != nil:
		step = "ROSTER"
	}
	count := func(group, step string) string { return fmt.Sprint(call.GetCut().GetId(), " ", group, " ", step) }
	done := func(step string) bool {
		return l.steps[count(route.Coordinator, step)] > 0 && l.steps[count("shard-0", step)] > 0
	}
	if l.fails(call.GetGroup()+" "+step) || step == "SEAL" && !done("FREEZE") || step == "READ" && !done("SEAL") ||
		step == "FREEZE" && l.steps[count(call.GetGroup(), "DROP")] > 0 {
		return nil, errFault
	}
	l.steps[count(call.GetGroup(), step)]++
	l.sealed = l.sealed || done("SEAL")
	result := &wire.Result{}
	if step == "READ" && l.steps[count(call.GetGroup(), step)] <= 2 {
		result.Piece = []byte(call.GetGroup())
	}
	if l.sealed {
		result.Roster = &wire.RosterAnswer{Roster: &wire.Roster{Level: fsm.Level2}}
	}
	return result, nil
}

// take returns all that was sent, and whether that ends with a checksum.
func take(t *testing.T, fails func(step string) bool) (file []byte, ended bool, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		leader := &fakeLeader{fails: fails, steps: map[string]int{}}
		router := route.New(twoGroups.GetPlan(), map[string]route.Node{"follower": route.Local{}, "leader": leader}, route.NewClock(rand.Uint64))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err = Take(ctx, router, twoGroups, func(piece *api.BackupPiece) error {
			if fails("send") {
				return errFault
			}
			file, ended = slices.Concat(file, piece.GetData(), piece.GetChecksum()), piece.GetChecksum() != nil
			return nil
		})
	})
	return file, ended, err
}

func open(t *testing.T, data []byte) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backup")
	must(t, os.WriteFile(path, data, 0o600))
	file, err := Open(path)
	if err == nil {
		t.Cleanup(func() { must(t, file.Close()) })
	}
	return file, err
}

func TestABackupIsWholeOrFails(t *testing.T) {
	const always = -1
	type fault struct {
		step  string
		time  int
		whole bool
	}
	faults := []fault{
		{"none", always, true}, {"shard-0 FREEZE", 1, true}, {"shard-0 SEAL", 1, true}, {"coordinator SEAL", 1, true}, {"shard-0 DROP", always, true},
		{"shard-0 SURVEY", always, false}, {"shard-0 FREEZE", always, false}, {"shard-0 SEAL", always, false}, {"coordinator SEAL", always, false},
		// A piece whose answer was lost cannot be asked for again.
		{"coordinator ROSTER", always, false}, {"coordinator READ", 1, false}, {"shard-0 READ", 2, false}, {"shard-0 READ", 3, false},
	}
	for piece := range 8 {
		faults = append(faults, fault{"send", piece + 1, false})
	}
	for _, each := range faults {
		times := 0
		data, ended, err := take(t, func(step string) bool {
			if step == each.step {
				times++
			}
			return step == each.step && (each.time == always || each.time == times)
		})
		if (err == nil) != each.whole || ended != each.whole {
			t.Fatalf("%+v: it has a checksum: %t, and fails with %v", each, ended, err)
		}
		if !each.whole {
			continue
		}
		file, err := open(t, data)
		must(t, err)
		for _, group := range []string{"shard-0", route.Coordinator} {
			var snapshot strings.Builder
			if err := file.WriteSnapshot(group, &snapshot); err != nil || snapshot.String() != group+group || !bytes.HasPrefix(data, []byte(firstLine(fsm.Level2))) {
				t.Errorf("%+v: %s is %q in %q: %v", each, group, snapshot.String(), data, err)
			}
		}
	}
}

func TestOnlyAWholeFileOfAKnownFormatOpens(t *testing.T) {
	sound, _, err := take(t, func(string) bool { return false })
	must(t, err)
	body := sound[:len(sound)-sha256.Size]
	summed := func(body []byte) []byte {
		sum := sha256.Sum256(body)
		return slices.Concat(body, sum[:])
	}
	files := map[string][]byte{
		"with more behind it":    slices.Concat(sound, []byte{0}),
		"of a newer format":      summed(slices.Concat([]byte(firstLine(fsm.Features+1)), body[firstLineBytes:])),
		"with a garbled header":  summed(framed([]byte(firstLine(fsm.Features)), []byte{0xff})),
		"with too large a piece": summed(append(framed(slices.Clone(body[:len(body)-1]), make([]byte, PieceBytes+1)), 0)),
	}
	for at := range sound {
		files[fmt.Sprint("cut at ", at)] = sound[:at]
		files[fmt.Sprint("flipped at ", at)] = slices.Concat(sound[:at], []byte{sound[at] ^ 3}, sound[at+1:])
	}
	for name, data := range files {
		if _, err := open(t, data); err == nil {
			t.Errorf("a file %s opens", name)
		}
	}
	file, err := open(t, sound)
	must(t, err)
	if err := file.WriteSnapshot("shard-0", file.file); err == nil {
		t.Error("a snapshot that cannot be written passes for copied")
	}
	must(t, os.Truncate(file.file.Name(), int64(len(body)-3)))
	if err := file.WriteSnapshot("shard-0", new(bytes.Buffer)); err == nil {
		t.Error("a snapshot that cannot be read passes for copied")
	}
}
