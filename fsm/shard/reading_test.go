package shard

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// past is a shard, and every commit that it has had.
type past struct {
	*fsmtest.Twin[*State]
	t        *testing.T
	ids      int64
	commits  []timedOps
	prepared map[int64]timedOps // with their proposals
}

type timedOps struct {
	at  uint64
	ops []*wire.Op
}

func newPast(t *testing.T, retention time.Duration) *past {
	t.Helper()
	p := &past{Twin: fsmtest.New(t, New, &wire.Plan{Features: fsm.Level2}), t: t, prepared: map[int64]timedOps{}}
	p.Alone = true
	p.Apply(&wire.Command{Kind: &wire.Command_Limit{Limit: &wire.Limits{SnapshotRetention: int64(retention)}}})
	return p
}

func lasting(n int64) *wire.Id { return fsm.ID{Expires: 1000 * time.Hour, High: uint64(n)}.Wire() }

func (p *past) execute(ops ...*wire.Op) uint64 {
	p.ids++
	decision := p.Apply(&wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: lasting(p.ids), Ops: ops}}}).GetEvaluation().GetDecision()
	if decision.GetTimestamp() != 0 {
		p.commits = append(p.commits, timedOps{decision.GetTimestamp(), ops})
	}
	return decision.GetTimestamp()
}

func (p *past) prepare(ops ...*wire.Op) int64 {
	p.ids++
	e := p.Apply(&wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: &wire.BranchId{Attempt: lasting(p.ids)}, Ops: ops}}}).GetEvaluation()
	if e.GetBlocked() == nil && e.GetRefusal() == nil {
		p.prepared[p.ids] = timedOps{e.GetTimestamp(), ops}
	}
	return p.ids
}

func (p *past) finish(n int64, commit bool, above uint64) {
	b := p.prepared[n]
	delete(p.prepared, n)
	if b.at += above; commit {
		p.commits = append(p.commits, b)
	}
	p.Apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: &wire.BranchId{Attempt: lasting(n)}, Commit: commit, Timestamp: b.at}}})
}

func (p *past) advance(now time.Duration, advance *wire.Advance) *wire.Evaluation {
	return p.Apply(&wire.Command{Now: int64(now), Kind: &wire.Command_Advance{Advance: advance}}).GetEvaluation()
}

// at runs the commits in the order of their timestamps, in which each has to pass its own checks.
func (p *past) at(at uint64) model {
	state := model{}
	slices.SortStableFunc(p.commits, func(a, b timedOps) int { return cmp.Compare(a.at, b.at) })
	for _, commit := range p.commits {
		if commit.at <= at {
			if state, _ = state.run(commit.ops); state == nil {
				p.t.Fatalf("%v fails at its timestamp %d", commit.ops, commit.at)
			}
		}
	}
	return state
}

// read calls between after each step but the last.
func (p *past) read(at uint64, between func(), ops ...*wire.Op) *wire.Evaluation {
	reading, answer := p.Machine.ReadAt(ops, FootprintOf(ops), at, 0)
	for reading != nil && answer == nil {
		if answer = reading.Step(); answer == nil && between != nil {
			between()
		}
	}
	return answer
}

func ops(text string) []*wire.Op { return parseOps(strings.Fields(text)) }

func randomOps(r *rand.Rand, keys int) (ops []*wire.Op) {
	for range 1 + r.IntN(3) {
		op := &wire.Op{Key: fmt.Sprint("k", r.IntN(keys)), Kind: []wire.Op_Kind{wire.Op_ADD, wire.Op_ADD, wire.Op_ADD, wire.Op_ADD, wire.Op_PUT, wire.Op_DELETE, wire.Op_GET}[r.IntN(7)],
			Number: r.Int64N(9) - 4, Min: new(int64(-6)), Value: []byte(strconv.Itoa(r.IntN(9)))}
		if r.IntN(20) == 0 {
			op.Value = []byte(strings.Repeat("x", r.IntN(40<<10)))
		}
		ops = append(ops, op)
	}
	return ops
}

