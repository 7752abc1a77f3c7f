package main

import "testing"

func TestABurstDoesNotRaiseTheLimitOnMemory(t *testing.T) {
	var p pacer
	_, idle := p.look(16 << 20)
	for range settleLooks - 1 {
		if _, limit := p.look(520 << 20); limit != idle || limit > 600<<20 {
			t.Fatalf("the limit went from %d to %d MiB", idle>>20, limit>>20)
		}
	}
	if percent, limit := p.look(520 << 20); percent != 100 || limit < 2*520<<20 {
		t.Errorf("a heap that stays large may grow by %d%%, up to %d MiB", percent, limit>>20)
	}
}
