package replica

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

// contents is what a replica's directory holds, once all of it but its snapshot's state has been checked.
type contents struct {
	log boltLog
	hardState
	snapshot    *storedSnapshot
	rows        *storage.Store
	first, last uint64      // of bbolt's entries; 0 if it has none
	journaled   []*raft.Log // the entries that follow those
}

// inspection reads replicas' directories.
type inspection struct {
	readOnly bool
	// unsealed lets pass what the first release wrote, and gives it checksums unless readOnly is set.
	unsealed bool
}

// inspect opens a replica's log, and holds its files against their checksums, each other and the journal's entries.
func (i inspection) inspect(h home, journaled []*raft.Log) (c contents, err error) {
	if err := checkTree(filepath.Join(h.dir, logFile)); err != nil {
		return c, unlessEnvironment(fmt.Errorf("the log %s is damaged: %w", filepath.Join(h.dir, logFile), err))
	}
	if c.log, err = openLog(h, i.readOnly); err != nil {
		return c, fmt.Errorf("opening the log in %s: %w", h.dir, err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.log.close())
		}
	}()
	c.snapshot, err = latestSnapshot(h)
	if err := i.tolerate(err, func() error { return c.snapshot.seal() }); err != nil {
		return c, err
	}
	if c.hardState, err = i.hardState(c.log); err != nil {
		return c, err
	}
	if c.first, c.last, err = c.log.bounds(); err != nil {
		return c, err
	}
	if err := i.entries(c); err != nil {
		return c, err
	}
	if err := c.follow(journaled); err != nil {
		return c, err
	}
	if c.first > c.snapshot.index()+1 {
		return c, c.log.damaged("it starts at entry %d, and the snapshot of those before is missing", c.first)
	}
	return c, nil
}

// tolerate seals what an error has found unsealed, if that is to be expected.
func (i inspection) tolerate(err error, seal func() error) error {
	switch {
	case !i.unsealed || !errors.Is(err, errUnsealed):
		return err
	case i.readOnly:
		return nil
	default:
		return seal()
	}
}

func (i inspection) hardState(log boltLog) (h hardState, err error) {
	h.term, _, err = log.get(termKey)
	if err := i.tolerate(err, func() error { return log.setTerm(h.term) }); err != nil {
		return h, err
	}
	h.voteTerm, h.candidate, err = log.get(voteCandidateKey)
	return h, i.tolerate(err, func() error { return log.setVote(h.voteTerm, h.candidate) })
}

func (i inspection) entries(c contents) error {
	var unsealed []*raft.Log
	for index, term, size := max(c.first, 1), uint64(0), 0; index <= c.last; index++ {
		entry := new(raft.Log)
		if err := i.tolerate(c.log.entry(index, entry), func() error {
			unsealed, size = append(unsealed, entry), size+len(entry.Data)
			return nil
		}); err != nil {
			return err
		}
		if entry.Term < term || entry.Term > c.term || i.unsealed && !plausible(entry) {
			return c.log.damaged("entry %d does not fit its place, or its checksum does not match", index)
		}
		if term = entry.Term; len(unsealed) > 0 && (size > trailingBytes || index == c.last) {
			if err := c.log.store(unsealed...); err != nil {
				return err
			}
			unsealed, size = nil, 0
		}
	}
	return nil
}

// plausible is what can be known of an entry without a checksum over it: commands have one of their own, and nothing else has.
func plausible(entry *raft.Log) bool { return intact(entry.Data) == (entry.Type == raft.LogCommand) }

// follow takes the journal's entries, which are sorted. A log is cut only behind a checkpoint, so each is in the log
// just as it is, or follows on. Any other comes of a file that was put back from an older copy.
func (c *contents) follow(journaled []*raft.Log) error {
	for _, entry := range journaled {
		var saved raft.Log
		switch last := c.lastEntry(); {
		case last == 0 && entry.Index <= c.snapshot.index()+1 || entry.Index == last+1:
			c.journaled = append(c.journaled, entry)
		case entry.Index < c.first || entry.Index > c.last || ignoreUnsealed(c.log.entry(entry.Index, &saved)) != nil ||
			!bytes.Equal(c.log.entryChecksum(&saved), c.log.entryChecksum(entry)):
			return c.log.damaged("it has the entries %d to %d, which the journal's entry %d does not fit", c.first, last, entry.Index)
		}
	}
	return nil
}

func ignoreUnsealed(err error) error {
	return inspection{readOnly: true, unsealed: true}.tolerate(err, nil)
}

func (c *contents) lastEntry() uint64 {
	if len(c.journaled) > 0 {
		return c.journaled[len(c.journaled)-1].Index
	}
	return c.last
}

func (c *contents) progress() *wire.Progress {
	return c.at(max(c.lastEntry(), c.snapshot.index()))
}

func (h hardState) at(index uint64) *wire.Progress {
	return &wire.Progress{Term: h.term, Voted: h.term > 0 && h.voteTerm == h.term, Index: index}
}
