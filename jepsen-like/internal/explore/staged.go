package explore

import (
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
)

func conclusion(attempt fsm.ID, refusal *wire.Refusal) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Conclude{Conclude: &wire.Conclude{Outcomes: []*wire.Conclude_Outcome{{Attempt: attempt.Wire(), Refusal: refusal}}}}}
}

// addOneRound adds an attempt's Stage, its driver's early answer, and the fences and conclusions of everybody else.
func (s *system) addOneRound(a *attempt) {
	stage := &wire.Stage{Attempt: a.id.Wire(), Request: a.request.stored}
	staged := func(w *world) bool { return w.staged.has(a.bit) }
	allLogged := func(w *world) bool { return staged(w) && w.votedYes.has(a.all) }
	for _, b := range a.branches {
		stage.Members = append(stage.Members, b.name)
		s.add(step{name: fmt.Sprintf("%s gets Fence %s", b.name, b.label), shard: b.shard, enabled: staged,
			command: &wire.Command{Kind: &wire.Command_Fence{Fence: b.id.Wire()}},
			heard: func(w *world, result *wire.Result) error {
				if result.GetEvaluation().GetRefusal() == nil {
					w.votedYes |= b.bit
				} else {
					w.fenced |= a.bit
				}
				return nil
			}})
	}
	s.add(step{name: "the coordinator gets Stage " + a.label, shard: toCoordinator, command: &wire.Command{Kind: &wire.Command_Stage{Stage: stage}},
		heard: func(w *world, result *wire.Result) error {
			if result.GetCoordinator().GetAttempts()[0].GetStaged() != nil {
				w.staged |= a.bit
			}
			return nil
		}})
	s.add(step{name: fmt.Sprintf("the driver of %s answers in one round", a.label),
		enabled: func(w *world) bool { return allLogged(w) && !w.voting.has(a.bit) },
		heard:   func(w *world, _ *wire.Result) error { return s.answerEarly(w, a) }})
	s.add(step{name: fmt.Sprintf("the coordinator hears that every member of %s has prepared", a.label), shard: toCoordinator,
		command: conclusion(a.id, nil), enabled: allLogged})
	s.add(step{name: fmt.Sprintf("the coordinator hears that a member of %s is fenced", a.label), shard: toCoordinator,
		command: conclusion(a.id, coordinator.Silent), enabled: func(w *world) bool { return w.fenced.has(a.bit) }})
	s.add(step{name: "an operator aborts " + a.label, shard: toCoordinator,
		command: &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: a.id.Wire()}}}})
}

// answerEarly holds the attempt to all that a logged commit is held to.
func (s *system) answerEarly(w *world, a *attempt) error {
	if w.decidedAbort.has(a.bit) {
		return fmt.Errorf("honest: the client of %s is told committed, but it has aborted", a.label)
	}
	if !w.decidedCommit.has(a.bit) {
		if err := s.noteCommit(w, a); err != nil {
			return err
		}
	}
	w.answered |= a.bit
	return s.tellDecision(w, a.request, &wire.Decision{})
}

// addNameAbort adds somebody who gives the case's name up.
func (s *system) addNameAbort() {
	id, refused := fsm.ID{Expires: time.Hour}.Wire(), &wire.Refusal{Cause: api.Cause_refused}
	s.add(step{name: "the coordinator hears that the name is aborted", shard: toCoordinator,
		command: &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Refusal: refused, Request: &wire.Request{Id: id, Name: s.AbortName}}}},
		heard: func(w *world, result *wire.Result) error {
			if w.nameAborted || result.GetCoordinator().GetDecision().GetRefusal().GetCause() != api.Cause_refused {
				return nil
			}
			now := s.coordinatorIn(w).now
			if w.nameCommitted && now < w.nameHeldUntil.duration() {
				return errors.New("honest: the name is aborted, but it has committed")
			}
			w.nameAborted, w.nameHeldUntil = true, Seconds(now/time.Second)+s.NameRetention
			return nil
		}})
}
