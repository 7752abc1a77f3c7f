package shard

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// Three shards pass slots round between random commands. Together they must answer as a store that has every commit and never moves.
func TestKeysThatMoveAnswerAsIfTheyHadNot(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFleet(t, seed, seen)
			mover := fsmtest.Mover[*State]{Random: f.Random, Between: f.act, Drain: func(*fsmtest.Twin[*State]) { f.finishAll() }}
			for move := range 8 {
				tag := fsmtest.Pick(f.Random, tags...)
				giver := f.owner(tag)
				moving := slices.DeleteFunc(slices.Clone(tags), func(other string) bool { return other != tag && (f.owner(other) != giver || f.OneIn(2)) })
				if seed == 59 && move == 2 {
					f.floods = 2
					f.flood(tag)
				}
				mover.Move(giver, f.shards[(slices.Index(f.shards, giver)+1+f.IntN(2))%len(f.shards)], wire.SlotKind_KEYS, fsmtest.SlotsOf(moving...))
				f.check()
			}
			seen["another try"] += mover.Retries
			f.checkBytes()
		})
	}
	for _, want := range []string{"another try", "frozen", "unsettled", "past", "too old", "stale", "unchanged", "replayed", "delivered"} {
		if seen[want] == 0 {
			t.Errorf("no seed brought this about: %s", want)
		}
	}
}

func TestAKeyThatComesBackDuringTheFirstPassKeepsItsPast(t *testing.T) {
	f, tag := newFleet(t, 2, map[string]int{}), tags[0]
	giver, receiver := f.shards[0], f.shards[1]
	f.execute(giver, tag, ops("put {a}0 1"))
	f.execute(giver, tag, ops("delete {a}0"))
	f.flood(tag)
	move := &wire.Move{Number: 1, Slots: fsmtest.SlotsOf(tag)}
	export := giver.Machine.slots.Export(move)
	load := func() (more bool) {
		piece, more, err := export.Next()
		if err != nil || !receiver.Machine.slots.Load(move, piece) {
			t.Fatalf("a piece is not loaded: %v", err)
		}
		return more
	}
	if export.Pass(false); !load() {
		t.Fatal("the first pass fits one piece")
	}
	f.execute(giver, tag, ops("put {a}0 2"))
	for _, last := range []bool{false, true} {
		if last {
			export.Pass(true)
		}
		for load() {
			continue
		}
	}
	for _, write := range f.writes["{a}0"] {
		if was, _, _ := receiver.Machine.data.history.at(receiver.Machine.data.present("{a}0"), write.at); string(was.value) != after("", write.Op) {
			t.Errorf("after %v the receiver has %q", write, was.value)
		}
	}
}

// Each tag is a slot, an aggregate and a prefix.
var tags = []string{"{a}", "{b}", "{c}"}

const fleetRetention = 3 * time.Second

type fleet struct {
	fsmtest.Random
	t      *testing.T
	seen   map[string]int
	shards []*fsmtest.Twin[*State]
	now    time.Duration
	ids    uint64
	floods int

	writes    map[string][]timedOp // by key, in the order of their timestamps
	present   model
	changes   map[string]int    // by key and by tag
	served    map[string]uint64 // by tag: the latest snapshot
	emitted   map[string][]string
	delivered map[string]int
	prepared  []preparedOn
	readings  []reading
	decided   []decided
}

type timedOp struct {
	at uint64
	*wire.Op
}

type preparedOn struct {
	shard *fsmtest.Twin[*State]
	id    *wire.BranchId
	timedOps
}

// reading is a check that holds until its key or prefix changes.
type reading struct {
	check   *wire.Op
	changes int
}

type decided struct {
	execute  *wire.Execute
	decision *wire.Decision
}

