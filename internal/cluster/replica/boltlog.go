package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/decree/decree/internal/cluster/journal"
)

const (
	logFile = "log.db"
	// The keys are the library's.
	termKey          = "CurrentTerm"
	voteCandidateKey = "LastVoteCand"
	termBytes        = 8
	// sealBytes end a stored term or vote: a zero byte, and a checksum.
	sealBytes = 1 + crc32.Size
)

// errUnsealed is damage, except in what the first release wrote.
var errUnsealed = errors.New("it has no checksum")

// boltLog is a replica's entries, term and vote in bbolt, which checksums none of them.
// Each gets a checksum here, in a place that the first release passes over, and no read returns a value without checking it.
type boltLog struct {
	home
	db   *raftboltdb.BoltStore
	path string
	file fs.FileInfo // that it has open
	// broken is set once bbolt has panicked. That may have left its locks held, so it is not called again.
	broken *atomic.Pointer[error]
}

// hardState is what Raft stores besides its entries.
type hardState struct {
	term, voteTerm uint64
	candidate      []byte
}

func openLog(h home, readOnly bool) (boltLog, error) {
	// The default freelist is written with every commit, and grows with every truncation.
	// A map that has to grow copies the whole write.
	options := &bbolt.Options{InitialMmapSize: 256 << 20, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, ReadOnly: readOnly}
	path := filepath.Join(h.dir, logFile)
	db, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options})
	if err != nil {
		return boltLog{}, err
	}
	file, err := os.Stat(path)
	if err != nil {
		return boltLog{}, errors.Join(err, db.Close())
	}
	return boltLog{h, db, path, file, new(atomic.Pointer[error])}, nil
}

func (l boltLog) close() error {
	if l.broken.Load() != nil {
		return nil
	}
	return l.db.Close()
}

// checkName returns damage if the file that is open is no longer the one that a start would find.
func (l boltLog) checkName() error {
	if err := journal.CheckName(l.path, l.file); err != nil {
		return unlessEnvironment(fmt.Errorf("the log %s is damaged: %w", l.path, err))
	}
	return nil
}

// newLog makes a directory with an empty log, in place of any that is there.
func newLog(h home, term uint64) (boltLog, error) {
	if err := errors.Join(os.RemoveAll(h.dir), os.Mkdir(h.dir, 0o700)); err != nil {
		return boltLog{}, err
	}
	log, err := openLog(h, false)
	if err != nil {
		return log, err
	}
	if err := errors.Join(log.setTerm(term), log.setVote(0, nil), SyncDir(h.dir)); err != nil {
		return log, errors.Join(err, log.close())
	}
	return log, nil
}

func (l boltLog) damaged(format string, args ...any) error {
	return damage{fmt.Errorf("the log %s is damaged: %w", l.path, fmt.Errorf(format, args...))}
}

// guard returns damage where bbolt faults or panics, as it does on a page that has changed under it.
func (l boltLog) guard(use func() error) (err error) {
	if broken := l.broken.Load(); broken != nil {
		return *broken
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = l.damaged("it is cut short or overwritten: %v", cause)
			l.broken.Store(new(err))
		}
	}()
	return use()
}

// bounds is 0 and 0 for an empty log.
func (l boltLog) bounds() (first, last uint64, _ error) {
	first, firstErr := l.db.FirstIndex()
	last, lastErr := l.db.LastIndex()
	return first, last, errors.Join(firstErr, lastErr)
}

func (h home) entryChecksum(entry *raft.Log) []byte {
	head := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, entry.Index), entry.Term), byte(entry.Type))
	return binary.BigEndian.AppendUint32(nil, h.checksum(head, entry.Data))
}

// entry reads one that has to be there. With errUnsealed it is filled in all the same.
func (l boltLog) entry(index uint64, entry *raft.Log) error {
	*entry = raft.Log{}
	return l.guard(func() error {
		switch err := l.db.GetLog(index, entry); {
		case errors.Is(err, berrors.ErrDatabaseNotOpen):
			return err
		case err != nil:
			return l.damaged("entry %d: %s", index, err.Error()) // never the library's "not found"
		case entry.Index == index && entry.Extensions == nil:
			return l.damaged("entry %d: %w", index, errUnsealed)
		case entry.Index != index || !slices.Equal(entry.Extensions, l.entryChecksum(entry)):
			return l.damaged("the checksum of entry %d does not match", index)
		default:
			entry.Extensions = nil
			return nil
		}
	})
}

func (l boltLog) store(entries ...*raft.Log) error {
	sealed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		sealed[i] = &raft.Log{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: entry.Data, Extensions: l.entryChecksum(entry)}
	}
	return l.guard(func() error { return l.db.StoreLogs(sealed) })
}

func (l boltLog) deleteRange(from, through uint64) error {
	return l.guard(func() error { return l.db.DeleteRange(from, through) })
}

func (h home) sealValue(key string, value []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Concat(value, []byte{0}), h.checksum([]byte(key), value))
}

func (l boltLog) set(key string, term uint64, rest []byte) error {
	return l.guard(func() error {
		return l.db.Set([]byte(key), l.sealValue(key, append(binary.BigEndian.AppendUint64(nil, term), rest...)))
	})
}

// get returns what set stored. With errUnsealed that is what the first release stored, if anything.
func (l boltLog) get(key string) (term uint64, rest []byte, err error) {
	var stored []byte
	if err := l.guard(func() (err error) { stored, err = l.db.Get([]byte(key)); return err }); errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return 0, nil, l.damaged("%s is missing: %w", key, errUnsealed)
	} else if err != nil {
		return 0, nil, err
	}
	switch end := len(stored) - sealBytes; {
	case end >= termBytes && slices.Equal(stored, l.sealValue(key, stored[:end])):
		return binary.BigEndian.Uint64(stored), stored[termBytes:end], nil
	case len(stored) == termBytes || key == voteCandidateKey && len(stored) > termBytes && isMemberID(stored[termBytes:]):
		return binary.BigEndian.Uint64(stored), stored[termBytes:], l.damaged("%s: %w", key, errUnsealed)
	default:
		return 0, nil, l.damaged("the checksum of %s does not match", key)
	}
}

func isMemberID(text []byte) bool {
	return !slices.ContainsFunc(text, func(b byte) bool { return b <= ' ' || b > '~' })
}

func (l boltLog) setTerm(term uint64) error { return l.set(termKey, term, nil) }

func (l boltLog) setVote(term uint64, candidate []byte) error {
	return l.set(voteCandidateKey, term, candidate)
}
