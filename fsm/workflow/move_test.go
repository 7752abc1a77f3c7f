package workflow_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

type twin = fsmtest.Twin[*shard.State]

// One writer's log goes to a shard that keeps its slots, and to two that pass them to and fro in batches.
// A move may end the leases and the runner's term, and must show in no other way.
func TestRunsThatMoveGoOnAsIfTheyHadNot(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			p := newPair(t, seed, seen)
			for range 6 {
				for range 40 {
					p.step(draw(p.still, p.still.theme...), draw(p.moved, p.moved.theme...))
				}
				p.move()
			}
			p.checkRows()
		})
	}
	for _, want := range []string{"lease", "turn", "schedule", "timer", "gate", "saga", "prepared", "frozen"} {
		if seen[want] == 0 {
			t.Errorf("no seed has moved with this: %s", want)
		}
	}
}

type pair struct {
	t            *testing.T
	seen         map[string]int
	mover        fsmtest.Mover[*shard.State]
	still, moved *writer
	// The first never moves, and the second has the slots between moves.
	shards [3]*twin
	fences map[string]uint64 // the latest on a shard that moves
}

func randomOf(seed, stream uint64) fsmtest.Random {
	return fsmtest.Random{Rand: rand.New(rand.NewPCG(seed, stream))}
}

func newPair(t *testing.T, seed uint64, seen map[string]int) *pair {
	t.Helper()
	p := &pair{t: t, seen: seen, fences: map[string]uint64{}}
	for i, others := range []*wire.Layout{nil, nil, {}} {
		p.shards[i] = fsmtest.New(t, shard.New, &wire.Plan{Features: fsm.Level2, Layout: others})
		p.shards[i].Alone = i == 0 || seed >= 2
	}
	theme := append(slices.Clip(themes[seed%2]), (*writer).tick, (*writer).finish)
	p.still, p.moved = &writer{Random: randomOf(seed, 0), shard: p.shards[0].Machine, theme: theme}, &writer{Random: randomOf(seed, 0), shard: p.shards[1].Machine, theme: theme}
	p.mover.Random = randomOf(seed, 1)
	return p
}

// step has each writer make a command from its own shard's fences.
func (p *pair) step(still, moved func(*writer) *wire.Command) {
	var told [2]string
	for i, w := range [...]*writer{p.still, p.moved} {
		w.count++
		command := [...]func(*writer) *wire.Command{still, moved}[i](w)
		command.Now = int64(w.now)
		result := transact(p.shards[i], command)
		told[i] = fmt.Sprint(verdict(result), result.GetEvaluation().GetMoved(), result.GetSaga().GetObjection(), result.GetRun().GetUnlogged(), len(result.GetRun().GetClaimed()))
	}
	if told[0] != told[1] {
		p.t.Fatalf("a command gives %s, and %s after moves", told[0], told[1])
	}
	for name, fence := range p.moved.shard.Runs().Leases() {
		if fence < p.fences[name] {
			p.t.Fatalf("the fence %d of %s follows %d", fence, name, p.fences[name])
		}
		p.fences[name] = fence
	}
	if p.moved.count%10 == 0 {
		p.compare()
	}
}

// transact makes a branch of a request that lies in several places, which a receiver does not decide alone.
func transact(at *twin, command *wire.Command) *wire.Result {
	execute := command.GetExecute()
	if execute == nil || shard.OnePlace(execute.GetOps()) {
		return at.Apply(command)
	}
	branch := &wire.BranchId{Attempt: execute.GetRequest()}
	defer at.Apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: true}}})
	return at.Apply(&wire.Command{Now: command.GetNow(), Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: execute.GetOps()}}})
}

