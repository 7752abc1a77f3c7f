package sagas_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/sagas"
)

func (p *player) playAll(script string) {
	for line := range strings.SplitSeq(script, ";") {
		p.play(strings.Fields(line))
	}
}

func TestStepsTellWhenTheyRan(t *testing.T) {
	p := newPlayer(t)
	p.playAll("wait 5; start call+undo signal=go call+undo call; signal go; wait 1; done; wait 2; done; wait 3; refused; wait 1; done; wait 4; failed")
	saga := sagas.Describe(p.saga(), p.now)
	var got []string
	for _, step := range saga.GetSteps() {
		got = append(got, fmt.Sprint(step.GetBeganMs(), step.GetEndedMs(), step.GetCompensationBeganMs(), step.GetCompensationEndedMs()))
	}
	if want := []string{"0 1000 7000 11000", "1000 1000 0 0", "1000 3000 6000 7000", "3000 6000 0 0"}; !slices.Equal(got, want) || saga.GetNextTryMs() != 1000 {
		t.Errorf("the times are %q, want %q; the next try is in %d ms, want 1000", got, want, saga.GetNextTryMs())
	}
}

func TestASleepIsNoBackOff(t *testing.T) {
	p := newPlayer(t)
	p.playAll("start sleep=9; wait 2")
	if saga := sagas.Describe(p.saga(), p.now); saga.GetNextTryMs() != 0 || saga.GetSteps()[0].GetEndedMs() != 2000 {
		t.Errorf("it is %v", saga)
	}
}

func TestCountsAndTheStuckListFollowASaga(t *testing.T) {
	p := newPlayer(t)
	for _, step := range [][2]string{
		{"start call+undo stuck=1 retention=5", api.SagaRunning}, {"failed", api.SagaStuck}, {"retry", api.SagaStuck},
		{"cancel", api.SagaCompensating}, {"done", api.SagaCompensated}, {"wait 6", "gone"},
	} {
		p.playAll(step[0])
		for _, state := range api.SagaStates {
			page, want := p.runs().ListSagas(&api.ListSagasRequest{State: state}, 0), 0
			if state == step[1] {
				want = 1
			}
			if len(page.GetSagas()) != want || page.GetCounts()[state] != uint64(want) {
				t.Errorf("after %q, the page of %s is %v", step[0], state, page)
			}
		}
	}
}
