package kv

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync/atomic"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// ErrAhead means that a timestamp lies in the future, for all that this node knows.
var ErrAhead = errors.New("the timestamp is later than this node's cluster time; the node may be cut off from the coordinator")

// Timestamps is what a node knows of them.
//
// To a client, one is 16 hex digits, a dash, and a checksum of those and the cluster's id. A
// restored cluster uses the same numbers for other states, and a typing error would name one too.
type Timestamps struct {
	cluster uint32
	router  *route.Router
	// latest goes with each command, so that requests which follow each other through one node get rising timestamps on any shards.
	latest atomic.Uint64
}

// Observe has this node's later commits come above a timestamp.
func (t *Timestamps) Observe(at uint64) {
	for latest := t.latest.Load(); at > latest && !t.latest.CompareAndSwap(latest, at); {
		latest = t.latest.Load()
	}
}

// stamped is the call for a shard's command, which carries this node's time and latest timestamp.
func (t *Timestamps) stamped(command *wire.Command) *wire.Call {
	command.Now, command.Clock = int64(t.router.Clock().Seen()), t.latest.Load()
	return &wire.Call{Kind: &wire.Call_Command{Command: command}}
}

// FormatAt gives the empty text for 0.
func (t *Timestamps) FormatAt(at uint64) string {
	if at == 0 {
		return ""
	}
	number := binary.BigEndian.AppendUint64(nil, at)
	return hex.EncodeToString(number) + "-" + hex.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Update(t.cluster, crc32.IEEETable, number)))
}

// ParseAt reads what FormatAt wrote, and observes it.
func (t *Timestamps) ParseAt(text string) (at uint64, _ error) {
	digits, _, _ := strings.Cut(text, "-")
	number, _ := hex.DecodeString(digits)
	if _, _ = binary.Decode(number, binary.BigEndian, &at); t.FormatAt(at) != text { // what does not parse gives another text
		return 0, fmt.Errorf("the timestamp %.40q is not one that this cluster has given out, for a snapshot or a commit", text)
	}
	// The shards' clocks will follow it, and the retention counts on their being near cluster time.
	if at > t.latest.Load() && (t.router.Level() < fsm.Level2 || at > uint64(t.router.Clock().Seen()+api.IDMargin)) {
		return 0, ErrAhead
	}
	t.Observe(at)
	return at, nil
}
