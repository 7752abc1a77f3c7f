package e2e

import (
	"bytes"
	"errors"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/test/rig/clustertest"
)

// The test plays a peer that takes a backup, so it decides when each step arrives.
func TestALateFreezeDoesNotMoveABackupsMoment(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "1", "--election-timeout", "100ms")
	node := c.Nodes[0]
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	clock, err := api.NewDecreeClient(dial(t, node.Listen, plain)).GetClock(t.Context(), &api.GetClockRequest{})
	must(t, err)
	ctx := metadata.AppendToOutgoingContext(clustertest.Context(t), "decree-addressee", clock.GetCluster()+"/"+node.Name)
	stream, err := wire.NewPeerClient(dial(t, node.Peer, plain)).Exchange(ctx)
	must(t, err)
	calls := uint64(0)
	step := func(cut uint64, step wire.Cut_Step) *wire.Result {
		calls++
		must(t, stream.Send(&wire.Calls{Calls: []*wire.Call{{Id: calls, Group: "shard-0", Kind: &wire.Call_Cut{Cut: &wire.Cut{Id: cut, Step: step}}}}}))
		replies, err := stream.Recv()
		must(t, err)
		return replies.GetReplies()[0].GetResult()
	}
	c.Do(t, client.Put("key", "before"))

	for cut, otherBackups := range map[uint64]uint64{100: 0, 200: 4} { // four push its state out
		if step(cut, wire.Cut_FREEZE) == nil {
			t.Fatal("the shard did not freeze")
		}
		// Other groups seal now, and then this commits.
		c.Do(t, client.Put("key", "after"))
		for other := range otherBackups {
			step(cut+other+1, wire.Cut_FREEZE)
		}
		step(cut, wire.Cut_FREEZE)
		if step(cut, wire.Cut_SEAL) != nil {
			t.Errorf("with %d other backups, the shard confirmed a state of a later moment", otherBackups)
		}
	}

	// A copy that comes after the confirmation does no harm either.
	clustertest.Eventually(t, func() error {
		cut := 1000 + calls
		if step(cut, wire.Cut_FREEZE); step(cut, wire.Cut_SEAL) == nil {
			return errors.New("the shard has moved on")
		}
		c.Do(t, client.Put("key", "too late"))
		step(cut, wire.Cut_FREEZE)
		if piece := step(cut, wire.Cut_READ).GetPiece(); !bytes.Contains(piece, []byte("after")) {
			t.Errorf("the sealed state is %q", piece)
		}
		return nil
	})
}
