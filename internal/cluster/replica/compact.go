package replica

import (
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

const (
	// minSnapshotGap is the least log, in bytes, that is worth a snapshot. A larger state in
	// memory waits for as much log as its own size, so that snapshots at most double what is written.
	minSnapshotGap = 32 << 20
	// trailingBytes of log stay behind a snapshot, for followers that lag a little.
	trailingBytes = 16 << 20
	// minTrailingEntries keeps the entry that an append follows, in case its answer is lost and it comes again.
	minTrailingEntries = entriesPerAppend + 1
)

// growth watches the log, to say when a snapshot is due. The library counts
// entries only, and one entry can be megabytes.
type growth struct {
	maxEntries int
	due        chan struct{}

	mu           sync.Mutex
	sizes        []int // of the entries since the last snapshot
	trailing     []int // of those that it has left before them
	bytes        int64
	snapshotSize int64 // without the rows of a store
	demanded     bool
}

func newGrowth(maxEntries int) *growth {
	return &growth{maxEntries: maxEntries, due: make(chan struct{}, 1)}
}

func (g *growth) add(size int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sizes = append(g.sizes, size)
	g.bytes += int64(size)
	if g.isDue() {
		signal(g.due)
	}
}

func (g *growth) isDue() bool {
	return g.demanded || len(g.sizes) >= g.maxEntries || g.bytes >= max(minSnapshotGap, g.snapshotSize)
}

// demand makes a snapshot due, whatever the log has.
func (g *growth) demand() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.demanded = true
	signal(g.due)
}

// leastChanges is the memory that changed rows take before they are worth a snapshot, which writes all else that is in memory too.
func (g *growth) leastChanges() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return 2 * g.snapshotSize
}

func (g *growth) noteSnapshot(size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshotSize, g.demanded = size, false // a demand since it began is made again, if it still holds
}

// reset starts counting anew if a snapshot is due, and says how many entries to keep behind it.
func (g *growth) reset() (trailing int, due bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isDue() {
		return 0, false
	}
	// Snapshots may come closer together than that.
	all := slices.Concat(g.trailing, g.sizes)
	for bytes := 0; trailing < min(len(all), g.maxEntries) && bytes < trailingBytes; trailing++ {
		bytes += all[len(all)-1-trailing]
	}
	g.trailing, g.sizes, g.bytes, g.demanded = slices.Clone(all[len(all)-trailing:]), g.sizes[:0], 0, false
	return max(trailing, minTrailingEntries), true
}

// compact takes snapshots, after which the library cuts the log.
func (g *Group) compact() {
	for {
		select {
		case <-g.applier.growth.due:
		case <-g.life.Done():
			return
		}
		trailing, due := g.applier.growth.reset()
		if !due {
			continue
		}
		settings := g.raft.ReloadableConfig()
		settings.TrailingLogs = uint64(trailing)
		err := g.raft.ReloadConfig(settings)
		if err == nil {
			g.snapshotting <- struct{}{}
			err = g.await(g.raft.Snapshot())
			<-g.snapshotting
		}
		if err != nil && !errors.Is(err, ErrClosed) && !errors.Is(err, raft.ErrRaftShutdown) {
			g.config.Logger.Warn("snapshot failed; the log keeps growing until the next", "error", err)
		}
	}
}
