package upgrade_test

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/wire"
)

func histories(t *testing.T, file string, seeds int, first, last uint32) fsmtest.Histories[coordinator.Machine] {
	t.Helper()
	themes := themes
	if first > fsm.Level1 {
		themes = append(slices.Clip(themes), staging, staging, resizing)
	}
	return fsmtest.Histories[coordinator.Machine]{File: "testdata/" + file, Seeds: seeds, Steps: 150, Twins: len(themes), New: upgrade.NewCoordinator,
		Start: func(seed int, random fsmtest.Random, m coordinator.Machine) fsmtest.Writer {
			return &writer{Random: random, t: t, m: m, theme: themes[seed%len(themes)], first: first, last: last, outcomes: map[fsm.ID]wire.Attempt_State{},
				shuttle: fsmtest.Shuttle{Random: random, Kind: wire.SlotKind_NAMES, Slots: fsmtest.SlotsOf("x", "y")}}
		}}
}

// No change in the machines may change these checksums.
func TestLevel1IsFrozen(t *testing.T) {
	histories(t, "level1.sum", 60, fsm.Level1, fsm.Level1).Check(t)
}

func TestARaiseGivesWhatItAlwaysDid(t *testing.T) {
	histories(t, "raise.sum", 40, fsm.Level1, fsm.Level2).Check(t)
}

func TestALogAtLevel2GivesWhatItAlwaysDid(t *testing.T) {
	h := histories(t, "level2.sum", 200, fsm.Level2, fsm.Level2)
	h.Whole = []proto.Message{&wire.CoordinatorChunk{}, &wire.CoordinatorChunk_Header{}, &wire.SagaChunk{}, &wire.Attempt{}, &wire.BranchVote{},
		&wire.NameRecord{}, &wire.Swept{}, &wire.Primary{}, &wire.Audit{}, &wire.Roster{}, &wire.Member{}, &wire.ReplicaSet{},
		&wire.RequestRecord{}, &wire.Holding{}, &wire.Layout{}, &wire.Layout_Shard{}, &wire.Move{}}
	h.Unset = []protoreflect.Name{"identity", "server", // a vote is checked against them, and stored without
		"names", "body", "sagas", "turns", "leader_term"} // these are level 1's
	h.Check(t)
}

// A theme is the commands that a log is mostly made of, so that it gets deep into some states.
type theme []func(*writer) *wire.Command

var (
	transactions = theme{(*writer).begin, (*writer).vote, (*writer).vote, (*writer).oneShot, (*writer).oneShot, (*writer).abort, (*writer).swept, (*writer).tick}
	databases    = theme{(*writer).begin, (*writer).vote, (*writer).oneShot, (*writer).oneShot, (*writer).swept, (*writer).audited, (*writer).audited, (*writer).resource, (*writer).tick, (*writer).tick}
	workflows    = theme{(*writer).start, (*writer).report, (*writer).report, (*writer).report, (*writer).steer, (*writer).steer, (*writer).tick, (*writer).tick}
	tcc          = theme{(*writer).reserve, (*writer).report, (*writer).report, (*writer).steer, (*writer).begin, (*writer).oneShot, (*writer).tick}
	members      = theme{(*writer).member, (*writer).member, (*writer).member, (*writer).member, (*writer).relay}
	staging      = theme{(*writer).stage, (*writer).stage, (*writer).conclude, (*writer).move, (*writer).move, (*writer).begin, (*writer).vote, (*writer).oneShot, (*writer).abort, (*writer).swept, (*writer).tick}
	resizing     = theme{(*writer).resize, (*writer).member}
	themes       = []theme{transactions, databases, databases, databases, workflows, workflows, workflows, tcc, members, slices.Concat(transactions, databases, workflows, tcc)}
)

type writer struct {
	fsmtest.Random
	t           *testing.T
	m           coordinator.Machine
	theme       theme
	first, last uint32 // levels

	sent      []*wire.Command
	attempts  []*wire.Id
	requests  []*wire.Request
	names     []string // of sagas and reservations
	heartbeat uint64
	shuttle   fsmtest.Shuttle
	outcomes  map[fsm.ID]wire.Attempt_State
}

func pick[T any](w *writer, choices ...T) T { return fsmtest.Pick(w.Random, choices...) }