func newFleet(t *testing.T, seed uint64, seen map[string]int) *fleet {
	t.Helper()
	f := &fleet{Random: fsmtest.Random{Rand: rand.New(rand.NewPCG(seed, 0))}, t: t, seen: seen, writes: map[string][]timedOp{}, present: model{},
		changes: map[string]int{}, served: map[string]uint64{}, emitted: map[string][]string{}, delivered: map[string]int{}}
	for _, others := range []*wire.Layout{nil, {}, {}} {
		shard := fsmtest.New(t, New, &wire.Plan{Features: fsm.Level2, Layout: others})
		shard.Alone = seed >= 2
		f.shards = append(f.shards, shard)
	}
	f.shards[0].Apply(&wire.Command{Kind: &wire.Command_Limit{Limit: &wire.Limits{Version: 1, SnapshotRetention: int64(fleetRetention)}}})
	return f
}

// owner is nil between the hand-over and the activation.
func (f *fleet) owner(key string) (owner *fsmtest.Twin[*State]) {
	for _, shard := range f.shards {
		if shard.Machine.slots.Owns(keyPlace(key)) {
			if owner != nil {
				f.t.Fatalf("%s has two owners", key)
			}
			owner = shard
		}
	}
	return owner
}

// apply mostly leaves the time out, so that the shards' clocks differ.
func (f *fleet) apply(shard *fsmtest.Twin[*State], command *wire.Command) *wire.Evaluation {
	if f.OneIn(6) {
		command.Now = int64(f.now)
	}
	return shard.Apply(command).GetEvaluation()
}

func (f *fleet) id() *wire.Id {
	f.ids++
	return fsm.ID{Expires: f.now + 2*time.Second, High: f.ids}.Wire()
}

func (f *fleet) key(tag string) string { return fmt.Sprint(tag, f.IntN(3)) }

func (f *fleet) ops(tag string) (all []*wire.Op) {
	for range 1 + f.IntN(2) {
		verb := fsmtest.Pick(f.Random, "add", "add", "add", "add", "put", "delete", "emit")
		op := ops(fmt.Sprint(verb, " ", f.key(tag), " ", 1+f.IntN(999)))[0]
		if verb == "emit" {
			op = ops(fmt.Sprint("emit ", tag, " ", f.Uint64()))[0]
		}
		all = append(all, op)
	}
	return all
}

func (f *fleet) act() {
	for range f.IntN(5) {
		tag, shard := fsmtest.Pick(f.Random, tags...), fsmtest.Pick(f.Random, f.shards...)
		if !f.OneIn(5) {
			shard = cmp.Or(f.owner(tag), shard)
		}
		switch choice := f.IntN(20); {
		case choice < 5:
			f.execute(shard, tag, f.ops(tag))
		case choice < 9:
			f.prepare(shard, tag)
		case choice < 12 && len(f.prepared) > 0:
			f.finish(f.IntN(len(f.prepared)))
		case choice < 14:
			f.read(shard, tag)
		case choice < 15:
			f.deliver(shard, tag)
		case choice < 16 && len(f.decided) > 0:
			f.resend(shard)
		case choice < 17:
			f.now += time.Duration(f.IntN(2)) * time.Second
			f.apply(shard, &wire.Command{Kind: &wire.Command_Advance{Advance: &wire.Advance{Clean: true}}})
		case choice < 18 && f.floods > 0:
			f.floods--
			f.flood(tag)
		default:
			f.checkTag(tag, 2)
		}
	}
}

// flood writes more keys and events than a piece holds.
func (f *fleet) flood(tag string) {
	var all []*wire.Op
	for i := range handover.PieceRows + 50 {
		all = append(all, ops(fmt.Sprintf("put %smany%d %d, emit %[1]s %[3]d", tag, i, f.Uint32()))...)
	}
	f.finishAll()
	f.execute(cmp.Or(f.owner(tag), f.shards[0]), tag, all)
}

