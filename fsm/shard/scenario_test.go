package shard

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

// In scenarios, ids are numbers: the lower the older, and all expire at 10 s.
func idOf(n int64) *wire.Id { return fsm.ID{Expires: 10 * time.Second, High: uint64(n)}.Wire() }

func integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(err)
	}
	return n
}

// parseOps reads "put a 1, add b -2 min 0, at_least c 3, version d 4".
func parseOps(words []string) (ops []*wire.Op) {
	for text := range strings.SplitSeq(strings.Join(words, " "), ", ") {
		word := strings.Fields(text)
		op := &wire.Op{Kind: wire.Op_Kind(wire.Op_Kind_value[strings.ToUpper(word[0])]), Key: word[1],
			Position: uint32(len(ops) + 1), PageBytes: 1 << 20}
		if len(word) > 2 {
			op.Value = []byte(word[2])
			op.Number, _ = strconv.ParseInt(word[2], 10, 64) // only some kinds look at it
			op.Version = uint64(op.GetNumber())
		}
		if op.GetKind() == wire.Op_EMIT {
			op.Key, op.Event = AggregateLock(word[1]), &api.Event{Aggregateid: word[1], Type: word[2]}
		}
		for i := 3; i < len(word); i += 2 {
			*map[string]**int64{"min": &op.Min, "max": &op.Max}[word[i]] = new(integer(word[i+1]))
		}
		ops = append(ops, op)
	}
	return ops
}

func prepareCommand(n int64, ops []*wire.Op) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: &wire.BranchId{Attempt: idOf(n)}, Age: n, Ops: ops}}}
}

func finishCommand(n int64, commit bool) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: &wire.BranchId{Attempt: idOf(n)}, Commit: commit}}}
}

func executeCommand(n int64, ops []*wire.Op) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: idOf(n), Ops: ops}}}
}

func TestScenarios(t *testing.T) {
	fsmtest.Scenarios(t, func(t *testing.T) func([]string) string {
		t.Helper()
		twin := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20})
		var now int64
		apply := func(command *wire.Command) *wire.Evaluation {
			command.Now = now
			return twin.Apply(command).GetEvaluation()
		}
		return func(words []string) string {
			switch words[0] {
			case "prepare":
				return tell("prepared", apply(prepareCommand(integer(words[1]), parseOps(words[2:]))))
			case "commit", "rollback":
				apply(finishCommand(integer(words[1]), words[0] == "commit"))
			case "execute":
				return tellDecided(apply(executeCommand(integer(words[1]), parseOps(words[2:]))))
			case "give-up":
				command := executeCommand(integer(words[1]), nil)
				command.GetExecute().GiveUp = &wire.Refusal{Reason: "gave up"}
				return tellDecided(apply(command))
			case "read":
				return tell("ok", twin.Machine.Read(&wire.Read{Ops: parseOps(words[1:])}))
			case "peek":
				return tellEvents(twin.Machine.Peek(&wire.OutboxCall_Peek{Limit: 4, Skip: words[1:]}))
			case "delivered":
				delivered := &wire.Delivered{}
				for _, word := range words[1:] {
					delivered.Sequences = append(delivered.Sequences, integer(word))
				}
				apply(&wire.Command{Kind: &wire.Command_Delivered{Delivered: delivered}})
			case "time":
				now = integer(words[1]) * int64(time.Second)
			case "quota":
				apply(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Quota: integer(words[1])}}}})
			case "survey":
				return fmt.Sprintf("%d prepared, %d bytes", len(twin.Machine.Survey().GetPrepared()), twin.Machine.Survey().GetUsed())
			default:
				t.Fatalf("unknown step %q", words[0])
			}
			return ""
		}
	})
}

func tellEvents(answer *wire.OutboxAnswer) string {
	text := fmt.Sprintf("of %d:", answer.GetBacklog())
	for _, pending := range answer.GetEvents() {
		text += fmt.Sprintf(" %d=%s/%s", pending.GetSequence(), pending.GetEvent().GetAggregateid(), pending.GetEvent().GetType())
	}
	if answer.GetMore() {
		text += " and more"
	}
	return text
}

func tellDecided(e *wire.Evaluation) string {
	switch {
	case e.GetReplayed():
		return "replayed: " + tell("committed", &wire.Evaluation{Refusal: e.GetDecision().GetRefusal()})
	case e.GetDecision() == nil:
		return tell("no record", e)
	default:
		return tell("committed", e)
	}
}

func tell(success string, e *wire.Evaluation) string {
	if blocked := e.GetBlocked(); blocked != nil {
		return fmt.Sprintf("waits for %d on %s", blocked.GetAge(), blocked.GetKey())
	}
	if e.GetRefusal() != nil {
		return "refused, " + e.GetRefusal().GetReason()
	}
	for _, found := range e.GetFound() {
		for _, it := range found.GetItems() {
			value := string(it.GetValue())
			if it.GetMissing() {
				value = "missing"
			}
			success += fmt.Sprintf(" %s=%s@%d", it.GetKey(), value, it.GetVersion())
		}
	}
	return success
}
