package replica

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// digestEntry is a wire.Entry with only digest set.
var digestEntry = SealEntry([]byte{2 << 3, 1})

type frozenState struct {
	index uint64
	Image
}

// Digest hashes a machine's state. Replicas that have applied the same entries have the same digest.
// Its rows must be in memory.
func Digest(machine Machine) string { return Image{Chunks: machine.Snapshot()}.digest() }

// Digest is that of this replica's state as it is now.
func (g *Group) Digest() string { return imageOf(g.config.Machine, g.config.Rows).digest() }

// digest also discards the image. It is empty if that cannot be read.
func (i Image) digest() string {
	defer i.Discard()
	hash := sha256.New()
	if _, err := i.WriteTo(hash); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// RequestDigests has every replica hash its state at one entry, if this one leads. It needs feature level 2.
func (g *Group) RequestDigests(ctx context.Context) error {
	if err := g.flight.takeTurn(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	g.flight.launch(g.distanceToMajority(), func() { done <- g.raft.Apply(digestEntry, 0).Error() })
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
	case earlier := <-a.toHash:
		earlier.Discard()
	default:
	}
	a.toHash <- frozenState{index, imageOf(a.machine, a.rows)}
}

func (g *Group) hashStates() {
	for {
		select {
		case state := <-g.applier.toHash:
			all, pacer := state.Chunks, &pacer{ctx: g.life}
			state.Chunks = func(yield func(*wire.Chunk) bool) {
				all(func(chunk *wire.Chunk) bool { return pacer.read(proto.Size(chunk)) == nil && yield(chunk) })
			}
			if hash := state.digest(); hash != "" && g.life.Err() == nil {
				g.digest.Store(&wire.Digest{Index: state.index, Hash: hash, Inherited: g.inherited.Load()})
			}
		case <-g.life.Done():
			return
		}
	}
}
