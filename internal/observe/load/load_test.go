package load

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheMeterReadsAKnownLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps, refused := 0, errors.New("refused")
		l := Start(t.Context(), 1, func(context.Context, *rand.Rand) error {
			switch steps++; {
			case steps == 100:
				return refused
			case steps%50 == 25:
				time.Sleep(100 * time.Millisecond)
			default:
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		meter := l.meter.Load()
		time.Sleep(1494*time.Millisecond + time.Microsecond) // ten rounds of 149 ms, and the failure's pause
		r := meter.Read()
		l.Stop()
		near := func(got, want time.Duration) bool { return (got - want).Abs() <= want/100 }
		if r.Done != 499 || r.Failed != 1 || !errors.Is(r.Failure, refused) ||
			!near(r.P50, time.Millisecond) || !near(r.P99, 100*time.Millisecond) || r.Pause != 100*time.Millisecond {
			t.Errorf("the reading is %+v", r)
		}
	})
}

func TestPicksAreDistinctAndOnTheirShards(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct{ accounts, tags, count, shards, want int }{
		{10, 4, 2, 2, 2}, {100, 4, 2, 1, 1}, {100, 8, 8, 8, 8}, {1000, 4, 20, 2, 2}, {2, 1, 2, 2, 1}, {2, 2, 2, 2, 2},
	} {
		b := &Bank{accounts: c.accounts, tags: strings.Split("abcdefgh"[:c.tags], "")}
		var all []string
		for account := range c.accounts {
			all = append(all, b.Key(account))
		}
		for range 200 {
			keys, shards := b.Pick(random, c.count, c.shards), map[byte]bool{}
			for i, key := range keys {
				if shards[key[0]] = true; !slices.Contains(all, key) || slices.Contains(keys[:i], key) {
					t.Fatalf("%+v: picked %v", c, keys)
				}
			}
			if len(shards) != c.want {
				t.Fatalf("%+v: picked %v", c, keys)
			}
		}
	}
}

func TestLostMoneyFailsTheAudit(t *testing.T) {
	if AddsUp([]string{"999999999", "1000000001"}, 2) != nil || AddsUp([]string{"999999999", "1000000000"}, 2) == nil {
		t.Error("the audit does not tell a right total from a wrong one")
	}
}
