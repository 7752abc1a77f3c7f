package main

import "testing"

func TestARowSaysWhenItsGoalIsMissed(t *testing.T) {
	own, other := []float64{90, 100, 200, 210}, []float64{100}
	for want, r := range map[string]row{
		"| a | 150/s (90 to 210) | 100/s | 1.50 | at least 1.2 |":               {label: "a", metric: rate, goal: 1.2},
		"| b | 150/s (90 to 210) | 100/s | 1.50 | at least 2 **(missed)** |":    {label: "b", metric: rate, goal: 2},
		"| c | 150 MiB (90 to 210) | 100 MiB | 1.50 | at most 1 **(missed)** |": {label: "c", metric: memory, goal: 1},
	} {
		if got := r.line(own, other); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAGoalWithNoBaselineIsForTheFigure(t *testing.T) {
	for want, figure := range map[string]float64{
		"| a | 512 MiB | | | at most 512 MiB |":              512,
		"| a | 513 MiB | | | at most 512 MiB **(missed)** |": 513,
	} {
		if got := (row{label: "a", metric: memory, goal: 512}).line([]float64{figure}, nil); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