func (p *past) act(r *rand.Rand, keys int) {
	switch waiting := slices.Sorted(maps.Keys(p.prepared)); {
	case r.IntN(3) == 0 && len(waiting) > 0:
		p.finish(waiting[r.IntN(len(waiting))], r.IntN(5) > 0, r.Uint64N(6))
	case r.IntN(3) == 0:
		p.prepare(randomOps(r, keys)...)
	case r.IntN(20) == 0:
		p.advance(p.Machine.now+time.Duration(r.IntN(2))*time.Second, &wire.Advance{Clean: true})
	default:
		p.execute(randomOps(r, keys)...)
	}
}

// A check against the timestamp is exact for a key that is there, and never passes wrongly.
func (p *past) checkUnchanged(t *testing.T, seed uint64, key string, at uint64) {
	t.Helper()
	if e := p.Machine.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_VERSION, Key: key, At: max(at, 1)}}}); e.GetBlocked() == nil && e.GetRefusal() == nil && p.at(max(at, 1))[key] != p.at(1 << 63)[key] {
		t.Fatalf("seed %d: %s passes for unchanged since %d", seed, key, at)
	}
	if e := p.Machine.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_SCAN_VERSION, Key: "k1", At: max(at, 1)}}}); e.GetBlocked() == nil && e.GetRefusal() == nil {
		all := []*wire.Op{{Kind: wire.Op_SCAN, Key: "k1", Limit: 99}}
		_, then := p.at(max(at, 1)).run(all)
		if _, now := p.at(1 << 63).run(all); !slices.Equal(then, now) {
			t.Fatalf("seed %d: the prefix passes for unchanged since %d", seed, at)
		}
	}
}

func (p *past) cleanAll(t *testing.T, seed uint64) {
	t.Helper()
	for now := p.Machine.now + time.Minute; p.Machine.Cleanable(now); {
		p.advance(now, &wire.Advance{Clean: true})
	}
	for key := range fsm.RowsOf(p.Machine.Snapshot()) {
		if key[:1] != fsm.KeyTable {
			t.Fatalf("seed %d: the clean-up has left the row %q", seed, key)
		}
	}
	if data := p.Machine.data; data.history.bytes != 0 || data.history.deleted != 0 || data.unsettledAdds != 0 || len(data.unsettled) > 0 {
		t.Fatalf("seed %d: the clean-up has left %+v", seed, data.history)
	}
}

func TestASnapshotHasTheCommitsUpToItsTimestamp(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(40) {
		r, p, keys := rand.New(rand.NewPCG(seed, 0)), newPast(t, time.Second), []int{2, 5, 40}[seed%3]
		type answered struct {
			at    uint64
			ops   []*wire.Op
			reads []string
		}
		var answers []answered
		for step := range 500 {
			p.Alone = seed > 2 || step%10 > 0
			if p.act(r, keys); len(p.commits) == 0 || step%4 > 0 {
				continue
			}
			at := p.commits[max(0, len(p.commits)-1-r.IntN(1<<r.IntN(8)))].at - r.Uint64N(2)
			read := []*wire.Op{{Kind: wire.Op_GET, Key: fmt.Sprint("k", r.IntN(keys))}, {Kind: wire.Op_SCAN, Key: "k", After: fmt.Sprint("k", r.IntN(2)), Limit: 1 + r.Uint32N(50), PageBytes: 8 << 20}}[:1+r.IntN(2)]
			switch e := p.read(max(at, 1), func() { outcomes["steps"]++; p.act(r, keys) }, read...); {
			case e.GetTooOld():
				if outcomes["too old"]++; time.Duration(at) > p.Machine.now-time.Second {
					t.Fatalf("seed %d: %d is too old at %v", seed, at, p.Machine.now)
				}
			case e.GetBlocked() != nil:
				outcomes["blocked"]++
			default:
				outcomes["served"]++
				answers = append(answers, answered{max(at, 1), read, readsIn(e)})
			}
			p.checkUnchanged(t, seed, read[0].GetKey(), at)
		}
		// No later commit has gone in below an answer.
		for _, n := range slices.Sorted(maps.Keys(p.prepared)) {
			p.finish(n, true, 0)
		}
		for _, a := range answers {
			if _, want := p.at(a.at).run(a.ops); !slices.Equal(want, a.reads) {
				t.Fatalf("seed %d: at %d, %v read %.300q, not %.300q", seed, a.at, a.ops, a.reads, want)
			}
		}
		p.cleanAll(t, seed)
	}
	if len(outcomes) != 4 {
		t.Errorf("the reads came to only %v", outcomes)
	}
}

