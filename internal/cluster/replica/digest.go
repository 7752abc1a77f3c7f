package replica

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"

	"github.com/decree/decree/internal/wire"
)

// digestEntry is a wire.Entry with only digest set.
var digestEntry = SealEntry([]byte{2 << 3, 1})

type frozenState struct {
	index  uint64
	chunks iter.Seq[*wire.Chunk]
}

// Digest hashes a machine's state. Replicas that have applied the same entries have the same digest.
func Digest(machine Machine) string { return hashChunks(machine.Snapshot()) }

func hashChunks(chunks iter.Seq[*wire.Chunk]) string {
	hash := sha256.New()
	if _, err := WriteSnapshot(hash, chunks); err != nil {
		return err.Error()
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// RequestDigests has every replica hash its state at one entry, if this one leads. It needs feature level 2.
func (g *Group) RequestDigests(ctx context.Context) error {
	select {
	case g.inFlight <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	// Close does not wait for this one: a shutdown may leave the future open.
	go func() {
		done <- g.raft.Apply(digestEntry, 0).Error()
		<-g.inFlight
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LatestDigest is nil until this replica has hashed its state for a RequestDigests.
func (g *Group) LatestDigest() *wire.Digest { return g.digest.Load() }

// ConfirmDigest notes that a majority has this replica's state.
func (g *Group) ConfirmDigest() { g.inherited.Store(false) }

// Diverged is the damage of a replica whose digest is not that of a majority.
func Diverged(group string, index uint64) error {
	return traceless{fmt.Errorf("the state of %s at entry %d differs from that of a majority of its replicas", group, index)}
}

// hashLater keeps only the latest request, since a restart applies many.
func (a *applier) hashLater(index uint64) {
	select {
	case <-a.toHash:
	default:
	}
	a.toHash <- frozenState{index, a.machine.Snapshot()}
}

func (g *Group) hashStates() {
	for {
		select {
		case state := <-g.applier.toHash:
			hash := hashChunks(func(yield func(*wire.Chunk) bool) {
				state.chunks(func(chunk *wire.Chunk) bool { return g.life.Err() == nil && yield(chunk) })
			})
			if g.life.Err() == nil {
				g.digest.Store(&wire.Digest{Index: state.index, Hash: hash, Inherited: g.inherited.Load()})
			}
		case <-g.life.Done():
			return
		}
	}
}
