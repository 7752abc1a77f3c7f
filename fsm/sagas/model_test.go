package sagas_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// world is the services of one saga, each behind a barrier, and the requests that are on their way.
type world struct {
	*player
	effects []int // a step's number from 1, or its negative
	barred  map[int]bool
	strays  []int
}

func (w *world) act(step int) bool {
	if !w.barred[step] && !slices.Contains(w.effects, step) {
		w.effects = append(w.effects, step)
	}
	return !w.barred[step]
}

// try makes the due try. Its fate is what the runner hears, or "lost" for a leader that dies with the request on its way.
func (w *world) try(fate string) {
	p := w.saga().GetProgress()
	step, back := int(p.GetStep())+1, p.GetPhase() == wire.SagaProgress_BACKWARD
	definition := w.saga().GetStart().GetPlan().GetSteps()[p.GetStep()]
	switch onShards := definition.GetAction().GetUrl() == ""; {
	case fate == "done" && back:
		if w.barred[step] = true; slices.Contains(w.effects, step) {
			w.effects = append(w.effects, -step)
		}
	case fate == "done" && !w.act(step):
		fate = "refused final"
	case back || onShards || fate == "done" || fate == "failed inert":
	case !strings.HasPrefix(fate, "refused"):
		w.strays = append(w.strays, step)
	case slices.Contains(w.effects, step):
		fate = "done"
	case fate == "refused final" && !slices.ContainsFunc(w.saga().GetStart().GetPlan().GetSteps()[:step-1], (*wire.SagaPlan_Step).GetPivot):
		w.barred[step] = true // only then does a service stand by its refusal; behind the pivot it has to give in
	}
	w.play(strings.Fields(strings.Replace(fate, "lost", "elect", 1)))
}

func newWorld(t *testing.T) *world {
	t.Helper()
	p := newPlayer(t)
	p.Apply = func(command *wire.Command) *wire.Result { // without the snapshots, which would take ten times as long
		result, err := p.Machine.Apply(command)
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	return &world{player: p, barred: map[int]bool{}}
}

// live plays the events and then a calm, after which every stray request arrives.
func (w *world) live(events []string) {
	for _, event := range append(events, slices.Repeat([]string{"done"}, 2*len(w.saga().GetProgress().GetSteps()))...) {
		switch {
		case event == "stray" && len(w.strays) > 0:
			w.act(w.strays[0])
		case event == "stray" || sagas.Ended(w.saga().GetProgress()):
		case event == "cancel" || event == "wait 2" || event == "late done":
			w.play(strings.Fields(event))
		default:
			w.play([]string{"retry"})
			w.try(event)
		}
	}
	for _, step := range w.strays {
		w.act(step)
	}
}

func (w *world) legal() bool {
	p := w.saga().GetProgress()
	var want []int
	for step := range map[bool]int{true: len(p.GetSteps()), false: len(w.effects) / 2}[p.GetPhase() == wire.SagaProgress_COMPLETED] {
		want = append(want, step+1)
	}
	for step := len(want); step > 0 && p.GetPhase() == wire.SagaProgress_COMPENSATED; step-- {
		want = append(want, -step)
	}
	return sagas.Ended(p) && slices.Equal(w.effects, want)
}

func TestEveryOrderOfEventsEndsInALegalShape(t *testing.T) {
	const depth = 4
	events := []string{"done", "failed", "failed inert", "refused", "refused final", "lost", "stray", "wait 2", "cancel", "late done"}
	for _, definition := range []string{"call+undo+timeout=1 txn+undo call+undo", "tries=2 call+undo call+pivot call", "deadline=1 txn+undo call+undo+pivot txn"} {
		var explore func(order []string)
		explore = func(order []string) {
			if len(order) < depth {
				for _, event := range events {
					explore(append(slices.Clip(order), event))
				}
				return
			}
			w := newWorld(t)
			w.play(strings.Fields("start " + definition))
			if w.live(order); !w.legal() {
				t.Fatalf("%s, after %q, has the effects %v and is %s", definition, order, w.effects, w.describe())
			}
		}
		explore(nil)
	}
}

func start(t *testing.T, s *sagas.State, env sagas.Env, name string, words ...string) *wire.SagaAnswer {
	t.Helper()
	answer, err := s.Apply(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: name, Plan: planOf(words)}}}, env)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func TestSleepingSagasCostATickNothing(t *testing.T) {
	const sleepers, ticks = 100_000, 10_000
	s, env := sagas.New(fsm.NewMemoryStore()), sagas.Env{Retention: time.Hour, Room: 1}
	began := time.Now()
	for i := range sleepers {
		start(t, s, env, fmt.Sprint("s", i), "sleep=3600")
	}
	starting := time.Since(began)
	began = time.Now()
	allocations := testing.AllocsPerRun(ticks, func() {
		env.Now += 250 * time.Millisecond
		s.Tick(env)
	})
	// Were each tick to look at each saga, this would be many times the cost of starting them.
	if ticking := time.Since(began); allocations > 0 || ticking > starting {
		t.Errorf("%d ticks took %v and %v allocations each; starting the sagas took %v", ticks, ticking, allocations, starting)
	}

	listed := 0
	for request := (&api.ListSagasRequest{State: api.SagaRunning, After: "r"}); request.GetAfter() != ""; {
		page := s.List(request, env.Now)
		listed, request.After = listed+len(page.GetSagas()), page.GetNext()
	}
	if listed != sleepers {
		t.Errorf("the pages have %d running sagas, want %d", listed, sleepers)
	}
	for range 100 {
		env.Now += 5 * time.Minute
		s.Tick(env)
	}
	if s.Bytes() != 0 {
		t.Errorf("%d bytes are left after all have ended and expired", s.Bytes())
	}
}