// counting counts the rows that are fetched.
type counting struct {
	fsm.Store
	gets int
}

func (c *counting) Get(key string) []byte { c.gets++; return c.Store.Get(key) }

func TestAnyOfAKeysManyVersionsIsFoundInAFewSteps(t *testing.T) {
	const versions = 200_000
	rows := &counting{Store: fsm.NewMemoryStore()}
	s := newStore(rows, newLockTable(), &handover.Slots{})
	s.history.rows, s.history.open = rows, true
	for at := range uint64(versions) {
		s.commit([]*wire.Item{{Key: "hot", Value: strconv.AppendUint(nil, at+1, 10)}}, at+1)
	}
	for at := uint64(1); at <= versions; at += 997 {
		rows.gets = 0
		if was, _, _ := s.history.at(s.present("hot"), at); string(was.value) != fmt.Sprint(at) || rows.gets > 80 {
			t.Fatalf("at %d it is %s, after %d reads", at, was.value, rows.gets)
		}
	}
	if row := rows.Get(fsm.KeyTable + "hot"); len(row) > 200 || s.history.bytes > 30*versions {
		t.Errorf("the row has %d bytes, and the history %d", len(row), s.history.bytes)
	}
}

func TestAScanPassesManyKeysThatItsSnapshotLacks(t *testing.T) {
	p := newPast(t, time.Minute)
	each := func(verb string, from, step int) (at uint64) {
		for i := from; i < 3000; i += step {
			at = p.execute(ops(fmt.Sprintf("%s k%04d v", verb, i))...)
		}
		return at
	}
	first := each("put", 0, 1000)
	each("put", 1, 1)
	whole := each("delete", 1, 2)
	each("delete", 0, 2)
	for at, want := range map[uint64]int{first: 3, whole: 1500, p.Machine.clock: 0} {
		steps := 0
		if got := readsIn(p.read(at, func() { steps++ }, ops("scan k")...)); len(got) != want || steps < 10 {
			t.Errorf("at %d it finds %d keys, not %d, in %d steps", at, len(got), want, steps)
		}
	}
}

func TestAKeptSnapshotOutlivesTheRetentionUpToTheLimit(t *testing.T) {
	p := newPast(t, time.Hour)
	p.advance(time.Hour, &wire.Advance{})
	at := p.execute(ops("put a 1")...)
	p.execute(ops("delete a")...)
	now := time.Hour
	for ; ; now += time.Hour / 2 {
		p.advance(now, &wire.Advance{Clean: true})
		if p.advance(now, &wire.Advance{Keep: at}).GetTooOld() {
			break
		}
		if got := tell("", p.read(at, nil, ops("get a")...)); got != " a=1@0" {
			t.Fatalf("at %v it reads %q", now, got)
		}
	}
	if want := 2*time.Hour + api.MaxSnapshotExtension + time.Hour/2; now != want || !p.read(at, nil, ops("get a")...).GetTooOld() {
		t.Errorf("it has lasted until %v, not %v", now, want)
	}
	if p.Machine.Fullness().GetHistory() != 0 || len(p.Machine.data.history.kept) > 1 {
		t.Errorf("it has left %+v", p.Machine.data.history)
	}
}

