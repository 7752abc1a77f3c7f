package coordinator

import (
	"iter"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// part is one kind of state, with the commands that change it.
type part interface {
	// apply returns neither a result nor an error for a command that is not the part's.
	apply(*wire.Command) (*wire.Result, error)
	// tick acts on a step of cluster time.
	tick()
	// bytes is what the part counts toward the quota. It must be the same on every replica.
	bytes() int64
	// snapshot freezes the part before it returns. The chunks are read while later commands apply.
	snapshot() []iter.Seq[*chunk]
	// restore is shown every chunk, and takes the fields that are the part's.
	restore(*chunk) error
}

type chunk = wire.CoordinatorChunk

// common is what every part embeds. It also has the methods of a part with no commands, timers or size.
type common struct {
	now           time.Duration
	clusterConfig *wire.ClusterConfig
	settings      *wire.Settings // replaced, never changed
	shortOfDisk   bool
	rows          fsm.Store
	slots         *handover.Slots
	parts         []part
	state         *State
}

func (*common) apply(*wire.Command) (*wire.Result, error) { return nil, nil }
func (*common) tick()                                     {}
func (*common) bytes() int64                              { return 0 }

// Now returns cluster time.
func (c *common) Now() time.Duration { return c.now }

// hear takes a cluster time that the coordinator has reached.
func (c *common) hear(now time.Duration) {
	if now > c.now {
		c.now = now
		c.tickAll()
	}
}

func (c *common) tickAll() {
	for _, p := range c.parts {
		p.tick()
	}
}

func (c *common) answer(answer *wire.CoordinatorAnswer) (*wire.Result, error) {
	answer.Now = int64(c.now)
	return &wire.Result{Coordinator: answer}, nil
}

func (c *common) retention() time.Duration { return time.Duration(c.settings.GetNameRetention()) }

func oneChunk(c *chunk) iter.Seq[*chunk] { return slices.Values([]*chunk{c}) }

func values[K fsm.Expiring[K], V any](memories ...fsm.Memory[K, V]) iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, memory := range memories {
			for _, value := range memory.All() {
				if !yield(value) {
					return
				}
			}
		}
	}
}
