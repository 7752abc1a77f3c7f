package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// Each transaction here would stay open for five minutes, which no test waits for.
func TestEndingOpenTransactions(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	asCurl := func(t *testing.T) web {
		t.Helper()
		return web{t, c.Nodes[1].HTTP, http.Header{"Content-Type": {"application/json"}}}
	}
	lock := func(t *testing.T, name, key string) *client.Transaction {
		t.Helper()
		open, err := c.Client.Begin(t.Context(), client.BeginOptions{Name: name, Timeout: api.MaxTimeout})
		must(t, err)
		_, err = open.Prepare(t.Context(), client.Put(key, "locked"))
		must(t, err)
		return open
	}
	expectFree := func(t *testing.T, keys ...string) {
		t.Helper()
		for _, key := range keys {
			c.Do(t, client.Add(key, 1)) // which "locked" would fail
		}
	}

	t.Run("by name, all that is open under it", func(t *testing.T) {
		first, second, other := lock(t, "twice", "a"), lock(t, "twice", "b"), lock(t, "twice-over", "c")
		asCurl(t).call("POST /v1/abort", `{"name": "twice", "reason": "enough"}`, 200, `"outcome":"aborted"`)
		expectFree(t, "a", "b")
		for _, open := range []*client.Transaction{first, second} {
			if result, err := open.Commit(t.Context()); !errors.Is(err, client.ErrAborted) || result.Reason != "enough" {
				t.Errorf("its owner heard %v", err)
			}
		}
		_, err := other.Commit(t.Context())
		must(t, err)
	})

	t.Run("a commit frees its rivals, and stands", func(t *testing.T) {
		winner, rival := lock(t, "raced", "d"), lock(t, "raced", "e")
		_, err := winner.Commit(t.Context())
		must(t, err)
		expectFree(t, "e")
		if result, err := rival.Commit(t.Context()); err != nil || !result.Replayed {
			t.Errorf("the rival heard %+v, %v", result, err)
		}
		asCurl(t).call("POST /v1/abort", `{"name": "raced"}`, 200, `"outcome":"committed"`)
		decree(t, c, 1, `^committed raced.*\n.*already committed`, "abort", "raced")
		decree(t, c, 1, `already committed`, "abort", winner.ID())
		c.Expect(t, "d", "locked")
	})

	t.Run("the command line", func(t *testing.T) {
		byID := lock(t, "order", "f")
		decree(t, c, 4, `^unknown order: a transaction is still open`, "outcome", "order")
		decree(t, c, 1, `not one that Begin returned`, "abort", strings.Split(byID.ID(), ".")[0])
		attempt, age, _ := strings.Cut(byID.ID(), ".")
		decree(t, c, 4, `no such transaction is on record`, "abort", attempt[:len(attempt)-12]+"000000000000."+age)
		decree(t, c, 4, `the transaction is still open`, "outcome", byID.ID())
		decree(t, c, 0, `^aborted: it hangs\n$`, "abort", "--reason", "it hangs", byID.ID()+" ")
		expectFree(t, "f")
		decree(t, c, 4, `^unknown order: its last attempt aborted \(cancelled: it hangs\); the name is still free`, "outcome", "order")
		decree(t, c, 4, `"latest_attempt":.*"open":false,"cause":"cancelled"`, "--json", "outcome", "order")

		decree(t, c, 3, `^aborted order: it hangs`, "outcome", byID.ID())

		_, err := c.Client.StartSaga(t.Context(), "trip", client.SagaText(`steps: [{name: approve, signal: approved}]`))
		must(t, err)
		decree(t, c, 1, `"trip" is a saga.*decree saga cancel`, "abort", "trip")
		decree(t, c, 4, `so it is free`, "outcome", "trip")

		lock(t, "order", "g")
		decree(t, c, 0, `^no transaction was open under "ordre"`, "abort", "ordre")
		decree(t, c, 0, `^aborted order: an operator aborted it\n$`, "abort", "order ")
		expectFree(t, "g")
		decree(t, c, 0, `^aborted order \(replayed\)`, "abort", "order")
		decree(t, c, 3, `^aborted order: an operator aborted it`, "outcome", "order")

		lock(t, byID.ID(), "h")
		decree(t, c, 0, `^aborted `, "abort", "--name", byID.ID())
		expectFree(t, "h")
		decree(t, c, 2, `expected decree abort NAME\|ID`, "abort", "")
	})

	t.Run("a time-out is on record, and leaves the name free", func(t *testing.T) {
		w := asCurl(t)
		w.call("POST /v1/begin", `{"name": "slow", "timeout_ms": 1}`, 200, `"transaction":"[^"]`)
		clustertest.Eventually(t, func() error {
			if result, err := c.Client.Outcome(t.Context(), "slow"); result.LatestAttempt.GetCause() != api.Cause_timed_out {
				return fmt.Errorf("the look-up gives %w", err)
			}
			return nil
		})
		w.call("GET /v1/outcome?name=slow", "", 200, `"outcome":"unknown".*"cause":"no_record".*still open at its time-out.*still free`)
		_, err := c.Client.DoNamed(t.Context(), "slow", client.Put("i", "1"))
		must(t, err)
		decree(t, c, 0, `^committed slow\n$`, "outcome", "slow")
	})

	t.Run("with no majority the outcome is unknown", func(t *testing.T) {
		open := lock(t, "stranded", "j")
		localcluster.Kill(c.Nodes[1], c.Nodes[2])
		decree(t, c, 4, `unknown`, "--timeout", "1s", "abort", "stranded")
		decree(t, c, 4, `unknown`, "--timeout", "1s", "abort", open.ID())
	})
}
