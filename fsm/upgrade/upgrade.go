// Package upgrade takes a group's state from one feature level to the next.
//
// Invariants:
//   - Until the entry that raises it, a group's results and snapshots are those of the release of its level.
//   - The raise is part of applying that entry, and stores nothing by itself. So a node that crashes replays it.
//   - A level never falls.
package upgrade

import (
	"iter"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/fsm/upgrade/level1"
	"github.com/decree/decree/internal/wire"
)

// Coordinator runs the machine of the level that its log has reached.
type Coordinator struct {
	coordinator.Machine
	rows fsm.Store // level 1 has no use for it
}

// NewCoordinator returns a coordinator in memory that waits for its cluster configuration.
func NewCoordinator() coordinator.Machine { return CoordinatorOn(fsm.NewMemoryStore()) }

// CoordinatorOn is NewCoordinator with a store of the caller's.
func CoordinatorOn(rows fsm.Store) coordinator.Machine { return &Coordinator{level1.New(), rows} }

// Apply implements fsm.Machine.
func (c *Coordinator) Apply(command *wire.Command) (*wire.Result, error) {
	if raise := command.GetRaise(); raise != nil {
		// A member that has joined since the reports may run the old release.
		if members, _ := c.Roster(); members.GetVersion() != raise.GetRosterVersion() {
			return &wire.Result{}, nil
		}
	}
	if max(command.GetRaise().GetLevel(), command.GetBootstrap().GetPlan().GetFeatures()) > fsm.Level1 {
		if old, due := c.Machine.(*level1.State); due {
			c.Machine = coordinator.On(c.rows)
			if err := c.Machine.Restore(old.Snapshot()); err != nil {
				return nil, err
			}
		}
	}
	return c.Machine.Apply(command)
}

// Restore implements fsm.Machine. The first chunk tells the level.
func (c *Coordinator) Restore(chunks iter.Seq[*wire.Chunk]) error {
	chunk, all, stop := fsm.First(chunks)
	defer stop()
	c.rows.Reset()
	if c.Machine = level1.New(); roster.Level(chunk.GetCoordinator().GetHeader().GetRoster()) > fsm.Level1 {
		c.Machine = coordinator.On(c.rows)
	}
	return c.Machine.Restore(all)
}