// recent returns one of the last n, or the zero value if there is none.
func recent[T any](w *writer, n int, all []T) (some T) {
	if len(all) > 0 {
		some = pick(w, all[max(0, len(all)-n):]...)
	}
	return some
}

func (w *writer) seconds(choices ...int64) int64 { return pick(w, choices...) * int64(time.Second) }

func (w *writer) Next() *wire.Command {
	var command *wire.Command
	switch members, _ := w.m.Roster(); {
	case len(w.sent) == 0:
		command = w.bootstrap(w.first)
	case len(w.sent) < 3:
		command = &wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: []string{"D", "E"}[len(w.sent)-1], Identity: "east"}}}
	case len(w.sent) > 20 && w.OneIn(120): // a restore from a backup
		command = w.bootstrap(w.last)
	case len(w.sent) > 40 && w.last > fsm.Level1 && w.OneIn(25):
		command = &wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: w.last, RosterVersion: members.GetVersion() - pick[uint64](w, 0, 0, 1)}}}
	case coordinator.Level(w.m) > fsm.Level1 && w.OneIn(30):
		command = w.configure()
	case coordinator.Level(w.m) >= fsm.Level2 && w.OneIn(30):
		hold := &wire.Hold{Resources: []string{"D", "E"}[:1+w.IntN(2)], Mark: w.Uint64N(3), Timestamp: uint64(w.m.Now()) + w.Uint64N(9)}
		command = pick(w, &wire.Command{Kind: &wire.Command_Hold{Hold: hold}}, &wire.Command{Kind: &wire.Command_Release{Release: hold}})
	case coordinator.Level(w.m) > w.first && w.OneIn(6):
		command = w.moving()
	case w.OneIn(12):
		command = recent(w, 12, w.sent)
		if command.GetBootstrap() != nil && coordinator.Level(w.m) > command.GetBootstrap().GetPlan().GetFeatures() {
			command = w.tick()
		}
	default:
		command = pick(w, w.theme...)(w)
	}
	w.sent = append(w.sent, command)
	return command
}

func (w *writer) bootstrap(level uint32) *wire.Command {
	nodes := []string{"n1", "n2"}
	plan := &wire.Plan{Nodes: nodes, ShardNodes: nodes[w.IntN(2):], Coordinator: &wire.Placement{Group: "coordinator", Nodes: nodes[:1]}, Replicas: 2,
		Quota: pick[int64](w, 6000, 14000, 1<<20, 1<<20), NameRetention: w.seconds(3, 8), Features: level}
	for i := range 3 {
		plan.Shards = append(plan.Shards, &wire.Placement{Group: fmt.Sprint("shard-", i), Nodes: plan.GetShardNodes()})
	}
	return &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Cluster: fmt.Sprint(len(w.sent)), Plan: plan, Directories: []string{"one", "two"}}}}
}

func (w *writer) configure() *wire.Command {
	if w.OneIn(2) {
		return &wire.Command{Kind: &wire.Command_Limit{Limit: &wire.Limits{ShortOfDisk: w.OneIn(4)}}}
	}
	return &wire.Command{Kind: &wire.Command_Configure{Configure: &wire.Settings{Version: w.m.Settings().GetVersion() + pick[uint64](w, 0, 1, 1),
		Quota: pick[int64](w, 0, 0, 6000), NameRetention: w.seconds(1, 3, 30)}}}
}

func (w *writer) tick() *wire.Command {
	return &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(w.m.Now()) + w.seconds(-1, 1, 1, 1, 1, 1, 1, 5)}}}
}

func (w *writer) id() *wire.Id {
	return &wire.Id{Expires: int64(w.m.Now()) + w.seconds(1, 2, 2, 3, 5), High: uint64(len(w.sent))}
}

func (w *writer) newAttempt() *wire.Id {
	w.attempts = append(w.attempts, w.id())
	return w.attempts[len(w.attempts)-1]
}

// attempt is mostly one that is open.
func (w *writer) attempt() *wire.Id {
	if open := w.m.Lookup(&wire.Lookup{Open: true}).GetAttempts(); len(open) > 0 && coordinator.Undecided(open[0]) && !w.OneIn(5) {
		return pick(w, open[:min(2, len(open))]...).GetId()
	}
	if len(w.attempts) == 0 || w.OneIn(4) {
		return w.newAttempt()
	}
	return recent(w, 4, w.attempts)
}