// taken checks that a shard has refused a write just if the slot is frozen or not its own.
func (f *fleet) taken(shard *fsmtest.Twin[*State], tag string, e *wire.Evaluation) bool {
	serves := shard.Machine.slots.Serves(keyPlace(tag))
	if e.GetMoved() == serves || e.GetRefusal() != nil {
		f.t.Fatalf("a write to %s gives %v; the shard serves it: %t", tag, e, serves)
	}
	if !serves && shard == f.owner(tag) {
		f.seen["frozen"]++
	}
	return serves && e.GetBlocked() == nil
}

func (f *fleet) execute(shard *fsmtest.Twin[*State], tag string, ops []*wire.Op) {
	execute := &wire.Execute{Request: f.id(), Ops: ops}
	if e := f.apply(shard, &wire.Command{Kind: &wire.Command_Execute{Execute: execute}}); f.taken(shard, tag, e) {
		f.checkAfterSnapshots(tag, e.GetDecision().GetTimestamp())
		f.commit(timedOps{e.GetDecision().GetTimestamp(), ops})
		f.decided = append(f.decided, decided{execute, e.GetDecision()})
	}
}

func (f *fleet) checkAfterSnapshots(tag string, at uint64) {
	if at <= f.served[tag] {
		f.t.Fatalf("a write to %s gets %d, and the snapshot %d has been served", tag, at, f.served[tag])
	}
}

func (f *fleet) resend(shard *fsmtest.Twin[*State]) {
	first := fsmtest.Pick(f.Random, f.decided[max(0, len(f.decided)-10):]...)
	e := f.apply(shard, &wire.Command{Kind: &wire.Command_Execute{Execute: first.execute}})
	switch {
	case e.GetReplayed() && e.GetDecision().GetTimestamp() == first.decision.GetTimestamp():
		f.seen["replayed"]++
	case e.GetMoved() && !shard.Machine.slots.Owns(PlaceOf(first.execute.GetOps()[0])):
	case proto.Size(e) > 0 || !fsm.IDOf(first.execute.GetRequest()).Expired(f.now):
		f.t.Fatalf("a request gave %v, and gives %v when sent again", first.decision, e)
	}
}

func (f *fleet) prepare(shard *fsmtest.Twin[*State], tag string) {
	id, ops := &wire.BranchId{Attempt: f.id()}, f.ops(tag)
	if e := f.apply(shard, &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: id, Ops: ops}}}); f.taken(shard, tag, e) {
		f.checkAfterSnapshots(tag, e.GetTimestamp())
		f.prepared = append(f.prepared, preparedOn{shard, id, timedOps{e.GetTimestamp() + f.Uint64N(4), ops}})
	}
}

func (f *fleet) finish(i int) {
	b, commit := f.prepared[i], !f.OneIn(4)
	f.prepared = slices.Delete(f.prepared, i, i+1)
	f.apply(b.shard, &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: b.id, Commit: commit, Timestamp: b.at}}})
	if f.seen["unsettled"] += len(b.shard.Machine.data.unsettled); commit {
		f.commit(b.timedOps)
	}
}

func (f *fleet) finishAll() {
	for len(f.prepared) > 0 {
		f.finish(f.IntN(len(f.prepared)))
	}
}

func (f *fleet) commit(c timedOps) {
	before := model{}
	for _, op := range c.ops {
		if event := op.GetEvent(); event != nil {
			f.emitted[event.GetAggregateid()] = append(f.emitted[event.GetAggregateid()], event.GetType())
			continue
		}
		key := op.GetKey()
		if _, touched := before[key]; !touched {
			before[key] = f.present[key]
		}
		f.writes[key] = append(f.writes[key], timedOp{c.at, op})
		slices.SortStableFunc(f.writes[key], func(a, b timedOp) int { return cmp.Compare(a.at, b.at) })
		// The present goes by the order of arrival, and the past by timestamps, so that both must agree.
		if f.present[key] = after(f.present[key], op); f.present[key] == "" {
			delete(f.present, key)
		}
	}
	for key, was := range before {
		if was != "" || f.present[key] != "" {
			f.changes[key]++
			f.changes[key[:len(tags[0])]]++
		}
	}
}

