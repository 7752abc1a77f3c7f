package workflow

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A gate lies on the shard that its name hashes to. It only counts, which is sound because each turn is delivered
// exactly once: in a transaction that also takes it from its sender.

// A gate's name is one of these, as api.Workflow's awaited_turn has them, a colon, and a key or a type.
const keyGate, limitGate = "key", "limit"

// rowOverhead is what a row other than a run counts toward the quota, besides its bytes.
const rowOverhead = 32

func gateKey(gate string) string { return fsm.GateTable + slotOf(gate) + gate }

func waiterKey(gate string, waiter uint64) string {
	return fsm.WaiterTable + slotOf(gate) + gate + "\x00" + number(waiter)
}

func unsentKey(serial uint64) string { return fsm.UnsentTable + number(serial) }

// Expand returns an operation with the others that must commit with it. A start asks for its key at once, so that runs get that in their order.
func Expand(op *wire.RunOp) []*wire.RunOp {
	key := op.GetOperation().GetStart().GetKey()
	if key == "" {
		return []*wire.RunOp{op}
	}
	// If the name has a run already, no run has this id, and the turn is given back.
	ask := &wire.Turn{Gate: keyGate + ":" + key, Run: op.GetOperation().GetName(), Id: op.GetId(), Limit: 1}
	return []*wire.RunOp{op, {Operation: &api.WorkflowOperation{Name: ask.GetGate()}, Turn: ask}}
}

func asksForKey(turn *wire.Turn) bool {
	return turn.GetKind() == wire.Turn_ASK && strings.HasPrefix(turn.GetGate(), keyGate+":")
}

// Delivery returns the transaction that moves a turn from its sender to its receiver.
func Delivery(serial uint64, turn *wire.Turn) []*wire.RunOp {
	from, to := turn.GetRun(), turn.GetGate()
	if turn.GetKind() == wire.Turn_GRANT {
		from, to = to, from
	}
	return []*wire.RunOp{{Operation: &api.WorkflowOperation{Name: from}, Sent: serial}, {Operation: &api.WorkflowOperation{Name: to}, Turn: turn}}
}

// set replaces a row that counts toward the quota by its size. A nil message deletes it.
func (s *State) set(key string, message proto.Message) {
	if old := s.rows.Get(key); old != nil {
		s.bytes -= int64(rowOverhead + len(key) + len(old))
	}
	var row []byte
	if message != nil {
		row = fsm.Pack(nil, message)
		s.bytes += int64(rowOverhead + len(key) + len(row))
	}
	s.rows.Set(key, row)
}

func (s *State) send(kind wire.Turn_Kind, turn *wire.Turn) {
	turn.Kind = kind
	s.set(unsentKey(s.nextSerial()), turn)
	s.unsent++
	s.touched.turns++
}

// Unsent returns up to so many turns by serial number, from a place on, and the place before which there is none any more.
func (s *State) Unsent(from uint64, limit int) (serials []uint64, turns []*wire.Turn, first uint64) {
	if s.unsent > 0 {
		for key, row := range s.rows.Ascend(unsentKey(from), fsm.After(fsm.UnsentTable)) {
			serial, _ := splitNumber(key[len(fsm.UnsentTable):])
			if serials, turns = append(serials, uint64(serial)), append(turns, decode[wire.Turn](row)); len(turns) == limit {
				break
			}
		}
	}
	if len(serials) == 0 {
		return nil, nil, s.serial + 1
	}
	return serials, turns, serials[0]
}

// receive takes a turn that no run has a use for.
func (s *State) receive(turn *wire.Turn) {
	name := turn.GetGate()
	if turn.GetKind() == wire.Turn_GRANT {
		s.send(wire.Turn_LEAVE, turn)
		return
	}
	gate := decode[wire.Gate](s.rows.Get(gateKey(name)))
	if gate == nil {
		gate = &wire.Gate{}
	}
	if turn.GetKind() == wire.Turn_LEAVE {
		gate.Holders--
	} else {
		s.set(waiterKey(name, gate.GetTail()), turn)
		gate.Limit, gate.Tail = turn.GetLimit(), gate.GetTail()+1
	}
	// After a limit is raised, the rest follow with the next turns.
	for room := runsPerTick; room > 0 && gate.GetHolders() < gate.GetLimit() && gate.GetHead() < gate.GetTail(); room-- {
		key := waiterKey(name, gate.GetHead())
		s.send(wire.Turn_GRANT, decode[wire.Turn](s.rows.Get(key)))
		s.set(key, nil)
		gate.Head, gate.Holders = gate.GetHead()+1, gate.GetHolders()+1
	}
	if gate.GetHolders() == 0 {
		s.set(gateKey(name), nil)
	} else {
		s.set(gateKey(name), gate)
	}
}

// wants reports whether a run, which may be nil, waits for just this grant.
func wants(run *wire.Run, grant *wire.Turn) bool {
	return run.GetWorkflow().GetId() == grant.GetId() && run.GetAsked() == grant.GetGate() && run.GetPhase() != wire.Run_ENDED
}

func (c change) grant() {
	c.Run.Passed, c.Run.Asked = append(c.Run.Passed, c.Run.GetAsked()), ""
}

// holdBack keeps a run from the workers until it has its turn. One that is cancelled needs none, since its function will not be called.
func holdBack(run *wire.Run) {
	w, waits := run.GetWorkflow(), run.GetAsked() != "" && run.GetWorkflow().GetCancel() == ""
	switch phase := run.GetPhase(); {
	case phase == wire.Run_READY && waits:
		run.Phase = wire.Run_WAITING
	case phase == wire.Run_WAITING && !waits:
		run.Phase = wire.Run_READY
	}
	if w.AwaitedTurn = ""; run.GetPhase() == wire.Run_WAITING {
		w.AwaitedTurn, _, _ = strings.Cut(run.GetAsked(), ":")
	}
}

// askUnderLimit has a run that has not begun ask for its turn, if it needs one. It reports whether it has.
func (s *State) askUnderLimit(old *wire.Run, limit uint32) bool {
	w := old.GetWorkflow()
	gate := limitGate + ":" + w.GetType()
	if limit == 0 || w.GetEvents() > 1 || w.GetGeneration() > 0 || w.GetCancel() != "" || slices.Contains(old.GetPassed(), gate) {
		return false
	}
	s.update(old, func(run *wire.Run) { run.Phase, run.Asked = wire.Run_READY, gate })
	s.send(wire.Turn_ASK, &wire.Turn{Gate: gate, Run: w.GetName(), Id: w.GetId(), Limit: limit})
	return true
}

func (s *State) leaveGates(run *wire.Run) {
	for _, gate := range run.GetPassed() {
		s.send(wire.Turn_LEAVE, &wire.Turn{Gate: gate, Run: run.GetWorkflow().GetName(), Id: run.GetWorkflow().GetId()})
	}
}