func TestALongerRetentionBringsNothingBack(t *testing.T) {
	p := newPast(t, time.Second)
	at := p.execute(ops("put a 1")...)
	p.Apply(&wire.Command{Now: int64(time.Minute), Kind: &wire.Command_Limit{Limit: &wire.Limits{Version: 1, SnapshotRetention: int64(time.Hour)}}})
	if e := p.read(at, nil, ops("get a")...); !e.GetTooOld() || !p.advance(0, &wire.Advance{Keep: at}).GetTooOld() {
		t.Errorf("it reads %v", e)
	}
}

func TestTheHistoryGivesWayToAShortDisk(t *testing.T) {
	p := newPast(t, time.Hour)
	var stamps []uint64
	for range 80 {
		stamps = append(stamps, p.execute(&wire.Op{Kind: wire.Op_PUT, Key: "a", Value: make([]byte, 1<<20)}))
	}
	if p.Machine.Cleanable(0) || p.Machine.Fullness().GetUsed() > 2<<20 {
		t.Fatalf("with room it is %v", p.Machine.Fullness())
	}
	p.Apply(&wire.Command{Kind: &wire.Command_Limit{Limit: &wire.Limits{Version: 1, ShortOfDisk: true}}})
	for p.Machine.Cleanable(0) {
		p.advance(0, &wire.Advance{Clean: true})
	}
	if p.Machine.Fullness().GetHistory() > pressedBytes || !p.read(stamps[0], nil, ops("get a")...).GetTooOld() || len(p.read(stamps[30], nil, ops("get a")...).GetFound()) == 0 {
		t.Errorf("without it is %v", p.Machine.Fullness())
	}
}

func TestAddsBehindOneThatStaysPreparedTakeBoundedMemory(t *testing.T) {
	p := newPast(t, time.Hour)
	before := p.execute(ops("put a 0")...)
	stuck, s := p.prepare(ops("add a 1, add cold 1")...), p.Machine
	for range 20 {
		p.execute(ops("add cold 1")...)
	}
	for i := range maxUnsettled + 10 {
		s.data.commit([]*wire.Item{{Key: "a", Value: strconv.AppendInt(nil, int64(i+1), 10)}}, s.tick())
	}
	if s.data.unsettledAdds > 30 || s.data.unsettled["cold"] != nil || !p.read(before, nil, ops("get a")...).GetTooOld() {
		t.Fatalf("it holds %d adds", s.data.unsettledAdds)
	}
	p.finish(stuck, true, 0)
	if got, want := tell("", p.read(s.clock-1, nil, ops("get a")...)), fmt.Sprintf(" a=%d@0", maxUnsettled+10); got != want {
		t.Errorf("it reads %q, not %q", got, want)
	}
}

func TestARaisedShardServesNoSnapshotUntilItIsOpened(t *testing.T) {
	p := &past{Twin: fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20}), t: t, prepared: map[int64]timedOps{}}
	p.execute(ops("put a 1")...)
	old := p.prepare(ops("add a 1")...)
	p.Apply(&wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Level2}}})
	early := p.execute(ops("add a 10")...)
	if clock := p.Machine.Clock(); !clock.GetUntimed() || !p.read(early, nil, ops("get b")...).GetClosed() {
		t.Fatalf("with a branch from level 1 it says %v", clock)
	}
	p.finish(old, true, 0)
	if clock := p.Machine.Clock(); clock.GetUntimed() || !clock.GetClosed() {
		t.Fatalf("without it says %v", clock)
	}
	first := p.advance(0, &wire.Advance{Open: true}).GetTimestamp()
	p.execute(ops("delete a")...)
	if got := tell("", p.read(first, nil, ops("get a")...)); got != " a=12@0" || !p.read(early, nil, ops("get a")...).GetTooOld() {
		t.Errorf("once open it reads %q", got)
	}
}
