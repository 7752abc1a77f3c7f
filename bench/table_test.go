package main

import "testing"

func TestARowSaysWhenItsGoalIsMissed(t *testing.T) {
	own, other := []float64{90, 100, 200, 210}, []float64{100}
	for want, r := range map[string]row{
		"| a | 150/s (90 to 210) | 100/s (100 to 100) | 1.50 | at least 1.2 |":               {label: "a", metric: rate, goal: 1.2},
		"| b | 150/s (90 to 210) | 100/s (100 to 100) | 1.50 | at least 2 **(missed)** |":    {label: "b", metric: rate, goal: 2},
		"| c | 150 MiB (90 to 210) | 100 MiB (100 to 100) | 1.50 | at most 1 **(missed)** |": {label: "c", metric: memory, goal: 1},
	} {
		if got := r.line(own, other); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
