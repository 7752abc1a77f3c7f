package checker

import (
	"testing"

	"github.com/anishathalye/porcupine"
	"pgregory.net/rapid"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func TestLeavingImpliedOperationsOutChangesNoVerdict(t *testing.T) {
	verdicts, shortened := map[bool]int{}, 0
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			var calls []porcupine.Operation
			for range rapid.IntRange(1, 6).Draw(t, "operations") {
				value, began := rapid.Int64Range(0, 2), rapid.Int64Range(0, 5).Draw(t, "began")
				step := rapid.SampledFrom([]history.Step{{Do: history.Read}, {Do: history.Write}, {Do: history.Swap}}).Draw(t, "step")
				step.Value, step.Expected = value.Draw(t, "value"), value.Draw(t, "expected")
				op := history.Op{Outcome: history.OK, Steps: []history.Step{step}}
				if step.Do == history.Swap && rapid.Bool().Draw(t, "refused") {
					op.Outcome, op.Refused = history.Fail, true
				}
				calls = append(calls, porcupine.Operation{Input: op, Call: began, Return: began + rapid.Int64Range(0, 5).Draw(t, "took")})
			}
			needed, want := withoutImplied(calls), porcupine.CheckOperations(registerModel, calls)
			if got := porcupine.CheckOperations(registerModel, needed); got != want {
				t.Fatalf("%+v is linearizable: %v, but %+v: %v", calls, want, needed, got)
			}
			verdicts[want]++
			shortened += len(calls) - len(needed)
		}
	})
	if verdicts[true] == 0 || verdicts[false] == 0 || shortened == 0 {
		t.Errorf("the verdicts were %v, with %d operations left out", verdicts, shortened)
	}
}