func (w *writer) name() string { return pick(w, "", "", "", "x", "y", "z") }

func (w *writer) request() *wire.Request {
	if len(w.requests) == 0 || !w.OneIn(4) {
		request := &wire.Request{Id: w.id(), Name: w.name(), Body: []byte(pick(w, "", "a", "a", "b"))}
		if coordinator.Level(w.m) > fsm.Level1 && w.OneIn(3) {
			request.Reply, request.Frees = fsm.Pack(nil, &api.Answer{Name: fmt.Sprint(len(w.sent))}), w.OneIn(2)
		}
		w.requests = append(w.requests, request)
		return request
	}
	return recent(w, 5, w.requests)
}

func (w *writer) refusal() *wire.Refusal {
	const causes = int(api.Cause_wrong_resource) + 1 // the first release's; one more would draw other logs
	return &wire.Refusal{Cause: pick(w, api.Cause_conflict, api.Cause_check_failed, api.Cause_refused, api.Cause(w.IntN(causes))), Reason: "no"}
}

func (w *writer) begin() *wire.Command {
	if w.OneIn(4) {
		return &wire.Command{Kind: &wire.Command_Renew{Renew: &wire.Renew{Attempt: w.attempt()}}}
	}
	return &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: w.newAttempt(), Name: w.name(), Age: 1, Timeout: w.seconds(2, 9), Lease: w.seconds(0, 0, 1, 2)}}}
}

func (w *writer) identity(resource string) string {
	if w.OneIn(20) {
		return "west"
	}
	for _, binding := range w.m.Bindings() {
		if binding.GetResource() == resource {
			return binding.GetIdentity()
		}
	}
	return ""
}

func (w *writer) votes(closing bool) *wire.Vote {
	command := &wire.Vote{Close: closing}
	for range 1 + w.IntN(3) {
		vote := &wire.BranchVote{Participant: pick(w, "A", "D", "D", "E"), Number: pick[uint64](w, 0, 0, 1), Member: !w.OneIn(6), Value: wire.BranchVote_PREPARED}
		if coordinator.Level(w.m) > fsm.Level1 && vote.GetParticipant() == "A" {
			vote.Proposal = uint64(w.m.Now()) + w.Uint64N(9)
		}
		if w.OneIn(4) {
			vote.Value = wire.BranchVote_Value(w.IntN(4))
		}
		if vote.GetValue() == wire.BranchVote_REFUSED {
			command.Refusal = w.refusal()
		}
		if name := vote.GetParticipant(); name != "A" && vote.GetValue() == wire.BranchVote_PREPARED {
			vote.Identity, vote.Xid, vote.Position, vote.Server = w.identity(name), w.Uint64N(3), pick(w, "", fmt.Sprint(w.heartbeat)), w.m.Primary(name).GetServer()
			if w.OneIn(15) {
				vote.Server = "s0"
			}
		}
		command.Votes = append(command.Votes, vote)
	}
	return command
}

func (w *writer) vote() *wire.Command {
	vote := w.votes(w.OneIn(3))
	vote.Attempt = w.attempt()
	return &wire.Command{Kind: &wire.Command_Vote{Vote: vote}}
}

func (w *writer) oneShot() *wire.Command {
	vote := w.votes(!w.OneIn(20))
	vote.Attempt, vote.Request = w.newAttempt(), w.request()
	return &wire.Command{Kind: &wire.Command_Vote{Vote: vote}}
}

func (w *writer) abort() *wire.Command {
	switch w.IntN(3) {
	case 0:
		return &wire.Command{Kind: &wire.Command_Resolve{Resolve: &wire.Resolve{Attempts: []*wire.Id{w.attempt(), w.attempt()}}}}
	case 1:
		return &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: w.attempt()}}}
	default:
		return &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: pick(w, w.attempt(), w.newAttempt()), Request: w.request(), Refusal: w.refusal()}}}
	}
}

