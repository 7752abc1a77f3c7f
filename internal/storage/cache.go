package storage

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/decree/decree/fsm"
)

const (
	// DefaultCacheBytes leaves a busy node within half a GiB.
	DefaultCacheBytes = 128 << 20
	// MinCacheBytes is for tests.
	MinCacheBytes = 64 << 10
	// openTables is how many files all stores keep open together.
	openTables = 512
)

// Cache is the memory that a node's stores share. Three eighths are for blocks from the disk. Each store has
// an equal part of the rest: three eighths for its changes, and a quarter for the rows that it has last used.
type Cache struct {
	bytes  int64
	stores atomic.Int64
	blocks *pebble.Cache
	files  func() *pebble.FileCache // has goroutines, which a node with no rows on disk does without
	used   atomic.Bool
}

// NewCache returns a cache of so many bytes.
func NewCache(bytes int64) *Cache {
	c := &Cache{bytes: bytes, blocks: pebble.NewCache(bytes * 3 / 8)}
	c.files = sync.OnceValue(func() *pebble.FileCache {
		c.used.Store(true)
		return pebble.NewFileCache(runtime.GOMAXPROCS(0), openTables)
	})
	return c
}

// Close lets go of the memory, once the stores are closed too.
func (c *Cache) Close() {
	if c.blocks.Unref(); c.used.Load() {
		c.files().Unref()
	}
}

func (c *Cache) changeBytes() int64 { return c.bytes * 3 / 8 / max(1, c.stores.Load()) }

func (c *Cache) rowBytes() int64 { return c.bytes / 4 / max(1, c.stores.Load()) }

func rowBytes(key string, value []byte) int64 {
	const overhead = 88 // its headers, in tables that are partly empty
	return int64(len(key) + cap(value) + overhead)
}

// rowCache has rows as they are now, or nil for one that is missing. A transaction reads each of
// its keys several times. When the young half is full, the old one is dropped.
type rowCache struct {
	young, old map[string][]byte
	bytes      int64 // of the young
}

// worthCaching is for the tables whose rows are read again and again. Most others are read once or never, and a machine keeps its busy runs decoded.
func worthCaching(key string) bool {
	switch key[:1] {
	case fsm.KeyTable, fsm.EventTable, fsm.SecondTable, fsm.ReplyTable, fsm.GateTable:
		return true
	default:
		return false
	}
}

func (c *rowCache) get(key string, limit int64) ([]byte, bool) {
	value, found := c.young[key]
	if !found {
		if value, found = c.old[key]; found {
			c.add(key, value, limit)
		}
	}
	return value, found
}

func (c *rowCache) add(key string, value []byte, limit int64) {
	if c.young == nil || c.bytes > limit/2 {
		c.old, c.young, c.bytes = c.young, make(map[string][]byte, len(c.young)), 0
	}
	c.young[key] = value
	c.bytes += rowBytes(key, value)
}

func (c *rowCache) update(key string, value []byte, limit int64) {
	if old, found := c.young[key]; found {
		c.bytes -= rowBytes(key, old)
		c.add(key, value, limit)
	} else {
		delete(c.old, key)
	}
}
