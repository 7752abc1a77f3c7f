package replica

import (
	"errors"
	"sync"

	"github.com/hashicorp/raft"
)

const (
	// minSnapshotGap is the least log, in bytes, that is worth a snapshot. A
	// larger state waits for as much log as its own size, so that snapshots
	// at most double what is written.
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
	bytes        int64
	snapshotSize int64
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
	return len(g.sizes) >= g.maxEntries || g.bytes >= max(minSnapshotGap, g.snapshotSize)
}

func (g *growth) noteSnapshot(size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshotSize = size
}

// reset starts counting anew if a snapshot is due, and says how many entries to keep behind it.
func (g *growth) reset() (trailing int, due bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isDue() {
		return 0, false
	}
	for bytes := 0; trailing < len(g.sizes) && bytes < trailingBytes; trailing++ {
		bytes += g.sizes[len(g.sizes)-1-trailing]
	}
	g.sizes, g.bytes = g.sizes[:0], 0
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
