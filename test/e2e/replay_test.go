package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func responding(response string) func(*client.Tx) error {
	return func(tx *client.Tx) error {
		tx.Respond(response)
		return nil
	}
}

// expectFirstAnswer asks for a name's answer in every way that the SDK has. No function may run.
func expectFirstAnswer(t *testing.T, c *client.Client, first client.Result) {
	t.Helper()
	ran := errors.New("the function ran")
	for way, ask := range map[string]func() (client.Result, error){
		"Outcome": func() (client.Result, error) { return c.Outcome(t.Context(), first.Name) },
		"GiveUp":  func() (client.Result, error) { return c.GiveUp(t.Context(), first.Name, "too late") },
		"TransactNamed": func() (client.Result, error) {
			return c.TransactNamed(t.Context(), first.Name, func(*client.Tx) error { t.Error(ran); return ran })
		},
		"AtomicWith": func() (client.Result, error) {
			return c.AtomicWith(t.Context(), client.AtomicOptions{Name: first.Name}, func(context.Context, *client.Unit) error { t.Error(ran); return ran })
		},
	} {
		if got, err := ask(); err != nil || got.Replayed == (way == "Outcome") || !sameAnswer(got, first) {
			t.Errorf("%s of %s gave %.300s, %v; want %.300s", way, first.Name, fmt.Sprint(got), err, fmt.Sprint(first))
		}
	}
}

func sameAnswer(a, b client.Result) bool {
	return a.Response == b.Response && reflect.DeepEqual(a.Reads, b.Reads) && reflect.DeepEqual(a.Pages, b.Pages)
}

func TestAReplayReturnsTheFirstAnswer(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	var answers []client.Result

	t.Run("reads", func(t *testing.T) {
		c.Do(t, client.Put("seat/1", "\xff"), client.Put("seat/2", "free"))
		ops := []client.Op{client.Add("tickets", 1), client.Get("tickets"), client.Get("nobody"), client.Scan("seat/")}
		first, err := c.Client.DoNamed(t.Context(), "ticket", ops...)
		if must(t, err); len(first.Reads) != 4 || len(first.Pages) != 1 {
			t.Fatalf("got %+v", first)
		}
		c.Do(t, client.Add("tickets", 1), client.Delete("seat/1"))
		if again, err := c.Client.DoNamed(t.Context(), "ticket", ops...); err != nil || !again.Replayed || !sameAnswer(again, first) {
			t.Errorf("got %+v, %v; want %+v", again, err, first)
		}
		decree(t, c, 0, `(?m)^tickets\t1$`, "outcome", "ticket")
		answers = append(answers, first)
	})

	t.Run("responses", func(t *testing.T) {
		for name, response := range map[string]string{"text": "order 17", "binary": "\xff\x00", "longest": strings.Repeat("x", api.MaxResponseBytes)} {
			first, err := c.Client.TransactNamed(t.Context(), name, responding(response))
			if must(t, err); first.Response != response || first.Replayed || len(first.Reads) > 0 {
				t.Errorf("%s gave %.200s", name, fmt.Sprint(first))
			}
			answers = append(answers, first)
		}
		decree(t, c, 0, `\Acommitted text\nresponse: order 17\n\z`, "outcome", "text")
		decree(t, c, 0, `"binary_response":"/wA="`, "--json", "outcome", "binary")

		tooLong := strings.Repeat("x", api.MaxResponseBytes+1)
		_, txErr := c.Client.TransactNamed(t.Context(), "too long", responding(tooLong))
		_, unitErr := c.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "too long"}, func(_ context.Context, unit *client.Unit) error {
			unit.Respond(tooLong)
			return nil
		})
		if _, err := c.Client.Outcome(t.Context(), "too long"); !errors.Is(txErr, client.ErrInvalid) || !errors.Is(unitErr, client.ErrInvalid) || !errors.Is(err, client.ErrUnknown) {
			t.Errorf("a response over the limit gave %v and %v, and left the name %v", txErr, unitErr, err)
		}
	})

	t.Run("HTTP", func(t *testing.T) {
		w := web{t, c.Nodes[1].HTTP, http.Header{"Content-Type": {"application/json"}}}
		request := func(name, response string) string {
			return fmt.Sprintf(`{"name": %q, "response": %q, "operations": [{"add": {"key": "web", "delta": 1}}, {"get": {"key": "web"}}]}`, name, response)
		}
		w.call("POST /v1/txn", request("web", "first"), 200, `"replayed":false.*"value":"1".*"response":"first"`)
		w.call("POST /v1/txn", request("web", "second"), 200, `"replayed":true.*"value":"1".*"response":"first"`)
		w.call("GET /v1/outcome?name=web", "", 200, `"value":"1".*"response":"first"`)
		w.call("GET /v1/outcome?name=binary", "", 200, `"binary_response":"/wA="`)
		w.call("POST /v1/txn", request("", "nameless"), 400, "stored under a name")
		w.call("POST /v1/txn", request("long", strings.Repeat("x", api.MaxResponseBytes+1)), 400, "the limit is 65536")
	})

	t.Run("overlapping calls", func(t *testing.T) { overlappingCallsGetOneResponse(t, c) })

	t.Run("an abort", func(t *testing.T) { anAbortIsReplayedWithoutAResponse(t, c) })

	localcluster.Kill(c.LeaderOf(t, "coordinator"))
	for _, first := range answers {
		expectFirstAnswer(t, c.Client, first)
	}
}

