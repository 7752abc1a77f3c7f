package sagas_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm/sagas"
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
		fate = "refused"
	case back || onShards || fate == "done":
	case fate != "refused":
		w.strays = append(w.strays, step)
	case slices.Contains(w.effects, step):
		fate = "done"
	case definition.GetPivot() && definition.GetCompensation() == nil:
		w.barred[step] = true // only a pivot's service has to stand by its refusal
	}
	w.play([]string{strings.Replace(fate, "lost", "reign", 1)})
}

func TestEverySagaEndsInALegalShape(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := append([]string{"start"}, rapid.SliceOfN(rapid.SampledFrom([]string{"call+undo", "call+undo+timeout=1", "txn+undo"}), 1, 3).Draw(t, "steps")...)
		words = append(words, strings.Fields(rapid.SampledFrom([]string{"", "call+pivot call", "call+undo+pivot txn"}).Draw(t, "tail"))...)
		steps := len(words) - 1
		w := &world{player: newPlayer(t), barred: map[int]bool{}}
		w.play(append(words, rapid.SampledFrom([]string{"tries=0", "tries=2", "deadline=2"}).Draw(t, "limit")))
		events := rapid.SliceOfN(rapid.SampledFrom([]string{"done", "done", "failed", "refused", "lost", "working", "stray", "wait 1", "cancel", "late done"}), 0, 20)
		for _, event := range append(events.Draw(t, "events"), slices.Repeat([]string{"done"}, 2*steps)...) {
			switch {
			case event == "stray" && len(w.strays) > 0:
				w.act(w.strays[0])
			case event == "stray" || sagas.Ended(w.saga().GetProgress()):
			case event == "cancel" || strings.Contains(event, " "):
				w.play(strings.Fields(event))
			default:
				w.play([]string{"retry"})
				w.try(event)
			}
		}
		for _, step := range w.strays {
			w.act(step)
		}
		var want []int
		state := sagas.Describe(w.saga(), 0).GetState()
		for step := range map[string]int{api.SagaCompleted: steps, api.SagaCompensated: len(w.effects) / 2}[state] {
			want = append(want, step+1)
		}
		for step := len(want); step > 0 && state == api.SagaCompensated; step-- {
			want = append(want, -step)
		}
		if !sagas.Ended(w.saga().GetProgress()) || !slices.Equal(w.effects, want) {
			t.Fatalf("the effects are %v, and the saga is %s", w.effects, w.describe())
		}
	})
}

func start(t *testing.T, s *sagas.State, terms sagas.Terms, name string, words ...string) *wire.SagaAnswer {
	t.Helper()
	answer, err := s.Apply(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: name, Plan: planOf(words)}}}, terms)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func TestSleepingSagasCostATickNothing(t *testing.T) {
	const sleepers, ticks = 100_000, 10_000
	s, terms := sagas.New(), sagas.Terms{Retention: time.Hour}
	began := time.Now()
	for i := range sleepers {
		start(t, s, terms, fmt.Sprint("s", i), "sleep=3600")
	}
	starting := time.Since(began)
	began = time.Now()
	allocations := testing.AllocsPerRun(ticks, func() {
		terms.Now += 250 * time.Millisecond
		s.Tick(terms)
	})
	// Were each tick to look at each saga, this would be many times the cost of starting them.
	if ticking := time.Since(began); allocations > 0 || ticking > starting {
		t.Errorf("%d ticks took %v and %v allocations each; starting the sagas took %v", ticks, ticking, allocations, starting)
	}

	listed := 0
	for request := (&api.ListSagasRequest{State: api.SagaRunning, After: "r"}); request.GetAfter() != ""; {
		page := s.List(request, terms.Now)
		listed, request.After = listed+len(page.GetSagas()), page.GetNext()
	}
	if listed != sleepers {
		t.Errorf("the pages have %d running sagas, want %d", listed, sleepers)
	}
	for range 100 {
		terms.Now += 5 * time.Minute
		s.Tick(terms)
	}
	if s.Bytes() != 0 {
		t.Errorf("%d bytes are left after all have ended and expired", s.Bytes())
	}
}

func TestAFullCoordinatorRefusesOnlyNewSagas(t *testing.T) {
	s := sagas.New()
	start(t, s, sagas.Terms{}, "old", "call")
	if answer := start(t, s, sagas.Terms{Full: true}, "new", "call"); answer.GetObjection() != wire.SagaAnswer_FULL {
		t.Errorf("a new saga got %v", answer)
	}
	if answer := start(t, s, sagas.Terms{Full: true}, "old", "call"); answer != nil {
		t.Errorf("one that had started got %v", answer)
	}
}