func TestAFullCoordinatorRefusesOnlyNewSagas(t *testing.T) {
	s := sagas.New(fsm.NewMemoryStore())
	start(t, s, sagas.Env{Room: 1}, "old", "call")
	if answer := start(t, s, sagas.Env{}, "new", "call"); answer.GetObjection() != wire.SagaAnswer_FULL {
		t.Errorf("a new saga got %v", answer)
	}
	if answer := start(t, s, sagas.Env{}, "old", "call"); answer != nil {
		t.Errorf("one that had started got %v", answer)
	}
}

func TestEndedSagasMoveToTheStoreAndStayWhatTheyWere(t *testing.T) {
	rows := fsm.NewMemoryStore()
	s, env := sagas.New(rows), sagas.Env{Retention: time.Minute, Room: 1}
	until := func(now time.Duration) {
		for ; env.Now < now; s.Tick(env) {
			env.Now += time.Second
		}
	}
	list := func(request *api.ListSagasRequest) (text string) {
		for request.Limit = 2; ; {
			page := s.List(request, env.Now)
			for _, saga := range page.GetSagas() {
				text += saga.GetName() + " "
			}
			if request.After = page.GetNext(); request.GetAfter() == "" {
				return fmt.Sprint(text, "of ", page.GetCounts()[api.SagaCompleted])
			}
		}
	}
	for name, sleep := range map[string]string{"a": "sleep=99", "ab": "sleep=1", "ac": "sleep=8", "ad": "sleep=1", "b": "sleep=1", "c": "sleep=99"} {
		start(t, s, env, name, sleep)
	}
	until(2 * time.Second)
	ended, bytes := s.Get("ab"), s.Bytes()-s.MemoryBytes()
	until(10 * time.Second)
	if bytes != 0 || s.Bytes() == s.MemoryBytes() || !proto.Equal(ended, s.Get("ab")) {
		t.Errorf("the store had %d bytes and has %d; the saga was %v and is %v", bytes, s.Bytes()-s.MemoryBytes(), ended, s.Get("ab"))
	}
	for want, request := range map[string]*api.ListSagasRequest{"a ab ac ad b c of 4": {}, "a ab ac ad of 4": {Prefix: "a"},
		"ab ac ad b of 4": {State: api.SagaCompleted}, "a c of 4": {State: api.SagaRunning}, "of 4": {Prefix: "a", After: "b"}} {
		if got := list(request); got != want {
			t.Errorf("%v lists %q, want %q", request, got, want)
		}
	}
	// A start that comes again runs nothing, and keeps the saga for as long as it may be resent.
	again := &wire.SagaStart{Name: "ab", Plan: planOf([]string{"sleep=1"}), Expires: int64(90 * time.Second)}
	if answer, err := s.Apply(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: again}}, env); answer != nil || err != nil {
		t.Fatal(answer, err)
	}
	if until(89 * time.Second); list(&api.ListSagasRequest{}) != "a ab c of 1" {
		t.Error(list(&api.ListSagasRequest{}))
	}
	until(200 * time.Second)
	for key := range rows.Ascend("", "\xff") {
		t.Errorf("the row %q is left", key)
	}
}
