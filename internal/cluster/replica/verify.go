package replica

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

// Verified is what Verify found in a replica.
type Verified struct {
	Group string
	// Term is its current term, Snapshot the last entry in its snapshot, and Last the last that it has.
	Term, Snapshot, Last uint64
	Err                  error
}

// Verify makes the checks of a start on the disk of a node that is stopped, and changes nothing.
// Its own error is the journal's, without which the replicas are checked all the same.
func Verify(config DiskConfig) (replicas []Verified, _ error) {
	records, journalErr := journal.Read(config.Dir)
	journaled, sortErr := config.sortRecords(records)
	witnesses, witnessErr := witness.Read(config.Dir)
	if journalErr != nil {
		journaled = nil
	}
	for _, group := range slices.Sorted(maps.Keys(config.Groups)) {
		var own *wire.Witness
		if at := slices.IndexFunc(witnesses, func(w *wire.Witness) bool { return w.GetGroup() == group && w.GetNode() == "" }); at >= 0 {
			own = witnesses[at]
		}
		c, err := config.inspect(group, journaled[group], own, true)
		if err == nil {
			err = errors.Join(c.log.db.Close(), c.verifyState())
		}
		replicas = append(replicas, Verified{group, c.term, c.snapshot.index(), c.progress().GetIndex(), err})
	}
	if err := errors.Join(journalErr, sortErr, witnessErr); err != nil {
		return replicas, unlessEnvironment(err)
	}
	return replicas, nil
}

func (c *contents) verifyState() error {
	if c.snapshot == nil {
		return nil
	}
	state, err := openUncached(filepath.Join(c.snapshot.dir, stateFile))
	if err != nil {
		return c.snapshot.damaged(err)
	}
	defer state.Close()
	return c.snapshot.checkState(state)
}
