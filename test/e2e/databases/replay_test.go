package databases

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/decree/decree/client"
)

func TestOverlappingCallsGetOneResponse(t *testing.T) {
	s := newShop(t, 1)
	named := client.AtomicOptions{Name: "order-17"}
	var running, calls sync.WaitGroup
	var results [2]client.Result
	running.Add(len(results))
	for i := range results {
		calls.Go(func() {
			arrive := sync.OnceFunc(running.Done)
			defer arrive()
			var err error
			if results[i], err = s.Client.AtomicWith(t.Context(), named, inTurn(s.transfer(i+1), func(_ context.Context, unit *client.Unit) error {
				unit.Respond(fmt.Sprint("account ", i+1))
				arrive()
				running.Wait()
				return nil
			})); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	winner, loser := 1, 2
	if results[0].Replayed {
		winner, loser = loser, winner
	}
	later, err := s.Client.AtomicWith(t.Context(), named, func(context.Context, *client.Unit) error {
		t.Error("the function ran")
		return nil
	})
	must(t, err)
	for i, result := range append(results[:], later) {
		if result.Response != fmt.Sprint("account ", winner) || result.Replayed == (i+1 == winner) {
			t.Errorf("call %d got %+v", i+1, result)
		}
	}
	s.awaitPrepared(t, "", 0)
	s.expectBalances(t, winner, "70", "130")
	s.expectBalances(t, loser, "100", "100")
}
