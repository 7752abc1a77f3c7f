package sagas

import (
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestASagaOutlivesItsLeader(t *testing.T) {
	clustertest.Parallel(t)
	c, s := clustertest.Start(t, 3), startService(t)
	start(t, c, "order", steps(s.step("a", "/200", "/200"), s.step("b", "/hold", "/200"), client.Step{Name: "c", Action: s.URL + "/409"}))
	s.expect(t, "action 01", "action 02")
	localcluster.Kill(c.LeaderOf(t, route.Coordinator))
	s.fix()
	saga, err := c.Client.WaitSaga(t.Context(), "order")
	if !errors.Is(err, client.ErrAborted) {
		t.Fatal(err)
	}
	s.expect(t, "action 01", "action 02", "action 03", "compensate 02", "compensate 01")
	for _, call := range s.seen() {
		if call.GID != saga.GetId() {
			t.Errorf("a call had the gid %s, not %s", call.GID, saga.GetId())
		}
	}
}

func TestAStepOnTheShardsAppliesOnceWhereverTheNodeDies(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--election-timeout", "50ms")
	for _, step := range []faults.Step{faults.AllPrepared, faults.VoteLogged, faults.Decided} {
		name, node := string(step), c.Nodes[0]
		start(t, c, name, steps(client.Step{Name: "ask", Signal: "go"}, client.Step{Name: "nap", Sleep: time.Millisecond},
			client.Step{Name: "move", Txn: []client.Op{client.Add(name+"/a", 1), client.Add(name+"/b", 1)}}))
		trap, err := node.CrashAt(t.Context(), step)
		must(t, err)
		_, err = c.Client.SignalSaga(t.Context(), name, "go", nil)
		must(t, err)
		select {
		case <-node.Exited():
		case <-clustertest.Context(t).Done():
			t.Fatalf("nothing reached %s", step)
		}
		trap.Release()
		c.Revive(t)
		_, err = c.Client.WaitSaga(t.Context(), name)
		must(t, err)
		c.Expect(t, name+"/a", "1", name+"/b", "1")
	}
}
