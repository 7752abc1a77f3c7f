package sagas_test

import (
	"slices"
	"strings"
	"testing"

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
	p.shard.Alone, p.coordinator.Alone = true, true // the snapshots would take ten times as long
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
