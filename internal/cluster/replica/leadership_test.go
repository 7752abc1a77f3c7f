package replica

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestWorkRunsOnceInEachLeaderTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		events := make(chan string, 8)
		expect := func(want ...string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for len(events) > 0 {
				got = append(got, <-events)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			WhileLeading(ctx, &g, func(term context.Context) { events <- "begin"; <-term.Done(); events <- "end" })
			events <- "return"
		}()
		expect()
		g.leadership.Set(true)
		expect("begin")
		g.leadership.Set(true) // the library dropped the signal in between
		expect("end", "begin")
		g.leadership.Set(false)
		expect("end")
		g.leadership.Set(true)
		expect("begin")
		go WhileLeading(ctx, &g, func(context.Context) { events <- "short" })
		expect("short")
		cancel()
		expect("end", "return")
	})
}