func (p *pair) move() {
	giver, receiver := p.shards[1], p.shards[2]
	some := fsm.SlotsWhere(func(uint32) bool { return p.mover.OneIn(2) })
	p.mover.Drain = func(*twin) {
		for len(p.still.shard.Survey().GetPrepared()) > 0 {
			p.seen["prepared"]++
			p.step((*writer).finish, (*writer).finish)
		}
	}
	p.noteCargo()
	for batch, slots := range [...]fsm.SlotSet{some, fsm.SlotsWhere(func(slot uint32) bool { return !some.Has(slot) })} {
		p.mover.Between = func() { p.stray(batch == 1) }
		p.mover.Move(giver, receiver, wire.SlotKind_RUNS, slots)
		// What the move has done to the leases, a tick does on the shard that stays. That needs the runs unlocked.
		lapse := &wire.RunTick{}
		for name, fence := range p.still.shard.Runs().Leases() {
			if slots.Has(fsm.Slot(name)) {
				lapse.Lapsed, p.fences[name] = append(lapse.Lapsed, &wire.RunLease{Name: name, Fence: fence}), p.fences[name]+1
			}
		}
		p.shards[0].Apply(&wire.Command{Kind: &wire.Command_RunTick{RunTick: lapse}})
		p.compare()
	}
	p.shards[1], p.shards[2], p.moved.shard = receiver, giver, receiver.Machine
	term := func(w *writer) *wire.Command {
		return applying(w.sagaOp("", &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: uint64(w.count)}}))
	}
	p.step(term, term)
}

// stray sends commands that must change nothing, to a shard that has no slot which is not frozen.
func (p *pair) stray(lastBatch bool) {
	at := p.shards[2]
	if lastBatch {
		at = p.shards[1]
	}
	if p.mover.OneIn(2) || at.Machine.Slots().Frozen() == nil && at.Machine.Slots().Foreign(wire.SlotKind_RUNS).Len() < fsm.Slots {
		return
	}
	before := describe(at.Machine)
	w := &writer{Random: p.mover.Random, shard: at.Machine, count: p.moved.count + 1<<40, now: p.moved.now}
	for range 5 {
		w.count++
		command := draw(w, append(slices.Concat(themes...), (*writer).tick)...)(w)
		if command.GetRunSaga().GetCommand().GetLeaderTerm() == 0 {
			at.Apply(command)
		}
	}
	if diff := gocmp.Diff(before, describe(at.Machine)); diff != "" {
		p.t.Fatalf("slots that are frozen or foreign have changed:\n%s", diff)
	}
	p.seen["frozen"] += len(before)
}

func (p *pair) noteCargo() {
	for key, text := range describe(p.moved.shard) {
		kind, _, _ := strings.Cut(key, " ")
		p.seen[kind]++
		for what, field := range map[string]string{"timer": "wake_ms", "gate": "awaited_turn"} {
			p.seen[what] += strings.Count(text, field)
		}
	}
}

// describe is all that readers see of a shard's runs, but for the serial numbers.
func describe(s *shard.State) map[string]string {
	runs, all := s.Runs(), map[string]string{}
	var text prototext.MarshalOptions
	for _, name := range names {
		for _, name := range [...]string{name, api.SagaPrefix + name} {
			if history := runs.History(&api.GetWorkflowHistoryRequest{Name: name}); history != nil {
				all["run "+name] = text.Format(history)
			}
		}
		if saga := runs.Defined(name); saga != nil {
			all["saga "+name] = fmt.Sprint(text.Format(sagas.Describe(saga, 0)), runs.Awaits(saga.GetProgress().GetTurn()))
		}
	}
	for _, label := range [][]string{nil, {"k=x"}} {
		for _, run := range runs.List(&api.ListWorkflowsRequest{Label: label}).GetWorkflows() {
			all[fmt.Sprint("listed ", run.GetName(), label)] = run.GetState()
		}
	}
	for _, saga := range runs.ListSagas(&api.ListSagasRequest{Limit: 9}, 0).GetSagas() {
		all["listed saga "+saga.GetName()] = saga.GetState()
	}
	for _, kind := range runs.Types() {
		queued, _, _ := runs.Waiting(workflow.Queue{Type: kind}, 0, len(names))
		for _, name := range queued {
			all["queued "+name] = kind
		}
	}
	for name := range runs.Leases() {
		all["lease "+name] = ""
	}
	for schedule := range runs.Schedules("") {
		all["schedule "+schedule.GetName()] = text.Format(schedule)
	}
	serials, turns, _ := runs.Unsent(0, -1)
	for i, turn := range turns {
		all["turn from "+senderOf(serials[i], turn)] += text.Format(turn) + ";"
	}
	return all
}