// after is a value behind a write. A missing key has the empty one.
func after(value string, write *wire.Op) string {
	switch n, _ := strconv.ParseInt(value, 10, 64); write.GetKind() {
	case wire.Op_ADD:
		return fmt.Sprint(n + write.GetNumber())
	case wire.Op_PUT:
		return string(write.GetValue())
	default:
		return ""
	}
}

func (f *fleet) scanAt(prefix string, at uint64) (reads []string) {
	for _, key := range slices.Sorted(maps.Keys(f.writes)) {
		value := ""
		for _, write := range f.writes[key] {
			if write.at <= at && strings.HasPrefix(key, prefix) {
				value = after(value, write.Op)
			}
		}
		if value != "" {
			reads = append(reads, key+"="+value)
		}
	}
	return reads
}

// read takes versions and a snapshot, for later checks.
func (f *fleet) read(shard *fsmtest.Twin[*State], tag string) {
	key := f.key(tag)
	e := shard.Machine.Read(&wire.Read{Ops: ops("get " + key + ", scan " + tag)})
	if e.GetMoved() != (shard != f.owner(tag)) {
		f.t.Fatalf("a read of %s gives %v", key, e)
	}
	if e.GetFound() == nil {
		return
	}
	at := shard.Machine.clock + f.Uint64N(50)
	f.apply(shard, &wire.Command{Clock: at, Kind: &wire.Command_Advance{Advance: &wire.Advance{}}})
	f.served[tag] = at
	for _, check := range []*wire.Op{{Kind: wire.Op_VERSION, Key: key, Version: e.GetFound()[0].GetItems()[0].GetVersion()}, {Kind: wire.Op_VERSION, Key: key, At: at},
		{Kind: wire.Op_SCAN_VERSION, Key: tag, Version: e.GetVersion()}, {Kind: wire.Op_SCAN_VERSION, Key: tag, At: at}} {
		f.readings = append(f.readings, reading{check, f.changes[check.GetKey()]})
	}
}

func eventsOf(s *State, aggregate string) (types []string, sequences []int64) {
	for from, more := int64(0), true; more; {
		answer := s.Peek(&wire.OutboxCall_Peek{Limit: math.MaxInt32, From: from})
		for _, pending := range answer.GetEvents() {
			if from = pending.GetSequence() + 1; pending.GetEvent().GetAggregateid() == aggregate {
				types, sequences = append(types, pending.GetEvent().GetType()), append(sequences, pending.GetSequence())
			}
		}
		more = answer.GetMore()
	}
	return types, sequences
}

func (f *fleet) deliver(shard *fsmtest.Twin[*State], tag string) {
	if types, sequences := eventsOf(shard.Machine, tag); len(sequences) > 0 {
		f.apply(shard, &wire.Command{Kind: &wire.Command_Delivered{Delivered: &wire.Delivered{Sequences: sequences[:1]}}})
		f.delivered[tag] = max(f.delivered[tag], slices.Index(f.emitted[tag], types[0])+1)
		f.seen["delivered"]++
	}
}

