package resize

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestCommandLine(t *testing.T) {
	testscript.Run(t, clustertest.Start(t, 1).Scripts(t))
}

var paying = workflow.Define("paying", func(w *workflow.Context, key string) (struct{}, error) {
	pay := func(_ context.Context, unit *client.Unit) (struct{}, error) {
		unit.Apply(client.Add(key, 1))
		return struct{}{}, nil
	}
	if _, err := workflow.Atomic(w, "first", pay); err != nil {
		return struct{}{}, err
	}
	if _, err := workflow.Await[string](w, "go", time.Hour); err != nil {
		return struct{}{}, err
	}
	return workflow.Atomic(w, "second", pay)
})

// The backup is taken wherever the resize has got to, and the restored cluster has to finish that.
func TestRunsAndEventsOutliveAResizeAndItsBackup(t *testing.T) {
	const count = 16
	c, ctx := clustertest.Start(t, 1, "--shards", "2"), clustertest.Context(t)
	serving, stop := context.WithCancel(ctx)
	var worker sync.WaitGroup
	worker.Go(func() { _ = workflow.Serve(serving, c.Client, paying) })
	defer worker.Wait()
	defer stop()
	emit := func(payload string) {
		for i := range count {
			c.Do(t, client.Emit(&api.Event{Aggregatetype: "account", Aggregateid: account(i), Type: "t", Payload: account(i) + " " + payload}))
		}
	}
	for i := range count {
		_, err := paying.Start(ctx, c.Client, fmt.Sprint("run-", i), account(i))
		clustertest.Must(t, err)
	}
	emit("1")
	_, err := c.Client.Resize(ctx, 5)
	clustertest.Must(t, err)
	emit("2")
	backup := c.Backup(t)
	await(t, c, 5, 1)
	emit("3")
	resize(t, c, 1)

	for i := range count {
		run := paying.Find(c.Client, fmt.Sprint("run-", i))
		clustertest.Must(t, run.Signal(ctx, "go", ""))
		_, err := run.Result(ctx)
		clustertest.Must(t, err)
		c.Expect(t, account(i), "2")
	}
	expectEvents(t, c, count, "1", "2", "3")

	restored := clustertest.New(t, 1)
	restored.Restore(t, backup)
	await(t, restored, 5, 1)
	expectEvents(t, restored, count, "1", "2")
}

func expectEvents(t *testing.T, c clustertest.Cluster, aggregates int, want ...string) {
	t.Helper()
	var mu sync.Mutex
	got := map[string][]string{}
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		aggregate, payload, _ := strings.Cut(string(body), " ")
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains(got[aggregate], payload) {
			got[aggregate] = append(got[aggregate], payload)
		}
	}))
	defer sink.Close()
	clustertest.Must(t, c.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "all", Sink: sink.URL, Force: true}))
	clustertest.Eventually(t, func() error {
		mu.Lock()
		defer mu.Unlock()
		for i := range aggregates {
			if !slices.Equal(got[account(i)], want) {
				return fmt.Errorf("%s has had %q, want %q", account(i), got[account(i)], want)
			}
		}
		return nil
	})
}

func TestAPrepareThatIsSentAgainAfterAResizeIsACopy(t *testing.T) {
	c := clustertest.Start(t, 1, "--shards", "1")
	key := "0"
	for i := 1; fsm.Slot(key) != fsm.Slots-1; i++ { // a slot that stays
		key = strconv.Itoa(i)
	}
	conn, err := grpc.NewClient(c.Nodes[0].Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	clustertest.Must(t, err)
	defer conn.Close()
	node := api.NewDecreeClient(conn)
	tx, err := node.Begin(t.Context(), &api.BeginRequest{TimeoutMs: 300_000})
	clustertest.Must(t, err)
	prepare := func() string {
		answer, err := node.Prepare(t.Context(), &api.PrepareRequest{Transaction: tx.GetTransaction(), Nonce: "once",
			Operations: []*api.Operation{{Kind: &api.Operation_Put{Put: &api.Put{Key: key, Content: &api.Put_Value{Value: "1"}}}}}})
		if err != nil || answer.GetEnded() != nil {
			t.Fatalf("got %v, %v", answer, err)
		}
		return answer.GetReceipt()
	}
	prepare()
	resize(t, c, 2)
	_, err = node.Commit(t.Context(), &api.CommitRequest{Transaction: tx.GetTransaction(), Receipts: []string{prepare()}})
	clustertest.Must(t, err)
	c.Expect(t, key, "1")
}

func TestAShrinkIsRefusedIfOneShardCouldOverflow(t *testing.T) {
	c := clustertest.Start(t, 1, "--shards", "3", "--quota", "1MiB")
	// Half of the total would fit, but each shard's data is in one slot.
	filled := map[uint32]bool{}
	for i := 0; len(filled) < 3; i++ {
		if key := strconv.Itoa(i); !filled[fsm.Slot(key)*3/fsm.Slots] {
			filled[fsm.Slot(key)*3/fsm.Slots] = true
			for part := range 10 {
				c.Do(t, client.Put(fmt.Sprintf("{%s}%d", key, part), strings.Repeat("x", 60_000)))
			}
		}
	}
	if _, err := c.Client.Resize(t.Context(), 2); err == nil || !strings.Contains(err.Error(), "over the quota") {
		t.Fatalf("got %v", err)
	}
	_, err := c.Client.SetConfig(t.Context(), "quota", "1.5MiB")
	clustertest.Must(t, err)
	resize(t, c, 2)
}
