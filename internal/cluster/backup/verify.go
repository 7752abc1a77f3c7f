package backup

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// Contents is what a backup holds.
type Contents struct {
	coordinator.Unfinished
	// Resources is the SQL databases that its cluster knew.
	Resources   []*wire.Binding
	Keys, Names uint64
	// Runs is the workflows' runs that have not ended.
	Runs uint64
}

// Verify decodes each group's state as a restore would, and keeps none of its rows.
func (f *File) Verify() (*Contents, error) {
	contents := &Contents{}
	var onShards []string
	for _, group := range Groups(f.GetClusterConfig()) {
		rows := &passingRows{}
		if layout.IsShard(group) {
			state := shard.On(rows)
			if err := f.load(group, state); err != nil {
				return nil, err
			}
			contents.Keys, contents.Runs = contents.Keys+rows.keys, contents.Runs+state.Runs().Unfinished()
			onShards = append(onShards, rows.sagas...)
			continue
		}
		state := coordinator.On(rows)
		if err := f.load(group, state); err != nil {
			return nil, err
		}
		if contents.Names += state.Survey().GetNames(); group == route.Coordinator {
			contents.Resources, contents.Unfinished = state.Bindings(), state.AbandonUnfinished()
		}
	}
	contents.Sagas = append(contents.Sagas, onShards...)
	slices.Sort(contents.Sagas)
	return contents, nil
}

func (f *File) load(group string, machine fsm.Machine) error {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(f.WriteSnapshot(group, writer)) }()
	err := errors.Join(replica.ReadSnapshot(reader, replica.NewState(machine)), reader.Close())
	if _, isShard := machine.(*shard.State); isShard && err == nil { // at level 1 it keeps its rows to itself
		_, err = machine.Apply(&wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Features}}})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", group, err)
	}
	return nil
}

// passingRows is a store that forgets its rows at once.
type passingRows struct {
	keys  uint64
	sagas []string // that have not ended
}

func (p *passingRows) Set(key string, _ []byte) {
	if key[:1] == fsm.KeyTable {
		p.keys++
	} else if name, found := workflow.UnfinishedSaga(key); found {
		p.sagas = append(p.sagas, name)
	}
}

func (*passingRows) Get(string) []byte { return nil }

func (*passingRows) Ascend(string, string) iter.Seq2[string, []byte] {
	return func(func(string, []byte) bool) {}
}

func (*passingRows) Snapshot() iter.Seq[*wire.Chunk] { return fsm.Concat[*wire.Chunk]() }

func (*passingRows) Reset() {}