func (w *writer) stage() *wire.Command {
	stage := &wire.Stage{Attempt: pick(w, w.attempt(), w.id(), w.id()), Request: w.request(), Members: []string{"A", "B"}[:1+w.IntN(2)], Age: 1}
	if w.OneIn(4) { // the branch of a name
		stage.Members, stage.Request = nil, &wire.Request{Name: pick(w, "x", "z")}
	}
	if w.m.Attempt(fsm.IDOf(stage.GetAttempt())).GetName() != "" { // only a lease comes before a Stage
		stage.Attempt = w.id()
	}
	w.attempts = append(w.attempts, stage.GetAttempt())
	return &wire.Command{Kind: &wire.Command_Stage{Stage: stage}}
}

func (w *writer) conclude() *wire.Command {
	conclude := &wire.Conclude{}
	for _, id := range w.attempts {
		if w.m.Attempt(fsm.IDOf(id)).GetStaged() != nil && w.OneIn(2) || w.OneIn(30) {
			conclude.Outcomes = append(conclude.Outcomes, pick(w, &wire.Conclude_Outcome{Attempt: id, Timestamp: uint64(len(w.sent))}, &wire.Conclude_Outcome{Attempt: id, Refusal: coordinator.Silent}))
		}
	}
	return &wire.Command{Kind: &wire.Command_Conclude{Conclude: conclude}}
}

func (w *writer) move() *wire.Command { return w.shuttle.Next(w.m.Slots()) }

func (w *writer) resize() *wire.Command {
	r, _ := w.m.Roster()
	change := &wire.MemberChange{Version: r.GetVersion(), Kind: &wire.MemberChange_Resize_{Resize: &wire.MemberChange_Resize{Shards: w.Uint32N(5), Deciders: w.Uint32N(3)}}}
	if move := r.GetLayout().GetMove(); move != nil && !w.OneIn(8) {
		change.Kind = &wire.MemberChange_Moved_{Moved: &wire.MemberChange_Moved{Move: move, Doubt: int64(len(w.sent))}}
	}
	return &wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}}
}

func (w *writer) swept() *wire.Command {
	name := pick(w, "A", "D", "E")
	report := &wire.Swept{Participant: name, Identity: w.identity(name), Commits: w.m.Commits() - min(w.m.Commits(), pick[uint64](w, 0, 0, 0, 1))}
	if w.OneIn(3) {
		report.Unfinished = []*wire.Id{recent(w, 8, w.attempts), w.attempt()}
	}
	return &wire.Command{Kind: &wire.Command_Swept{Swept: report}}
}

func (w *writer) due(resource string) (due []*wire.Audit) {
	audits := w.m.Audits(resource)
	for _, id := range slices.SortedFunc(maps.Keys(audits), fsm.BranchID.Compare) {
		due = append(due, audits[id])
	}
	return due
}

func (w *writer) epoch(resource string) uint64 {
	return w.m.Primary(resource).GetEpoch() - pick[uint64](w, 0, 0, 0, 0, 0, 0, 0, 1)
}

func (w *writer) audited() *wire.Command {
	w.heartbeat++
	name := pick(w, "D", "D", "E")
	report := &wire.Audited{Resource: name, Epoch: w.epoch(name), Heartbeat: pick(w, 0, w.heartbeat/2, w.heartbeat, w.heartbeat), Window: w.seconds(0, 1, 2)}
	for _, audit := range w.due(name) {
		if w.OneIn(6) {
			audit = proto.CloneOf(audit)
			audit.Kind = api.Heuristic_Kind(1 + w.IntN(2))
			report.Heuristics = append(report.Heuristics, audit)
		} else if !w.OneIn(3) {
			report.Agreed = append(report.Agreed, audit)
		}
	}
	return &wire.Command{Kind: &wire.Command_Audited{Audited: report}}
}

