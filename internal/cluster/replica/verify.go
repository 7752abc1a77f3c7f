package replica

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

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
	config = config.withDefaults()
	defer config.cache.Close()
	config.Fail = func(error) {} // the same error is returned
	witnesses, witnessErr := witness.Read(config.Dir)
	own := func(group string) *wire.Witness {
		if at := slices.IndexFunc(witnesses, func(w *wire.Witness) bool { return w.GetGroup() == group && w.GetNode() == "" }); at >= 0 {
			return witnesses[at]
		}
		return nil
	}
	journaled, journalErr := config.readJournal(own(journalSubject))
	for _, group := range slices.Sorted(maps.Keys(config.Groups)) {
		c, err := config.inspect(group, journaled[group], own(group), true)
		if err == nil {
			err = c.verifyState()
			if err == nil {
				err = c.verifyRows()
			}
			err = errors.Join(err, c.log.close(), c.rows.Close())
		}
		replicas = append(replicas, Verified{group, c.term, c.snapshot.index(), c.progress().GetIndex(), err})
	}
	return replicas, errors.Join(journalErr, witnessErr)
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
