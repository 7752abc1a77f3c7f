package e2e

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAFullNodeRefusesTheRestAndRecovers(t *testing.T) {
	clustertest.Parallel(t)
	const admitted, extra = 2048, 50
	c := clustertest.Start(t, 1)
	_, err := c.Client.StartSaga(t.Context(), "idle", client.Saga{Steps: []client.Step{{Name: "ask", Signal: "never"}}})
	must(t, err)
	conn, err := grpc.NewClient("passthrough:///"+c.Nodes[0].Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()

	// The saga never ends, so each wait that is admitted keeps its room.
	waiting, leave := context.WithCancel(t.Context())
	defer leave()
	wait := &api.GetSagaRequest{Name: "idle", Wait: true, TimeoutMs: uint32(api.MaxTimeout.Milliseconds())}
	ended := make(chan error, admitted+extra)
	var waiters sync.WaitGroup
	for range admitted + extra {
		waiters.Go(func() {
			_, err := api.NewDecreeClient(conn).GetSaga(waiting, wait)
			ended <- err
		})
	}
	for range extra {
		if err := await(t, "a refusal", ended); status.Code(err) != codes.ResourceExhausted {
			t.Fatalf("a call past the limit got %v", err)
		}
	}
	if _, err := c.Client.Do(t.Context(), client.Add("count", 1)); !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("the SDK got %v, want ErrUnavailable", err)
	}
	web{t, c.Nodes[0].HTTP, http.Header{"Content-Type": {"application/json"}}}.call("POST /v1/txn",
		`{"operations": [{"add": {"key": "count", "delta": 10}}]}`, http.StatusTooManyRequests, "too many requests")

	leave()
	waiters.Wait()
	for range admitted {
		if err := <-ended; status.Code(err) != codes.Canceled {
			t.Fatalf("a call within the limit got %v", err)
		}
	}
	clustertest.Eventually(t, func() error {
		_, err := c.Client.Do(t.Context(), client.Add("count", 100))
		return err
	})
	c.Expect(t, "count", "100")
}