func (w *writer) resource() *wire.Command {
	name := pick(w, "D", "D", "E")
	switch choice := w.IntN(10); {
	case choice < 2:
		return &wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: name}}}
	case choice < 3 || w.identity(name) == "":
		return &wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: name, Identity: pick(w, "east", "west")}}}
	case choice < 4 || coordinator.Level(w.m) == fsm.Level1:
		found := recent(w, 9, w.m.Lookup(&wire.Lookup{Resources: true}).GetHeuristics())
		return &wire.Command{Kind: &wire.Command_Dismiss{Dismiss: &wire.Dismiss{Attempt: pick(w, found.GetBranch().GetAttempt(), w.attempt())}}}
	}
	change := &wire.Failover{Resource: name, Identity: w.identity(name), Epoch: w.epoch(name), Server: fmt.Sprint("s", len(w.sent)), Restart: w.OneIn(3),
		Fork: w.heartbeat - min(w.heartbeat, w.Uint64N(6)), Position: "new", Now: pick(w, nil, &wire.Landmark{Heartbeat: w.Uint64N(w.heartbeat + 2), UnixMicros: int64(len(w.sent))})}
	for _, id := range w.attempts {
		if w.OneIn(3) {
			change.Prepared = append(change.Prepared, &wire.BranchId{Attempt: id, Number: pick[uint64](w, 0, 0, 1)})
		}
	}
	return &wire.Command{Kind: &wire.Command_Failover{Failover: change}}
}

func (w *writer) member() *wire.Command {
	r, _ := w.m.Roster()
	node, group := fmt.Sprint("n", 1+w.IntN(4)), pick(w, r.GetGroups()...)
	member := &wire.Member{Node: node, Directory: fmt.Sprint("d", len(w.sent)), Address: pick(w, "", "shared", node+":1", node+":2"), Coordinator: !w.OneIn(3), Shards: !w.OneIn(4)}
	self := &wire.Member{Node: node, Directory: pick(w, "other", roster.Member(r, node).GetDirectory()), Address: member.GetAddress()}
	settled := &wire.MemberChange_Settled_{Settled: &wire.MemberChange_Settled{Group: group.GetGroup(), Changing: pick(w, group.GetChanging(), group.GetChanging(), group.GetSettled())}}
	change := pick(w, []*wire.MemberChange{{Kind: &wire.MemberChange_Add{Add: member}}, {Kind: &wire.MemberChange_Remove{Remove: node}},
		{Kind: &wire.MemberChange_Claim{Claim: member}}, {Kind: &wire.MemberChange_Claim{Claim: pick(w, member, self)}}, {Kind: &wire.MemberChange_Replace{Replace: self}},
		{Kind: &wire.MemberChange_Announce{Announce: self}}, {Kind: settled}, {Kind: settled}, {Kind: settled}}...)
	change.Version = r.GetVersion() - pick[uint64](w, 0, 0, 0, 0, 0, 1)
	return &wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}}
}

func (w *writer) relay() *wire.Command {
	name := pick(w, "a", "b", "c")
	if w.OneIn(3) {
		return &wire.Command{Kind: &wire.Command_RemoveRelay{RemoveRelay: name}}
	}
	return &wire.Command{Kind: &wire.Command_AddRelay{AddRelay: &wire.RelayPlan{Name: name, Resource: pick(w, "D", "E"), Table: pick(w, "t", "u"), Sink: pick(w, "k", "l")}}}
}

func (w *writer) Read() []any {
	id, name := recent(w, 30, w.attempts), pick(w, "D", "D", "E", "A")
	branch := fsm.BranchID{Attempt: fsm.IDOf(id), Number: pick[uint64](w, 0, 0, 1)}
	answer := w.m.Lookup(&wire.Lookup{Name: w.name(), Body: []byte(pick(w, "", "a")), Attempts: []*wire.Id{id}, Open: true, Resources: true, SkipHeuristics: w.OneIn(2)})
	members, cluster := w.m.Roster()
	read := []any{answer, w.m.Survey(), w.m.Commits(), cluster, roster.Vacated(members, "n2", pick(w, "", "n2:1")), w.m.LastSweep(name), w.m.Verdict(name, branch),
		w.m.Confirmed(name, branch), w.m.Forgettable(name, time.Second), coordinator.Held(answer.GetAttempts()[0], w.m.Primary(name), branch)}
	for _, audit := range w.due(name) {
		read = append(read, audit)
	}
	w.checkOutcomes()
	return append(read, w.readSagas()...)
}