func overlappingCallsGetOneResponse(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	var running, calls sync.WaitGroup
	var results [2]client.Result
	running.Add(len(results))
	for i := range results {
		arrive := sync.OnceFunc(running.Done)
		calls.Go(func() {
			defer arrive()
			var err error
			if results[i], err = c.Client.TransactNamed(t.Context(), "both", func(tx *client.Tx) error {
				_, err := tx.Get("winner")
				arrive()
				running.Wait()
				tx.Put("winner", fmt.Sprint(i))
				tx.Respond(fmt.Sprint(i))
				return err
			}); err != nil {
				t.Error(err)
			}
		})
	}
	if calls.Wait(); results[0].Response != results[1].Response || results[0].Replayed == results[1].Replayed {
		t.Errorf("got %+v", results)
	}
	c.Expect(t, "winner", results[0].Response)
}

func anAbortIsReplayedWithoutAResponse(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	for _, replayed := range []bool{false, true} {
		result, err := c.Client.TransactNamed(t.Context(), "refused", func(tx *client.Tx) error {
			if replayed {
				t.Error("the function ran")
			}
			tx.Apply(client.Add("empty", -1, client.Min(0)))
			tx.Respond("never")
			return nil
		})
		if !errors.Is(err, client.ErrCheckFailed) || result.Replayed != replayed || result.Response != "" {
			t.Errorf("got %+v, %v", result, err)
		}
	}
}

func TestLargeReadsAreReplayedOrSaidToBeDropped(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "1")
	c.Do(t, client.Put("large", strings.Repeat("x", api.MaxValueBytes)))
	for name, count := range map[string]int{"kept": 1, "dropped": 3} {
		first, err := c.Client.DoNamed(t.Context(), name, slices.Repeat([]client.Op{client.Get("large")}, count)...)
		if must(t, err); len(first.Reads) != count || first.ReadsDropped {
			t.Fatalf("the first answer has %d reads", len(first.Reads))
		}
		got, err := c.Client.Outcome(t.Context(), name)
		if err != nil || got.ReadsDropped != (name == "dropped") || sameAnswer(got, first) == got.ReadsDropped {
			t.Errorf("%s: got %d reads, dropped: %t, %v", name, len(got.Reads), got.ReadsDropped, err)
		}
	}
}
