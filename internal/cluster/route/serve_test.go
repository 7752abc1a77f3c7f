package route

import (
	"context"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/decree/decree/internal/wire"
)

type counting struct{ calls int }

func (c *counting) Call(context.Context, *wire.Call) (*wire.Result, error) {
	c.calls++
	return &wire.Result{}, nil
}

func TestACallWithAnUnknownFieldReachesNoReplica(t *testing.T) {
	votes := []*wire.BranchVote{{Participant: "a"}, {Participant: "b"}, {Participant: "c"}}
	call := &wire.Call{Kind: &wire.Call_Command{Command: &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Votes: votes}}}}}
	var node counting
	if answer := reply(t.Context(), &node, call); answer.GetResult() == nil {
		t.Fatalf("a call of this version: %v", answer)
	}
	votes[1].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	if answer := reply(t.Context(), &node, call); answer.GetFailure() == "" || node.calls != 1 {
		t.Errorf("a call of a later version was served %d times: %v", node.calls-1, answer)
	}
}