// checkOutcomes fails if an outcome changes, other than by being forgotten after its id has expired.
func (w *writer) checkOutcomes() {
	for _, stored := range w.attempts[max(0, len(w.attempts)-10):] {
		id := fsm.IDOf(stored)
		switch attempt, was := w.m.Attempt(id), w.outcomes[id]; {
		case was != wire.Attempt_ABSENT && attempt.GetState() != was && (attempt.GetState() != wire.Attempt_FORGOTTEN || !id.Expired(w.m.Now())):
			w.t.Fatalf("after %v, an attempt that was %v is %v", w.sent[len(w.sent)-1], was, attempt)
		case !coordinator.Undecided(attempt):
			w.outcomes[id] = attempt.GetState()
		}
	}
}

func sagaCommand(command *wire.SagaCommand) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Saga{Saga: command}}
}

func (w *writer) policy() *wire.SagaPlan_Retry {
	return &wire.SagaPlan_Retry{Tries: pick[uint32](w, 0, 0, 1, 2), StuckAfter: 1 + w.Uint32N(3), Backoff: int64(time.Second / 2), MaxBackoff: w.seconds(1, 3)}
}

func (w *writer) plan() *wire.SagaPlan {
	plan := &wire.SagaPlan{Retry: w.policy(), Timeout: w.seconds(0, 0, 0, 3), Callback: pick(w, "", "", "u"), Retention: w.seconds(0, 1, 6), Labels: pick(w, nil, []string{"k=v"}, []string{"k=vw"})}
	steps, pivot := 1+w.IntN(4), w.IntN(5)
	for i := range steps {
		step := &wire.SagaPlan_Step{Name: fmt.Sprint(i), Timeout: w.seconds(0, 0, 0, 1), Retry: pick(w, nil, nil, w.policy())}
		switch w.IntN(8) {
		case 0:
			step.Sleep = w.seconds(1)
		case 1:
			step.Signal = fmt.Sprint(i)
		default:
			task := &wire.SagaPlan_Task{Url: pick(w, "u", "u", ""), Headers: []string{"A: b"}}
			if step.Action, step.Pivot = task, i == pivot; i <= pivot && !w.OneIn(3) {
				step.Compensation = pick(w, task, task, &wire.SagaPlan_Task{Url: pick(w, "u", "")})
			}
		}
		plan.Steps = append(plan.Steps, step)
	}
	return plan
}

// saga is mostly one that has not ended.
func (w *writer) saga() (name string, saga *wire.Saga) {
	for range 4 {
		name = recent(w, 3, w.names)
		if saga = w.m.Sagas().Get(name); saga != nil && !sagas.Ended(saga.GetProgress()) {
			break
		}
	}
	return name, saga
}

func (w *writer) start() *wire.Command {
	name, saga := w.saga()
	if saga != nil && !sagas.Ended(saga.GetProgress()) && w.OneIn(2) {
		return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: 1 + w.Uint64N(1000)}})
	}
	if !strings.HasPrefix(name, "s") || !w.OneIn(3) {
		name = fmt.Sprint("s", len(w.sent))
		w.names = append(w.names, name)
	}
	return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{
		Name: name, Id: fmt.Sprint(len(w.sent)), Digest: []byte(pick(w, "a", "a", "a", "b")), Plan: w.plan(), Expires: int64(w.m.Now()) + w.seconds(0, 2, 2, 9, 12)}}})
}

func (w *writer) reserve() *wire.Command {
	if name, _ := w.saga(); strings.HasPrefix(name, "tcc/") && !w.OneIn(3) {
		return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Verdict{Verdict: &wire.SagaVerdict{Name: name, Confirm: w.OneIn(2)}}})
	}
	attempt, task := w.attempt(), &wire.SagaPlan_Task{Url: "u"}
	w.names = append(w.names, fmt.Sprint("tcc/", attempt.GetHigh()))
	return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: w.names[len(w.names)-1], Reservation: &wire.BranchId{Attempt: attempt},
		Plan: &wire.SagaPlan{Retry: w.policy(), Steps: []*wire.SagaPlan_Step{{Name: "reservation", Action: task, Compensation: task}}}}}})
}

func (w *writer) result() string { return strings.Repeat("1", pick(w, 0, 1, 1, 256, 257, 3000)) }