// checkTag looks at the present, the outbox, and up to so many commits' timestamps.
func (f *fleet) checkTag(tag string, timestamps int) {
	owner := f.owner(tag)
	for _, shard := range f.shards {
		// An event that was delivered may go out again. The others must all be there, once and in order.
		got, _ := eventsOf(shard.Machine, tag)
		all := f.emitted[tag]
		fresh := slices.DeleteFunc(slices.Clone(got), func(event string) bool { return slices.Contains(all[:f.delivered[tag]], event) })
		if shard != owner && got != nil || shard == owner && !slices.Equal(fresh, all[f.delivered[tag]:]) {
			f.t.Fatalf("a shard has the events %.20v of %s; %d of %.20v are delivered", got, tag, f.delivered[tag], all)
		}
	}
	if owner == nil {
		return
	}
	s, scan := owner.Machine, ops("scan "+tag)
	_, want := f.present.run([]*wire.Op{{Kind: wire.Op_SCAN, Key: tag, Limit: math.MaxInt32}})
	if got := readsIn(s.data.evaluate(scan).evaluation()); !slices.Equal(got, want) {
		f.t.Fatalf("the keys are %v, want %v", got, want)
	}
	all := []uint64{s.clock}
	for i := range 3 {
		for _, write := range f.writes[fmt.Sprint(tag, i)] {
			all = append(all, write.at, write.at-1)
		}
	}
	f.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	if len(want) > handover.PieceRows {
		timestamps = min(timestamps, 4)
	}
	for _, at := range all[:min(len(all), timestamps)] {
		reading, e := s.ReadAt(scan, FootprintOf(scan), at, 0)
		for reading != nil && e == nil {
			e = reading.Step()
		}
		switch {
		case e.GetBlocked() != nil:
		case e.GetTooOld() && time.Duration(at) < f.now-fleetRetention:
			f.seen["too old"]++
		case e.GetFound() == nil || !slices.Equal(readsIn(e), f.scanAt(tag, at)):
			f.t.Fatalf("a scan of %s at %d gives %.80v (-want +got):\n%.2000s", tag, at, e, gocmp.Diff(f.scanAt(tag, at), readsIn(e)))
		default:
			f.seen["past"]++
		}
	}
}

func (f *fleet) check() {
	for _, tag := range tags {
		f.checkTag(tag, math.MaxInt)
	}
	for _, r := range f.readings {
		key := r.check.GetKey()
		passes, changed := f.owner(key).Machine.data.evaluate([]*wire.Op{r.check}).refusal == nil, f.changes[key] != r.changes
		// A move may make other checks fail, but a key that is there keeps its version.
		if passes && changed || !passes && !changed && f.present[key] != "" && r.check.GetAt() == 0 {
			f.t.Fatalf("%v passes: %t; what it checks has changed: %t", r.check, passes, changed)
		}
		f.seen[map[bool]string{true: "unchanged", false: "stale"}[passes]]++
	}
	var got []string
	for _, shard := range f.shards {
		scan := ops("scan {")
		scan[0].Epoch = shard.Machine.slots.Holding.GetEpoch()
		got = append(got, readsIn(shard.Machine.data.evaluate(scan).evaluation())...)
		if scan[0].Epoch--; !shard.Machine.Read(&wire.Read{Ops: scan}).GetMoved() {
			f.t.Fatal("a shard answers a scan of all shards by another layout")
		}
	}
	if want := f.scanAt("", math.MaxUint64); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		f.t.Fatalf("a scan of all shards gives %v, want %v", got, want)
	}
}

// checkBytes has each shard purge and clean up, after which it must hold and count its own keys and events, and nothing else.
func (f *fleet) checkBytes() {
	f.finishAll()
	for _, shard := range f.shards {
		fsmtest.Purge(shard)
		shard.Apply(&wire.Command{Now: int64(f.now + time.Hour), Kind: &wire.Command_Advance{Advance: &wire.Advance{Clean: true}}})
		for shard.Machine.Cleanable(0) {
			shard.Apply(&wire.Command{Kind: &wire.Command_Advance{Advance: &wire.Advance{Clean: true}}})
		}
		bytes, rows := int64(0), 0
		for key, value := range f.present {
			if f.owner(key) == shard {
				bytes, rows = bytes+itemBytes(key, len(value)), rows+1
			}
		}
		for pending := range shard.Machine.outbox.from(0) {
			if f.owner(pending.GetEvent().GetAggregateid()) == shard {
				bytes, rows = bytes+eventBytes(pending.GetEvent()), rows+1
			}
		}
		for range fsm.RowsOf(shard.Machine.raised.Snapshot()) {
			rows--
		}
		if used := shard.Machine.used(); used != bytes || rows != 0 || shard.Machine.data.history.deleted != 0 {
			f.t.Fatalf("a shard counts %d bytes, want %d, and has %d rows too many", used, bytes, -rows)
		}
	}
}
