// Package fsmtest runs a state machine so that every test of it is also a test
// of its snapshots.
package fsmtest

import (
	"bytes"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// T is the part of a test that a Twin needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Twin is a machine that has seen the whole log. Each command also goes to a
// twin that was just restored from a snapshot, and both must do the same.
type Twin[M fsm.Machine] struct {
	Machine M
	t       T
	fresh   func() M
}

// New returns a machine that is bootstrapped with a plan.
func New[M fsm.Machine](t T, fresh func() M, plan *wire.Plan) *Twin[M] {
	twin := &Twin[M]{fresh(), t, fresh}
	twin.Apply(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: plan}}})
	return twin
}

// Apply runs a command.
func (w *Twin[M]) Apply(command *wire.Command) *wire.Result {
	w.t.Helper()
	frozen, untouched := w.Machine.Snapshot(), proto.CloneOf(command)
	before := w.encode(frozen)
	result, err := w.Machine.Apply(command)
	if err != nil {
		w.t.Fatalf("applying %v: %v", command, err)
	}
	if !slices.EqualFunc(before, w.encode(frozen), bytes.Equal) || !proto.Equal(command, untouched) {
		w.t.Fatalf("applying %v changed the command, or a snapshot that was taken before it", untouched)
	}

	restored := w.fresh()
	if err := restored.Restore(w.decode(before)); err != nil {
		w.t.Fatalf("restoring: %v", err)
	}
	if again, err := restored.Apply(untouched); err != nil || !proto.Equal(result, again) {
		w.t.Fatalf("%v gave %v, but after a restore %v, %v", command, result, again, err)
	}
	if !slices.EqualFunc(w.encode(w.Machine.Snapshot()), w.encode(restored.Snapshot()), bytes.Equal) {
		w.t.Fatalf("%v left another state after a restore", command)
	}
	return result
}

func (w *Twin[M]) encode(chunks iter.Seq[*wire.Chunk]) (encoded [][]byte) {
	for chunk := range chunks {
		data, err := proto.Marshal(chunk)
		if err != nil {
			w.t.Fatalf("encoding a snapshot: %v", err)
		}
		encoded = append(encoded, data)
	}
	return encoded
}

func (w *Twin[M]) decode(encoded [][]byte) iter.Seq[*wire.Chunk] {
	chunks := make([]*wire.Chunk, len(encoded))
	for i, data := range encoded {
		chunks[i] = &wire.Chunk{}
		if err := proto.Unmarshal(data, chunks[i]); err != nil {
			w.t.Fatalf("decoding a snapshot: %v", err)
		}
	}
	return slices.Values(chunks)
}