func (w *writer) report() *wire.Command {
	_, saga := w.saga()
	p := saga.GetProgress()
	report := &wire.SagaReport{Turn: p.GetTurn(), Outcome: pick(w, wire.SagaReport_DONE, wire.SagaReport_Outcome(w.IntN(4)), wire.SagaReport_Outcome(w.IntN(4))),
		Result: w.result(), Error: pick(w, "", "why"), Jitter: w.Uint32(), Inert: w.OneIn(3), Final: w.OneIn(4), RetryAfter: w.seconds(0, 0, 0, 0, 2)}
	if saga != nil && !sagas.Ended(p) && saga.GetStart().GetPlan().GetSteps()[p.GetStep()].GetAction().GetUrl() == "" && w.OneIn(2) {
		command := w.oneShot()
		report.Outcome, command.GetVote().Request, command.GetVote().Saga = wire.SagaReport_DONE, &wire.Request{Id: w.id()}, report
		return command
	}
	return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: report}})
}

func (w *writer) steering() *api.SteerSagaRequest {
	name, saga := w.saga()
	request := &api.SteerSagaRequest{Name: name, Nonce: uint64(len(w.sent)), Action: pick(w, api.SteerSagaRequest_retry, api.SteerSagaRequest_resolve, api.SteerSagaRequest_retry+api.SteerSagaRequest_Action(w.IntN(4)))}
	switch request.GetAction() {
	case api.SteerSagaRequest_signal:
		request.SignalName, request.Result = fmt.Sprint(w.IntN(3)), w.result()
	case api.SteerSagaRequest_resolve:
		request.Compensation = (saga.GetProgress().GetPhase() == wire.SagaProgress_BACKWARD) != w.OneIn(6)
		request.Step, request.Result, request.Failed = pick(w, "", "", "0", "1"), w.result(), !request.GetCompensation() && w.OneIn(2)
	}
	return request
}

func (w *writer) steer() *wire.Command {
	return sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: w.steering()}})
}

type level1Sagas interface {
	coordinator.Sagas
	LeaderTerm() uint64
	Turns() uint64
	Awaits(turn uint64) bool
	TurnsAfter(number uint64) iter.Seq[sagas.Turn]
}

// moving takes sagas to the shards, of which some may have left.
func (w *writer) moving() *wire.Command {
	command := w.oneShot()
	command.GetVote().Request, command.GetVote().MovedSagas = &wire.Request{Id: w.id()}, []string{recent(w, 9, w.names), recent(w, 2, w.names)}[w.IntN(2):]
	return command
}

func (w *writer) readSagas() (read []any) {
	if len(w.names) == 0 {
		return nil
	}
	tcc, request := w.m.Reservations(), w.steering()
	all, kept := w.m.Sagas().(level1Sagas)
	if !kept {
		for name := range w.m.Leaving() {
			read = append(read, w.m.Sagas().Get(name))
		}
		for each := range tcc.TurnsAfter(0) {
			read = append(read, each.Number, each.Name, each.Due != nil, tcc.Awaits(each.Number))
		}
		return append(read, w.m.Sagas().Get(request.GetName()), &wire.SagaAnswer{Reservations: tcc.Reservations()},
			w.m.Sagas().List(&api.ListSagasRequest{Limit: 1 + w.Uint32N(3), State: pick(w, "", api.SagaStuck)}, w.m.Now()))
	}
	if saga := all.Get(request.GetName()); saga != nil {
		turn := saga.GetProgress().GetTurn()
		read = append(read, sagas.Describe(saga, w.m.Now()), sagas.Reversible(saga), sagas.ResolvesAction(saga, request), all.Awaits(turn), tcc.Awaits(turn),
			sagas.RetryOf(saga.GetStart(), saga.GetProgress()))
		for each := range fsm.Concat(all.TurnsAfter(turn-w.Uint64N(2)), tcc.TurnsAfter(turn-w.Uint64N(2))) {
			read = append(read, each.Number, each.Name, each.Ended, each.Final, each.Due != nil)
		}
	}
	return append(read, all.LeaderTerm(), all.Turns(), &wire.SagaAnswer{Reservations: tcc.Reservations()}, all.List(&api.ListSagasRequest{
		Limit: 1 + w.Uint32N(3), State: pick(w, "", "", api.SagaStuck, api.SagaRunning), Prefix: pick(w, "", "", "s1", "tcc/"), After: pick(w, "", request.GetName()), Label: pick(w, nil, nil, []string{"k=v"})}, w.m.Now()))
}