func senderOf(serial uint64, turn *wire.Turn) string {
	return workflow.Delivery(serial, turn)[0].GetOperation().GetName()
}

func (p *pair) compare() {
	got := describe(p.shards[1].Machine)
	for key, text := range describe(p.shards[2].Machine) {
		if _, twice := got[key]; twice {
			p.t.Fatalf("both shards have the %s", key)
		}
		got[key] = text
	}
	want := describe(p.shards[0].Machine)
	if p.shards[1].Machine.Slots().Frozen() != nil { // no worker is offered those
		for _, all := range [...]map[string]string{got, want} {
			maps.DeleteFunc(all, func(key, _ string) bool { return strings.HasPrefix(key, "queued") })
		}
	}
	if !maps.Equal(want, got) {
		p.t.Fatalf("moves show (-still +moved):\n%s", gocmp.Diff(want, got))
	}
}

// checkRows fails unless the purge leaves the rows of the shard that stayed, and none on the other.
func (p *pair) checkRows() {
	var tables [3]map[string]int
	for i, each := range p.shards {
		fsmtest.Purge(each)
		tables[i] = map[string]int{}
		for key := range fsm.RowsOf(each.Machine.Snapshot()) {
			tables[i][key[:1]]++
		}
	}
	if left := p.shards[2].Machine.Runs().Bytes(); !maps.Equal(tables[0], tables[1]) || len(tables[2]) > 0 || left != 0 {
		p.t.Fatalf("the rows by table are %v, and the giver counts %d bytes", tables, left)
	}
}

// firstTurn is the next of the first sender. Different senders' turns have no order, and a move may change it.
func firstTurn(runs *workflow.State) (serial uint64, turn *wire.Turn) {
	serials, turns, _ := runs.Unsent(0, -1)
	for i := range turns {
		if turn == nil || cmp.Less(senderOf(serials[i], turns[i]), senderOf(serial, turn)) {
			serial, turn = serials[i], turns[i]
		}
	}
	return serial, turn
}

func TestAMoveWaitsForABranchThatFoundARunMissing(t *testing.T) {
	giver, missing := fsmtest.New(t, shard.New, &wire.Plan{Features: fsm.Level2}), cancel("a")
	missing.GetOperation().GetCancel().IfPossible = true
	branch := &wire.BranchId{Attempt: &wire.Id{High: 1, Expires: 1 << 40}}
	giver.Apply(&wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: opsOf([]*wire.RunOp{missing})}}})
	step := func(step *wire.MoveStep) *wire.MoveAnswer {
		step.Move = &wire.Move{Number: 1, Kind: wire.SlotKind_RUNS, Slots: fsmtest.SlotsOf("a")}
		return giver.Apply(&wire.Command{Kind: &wire.Command_Move{Move: step}}).GetMove()
	}
	step(&wire.MoveStep{Kind: wire.MoveStep_FREEZE, Try: step(&wire.MoveStep{Kind: wire.MoveStep_DEPART}).GetDeparture().GetTry()})
	if giver.Machine.Slots().Drained() {
		t.Error("the slot can leave while the branch has the run's lock")
	}
	giver.Apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: true}}})
	if !giver.Machine.Slots().Drained() {
		t.Error("the slot cannot leave after the branch has ended")
	}
}
