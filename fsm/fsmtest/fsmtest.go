// Package fsmtest runs a state machine so that every test of it is also a test
// of its snapshots.
package fsmtest

import (
	"bytes"
	"iter"
	"slices"

	"github.com/google/go-cmp/cmp"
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
// Then the twin is restored once more, and must equal the machine field by field.
type Twin[M fsm.Machine] struct {
	Machine M
	// Alone leaves the twin out, which is many times faster.
	Alone bool
	t     T
	fresh func() M
}

// New returns a machine that is bootstrapped with a plan.
func New[M fsm.Machine](t T, fresh func() M, plan *wire.Plan) *Twin[M] {
	twin := &Twin[M]{Machine: fresh(), t: t, fresh: fresh, Alone: true}
	twin.Apply(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: plan}}})
	twin.Alone = false
	return twin
}

// Apply runs a command.
func (w *Twin[M]) Apply(command *wire.Command) *wire.Result {
	w.t.Helper()
	if w.Alone {
		return w.apply(command)
	}
	frozen, untouched := w.Machine.Snapshot(), proto.CloneOf(command)
	before := w.encode(frozen)
	result := w.apply(command)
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
	after := w.encode(w.Machine.Snapshot())
	if !slices.EqualFunc(after, w.encode(restored.Snapshot()), bytes.Equal) {
		w.t.Fatalf("%v left another state after a restore", command)
	}

	// Two snapshots agree on what both leave out. The twin is not empty, so this also shows what a restore leaves behind.
	if err := restored.Restore(w.decode(after)); err != nil {
		w.t.Fatalf("restoring: %v", err)
	}
	if want, got := dump(w.Machine), dump(restored); want != got {
		w.t.Fatalf("a snapshot does not bring the state back, after %.200v (-live +restored):\n%.4000s", command, cmp.Diff(want, got))
	}
	return result
}

// Restart restores the machine itself from its snapshot.
func (w *Twin[M]) Restart() {
	w.t.Helper()
	if err := w.Machine.Restore(w.decode(w.encode(w.Machine.Snapshot()))); err != nil {
		w.t.Fatalf("restoring: %v", err)
	}
}

func (w *Twin[M]) apply(command *wire.Command) *wire.Result {
	w.t.Helper()
	result, err := w.Machine.Apply(command)
	if err != nil {
		w.t.Fatalf("applying %v: %v", command, err)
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
