package kv

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// CompileRun turns a valid operation on a workflow's run into the form that shards store.
func CompileRun(operation *api.WorkflowOperation) *wire.RunOp {
	op := &wire.RunOp{Operation: operation, AtMs: time.Now().UnixMilli()}
	if start := operation.GetStart(); start != nil {
		// Each send of a request makes another id, but only one of them commits.
		op.Id, op.Digest = rand.Text(), startDigest(start)
	}
	return op
}

func runOp(op *wire.RunOp) *wire.Op {
	return &wire.Op{Kind: wire.Op_RUN, Key: workflow.Lock(op), Run: op}
}

// PlanRuns is Plan for valid operations on runs, an operator's too.
func (s *Store) PlanRuns(ops ...*wire.RunOp) *Plan {
	p := &Plan{store: s}
	for i, each := range ops {
		op := runOp(each)
		op.Position = uint32(i + 1)
		p.add(op)
	}
	p.refresh()
	return p
}

// startDigest is the same for inputs that differ only in spacing and in the order of their fields.
func startDigest(start *api.WorkflowOperation_Start) []byte {
	const digestBytes = 16
	var input any
	decoder := json.NewDecoder(strings.NewReader(start.GetInput()))
	decoder.UseNumber()
	_ = decoder.Decode(&input) // it is JSON, or empty for null
	canonical, _ := json.Marshal([]any{start.GetType(), input})
	sum := sha256.Sum256(canonical)
	return sum[:digestBytes]
}

// runTexts is what tells one operation on a run from another, for BodyHash.
func runTexts(op *wire.RunOp) []string {
	o := op.GetOperation()
	texts := []string{string(op.GetDigest()), o.GetSignal().GetName(), o.GetSignal().GetValue(), o.GetCancel().GetReason(), o.GetReport().GetId(), o.GetStart().GetKey(),
		fmt.Sprint(o.GetCancel() != nil, o.GetCancel().GetIfPossible(), o.GetRecord().GetFence(), o.GetRecord().GetPosition(), o.GetReport().GetEvent().GetOp())}
	labels := o.GetStart().GetLabels()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		texts = append(texts, key, labels[key])
	}
	return texts
}
