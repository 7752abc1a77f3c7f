package sagas

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestHostsAreAllowedAndDeniedInARunningCluster(t *testing.T) {
	clustertest.Parallel(t)
	flagged, added := startService(t), startService(t)
	host := flagged.Listener.Addr().String()
	c := clustertest.Start(t, 3, "--shards", "1", "--allow-service", host)
	refused := func(via *client.Client, s *service) {
		t.Helper()
		if _, err := via.StartSaga(t.Context(), "refused", steps(s.step("a", "/200", "/200"))); !strings.Contains(fmt.Sprint(err), "decree service allow "+s.Listener.Addr().String()) {
			t.Fatalf("the start gave %v", err)
		}
	}
	refused(c.Client, added)
	_, err := c.Client.AllowService(t.Context(), added.Listener.Addr().String())
	must(t, err)
	start(t, c, "allowed", steps(added.step("a", "/200", "/200")))
	awaitState(t, c, "allowed", api.SagaCompleted)

	saga := steps(flagged.step("a", "/down", "/200"))
	saga.Retry = client.Retry{Backoff: 20 * time.Millisecond, MaxBackoff: 20 * time.Millisecond}
	start(t, c, "running", saga)
	flagged.expect(t, "action 01")
	late := c.Others(c.LeaderOf(t, "coordinator"))[0]
	late.Kill()
	_, err = c.Client.DenyService(t.Context(), host)
	must(t, err)
	awaitDenial(t, c, "running")
	calls := len(flagged.seen())
	if again, err := c.Client.StartSaga(t.Context(), "running", saga); !again.GetReplayed() {
		t.Errorf("the same start gives %v, %v", again, err)
	}

	localcluster.Kill(c.Nodes...)
	c.Revive(t)
	refused(clustertest.Connect(t, late), flagged)
	awaitDenial(t, c, "running")
	if more := len(flagged.seen()) - calls; more > 0 {
		t.Errorf("the denied service got %d calls", more)
	}

	flagged.fix()
	_, err = c.Client.AllowService(t.Context(), host)
	must(t, err)
	awaitState(t, c, "running", api.SagaCompleted)
}

// awaitDenial waits until a saga has made a further try, and that was denied.
func awaitDenial(t *testing.T, c clustertest.Cluster, name string) {
	t.Helper()
	before, err := c.Client.GetSaga(t.Context(), name)
	must(t, err)
	clustertest.Eventually(t, func() error {
		saga, err := c.Client.GetSaga(t.Context(), name)
		if err != nil || saga.GetSteps()[0].GetTries() <= before.GetSteps()[0].GetTries()+1 || !strings.Contains(saga.String(), "decree service deny") {
			return errors.Join(err, fmt.Errorf("it stands as %v", saga))
		}
		return nil
	})
}

func TestServiceCommands(t *testing.T) {
	clustertest.Parallel(t)
	params := clustertest.Start(t, 1, "--shards", "1").Scripts(t)
	params.Dir = "testdata/online"
	testscript.Run(t, params)
}
