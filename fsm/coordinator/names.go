package coordinator

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A name has the second of its outcome, and has expired once the horizon has passed that. So expiry is a comparison,
// needs no index, and follows a change of the retention. The horizon never goes back. A count of each
// second's names frees their quota on time, and a sweep deletes their rows when there are enough for that to be cheap.

const (
	// nameHashBytes of SHA-256 stand for a name, so that a long one takes no more room.
	nameHashBytes = 16
	// nameKeyBytes is the table, the slot and that.
	nameKeyBytes = 1 + 2 + nameHashBytes
	// staleShare of the names, as its inverse, may have expired before the sweep runs. It then finds one in every five rows or so.
	staleShare = 8
	// rowsPerTick keeps a crowd of names that expire together from stalling the log.
	rowsPerTick = 16384
)

// names is those that are consumed. They are rows of the store.
type names struct {
	rows         fsm.Store
	horizon      uint64
	count, stale uint64 // the rows of names that have not expired, and of those that have
	bytes        int64  // of the first
	cursor       string // where the sweep goes on
}

// keyOfName leaves out the table.
func keyOfName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return string(append(binary.BigEndian.AppendUint16(make([]byte, 0, nameKeyBytes), uint16(fsm.Slot(name))), sum[sha256.Size-nameHashBytes:]...))
}

func secondKey(second uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(fsm.SecondTable), second))
}

// secondOf numbers the whole seconds of cluster time from 1, and gives the last that is not after a time.
func secondOf(at time.Duration) uint64 { return uint64(max(0, at+time.Second) / time.Second) }

func usedNameOf(row []byte) (_ *wire.UsedName, ok bool) {
	_, n := binary.Uvarint(row)
	var used wire.UsedName
	return &used, n > 0 && proto.Unmarshal(row[n:], &used) == nil
}

func tallyOf(row []byte) (count, bytes uint64) {
	count, n := binary.Uvarint(row)
	bytes, _ = binary.Uvarint(row[max(n, 0):])
	return count, bytes
}

// live is false for no row too.
func (n *names) live(row []byte) bool {
	second, _ := binary.Uvarint(row)
	return second > n.horizon
}

// get returns nil if a name is free.
func (n *names) get(name string) (used *wire.UsedName) {
	if name == "" || n.count == 0 {
		return nil
	}
	if row := n.rows.Get(fsm.NameTable + keyOfName(name)); n.live(row) {
		used, _ = usedNameOf(row)
	}
	return used
}

// decision is what a request with this body hears under a name, or nil if that is free. The body may be nil.
func (n *names) decision(name string, body []byte) *wire.Decision {
	switch used := n.get(name); {
	case used == nil:
		return nil
	case len(used.GetBody()) > 0 && len(body) > 0 && !bytes.Equal(used.GetBody(), body):
		return &wire.Decision{Refusal: &wire.Refusal{Cause: api.Cause_name_reused, Reason: "the name was already used with other operations"}}
	default:
		return &wire.Decision{Attempt: used.GetAttempt(), Refusal: used.GetRefusal(), Timestamp: used.GetTimestamp()}
	}
}

// withReply adds to a commit under a name the reply that was kept. The decision may be nil.
func (n *names) withReply(name string, decision *wire.Decision) *wire.Decision {
	if decision == nil || decision.GetRefusal() != nil {
		return decision
	}
	// A request's id may outlast its name, which another may have consumed since.
	if used := n.get(name); used.GetReplyBytes() == 0 || fsm.IDOf(used.GetAttempt()) != fsm.IDOf(decision.GetAttempt()) {
		return decision
	}
	return &wire.Decision{Attempt: decision.GetAttempt(), Timestamp: decision.GetTimestamp(), Reply: n.rows.Get(fsm.ReplyTable + keyOfName(name))}
}

// add consumes a name that is free.
func (n *names) add(request *wire.Request, decision *wire.Decision, at time.Duration) {
	key, second := keyOfName(request.GetName()), max(secondOf(at+time.Second-1), n.horizon+1)
	if n.stale > 0 {
		n.deleteStale(key, n.rows.Get(fsm.NameTable+key))
	}
	used := &wire.UsedName{Body: request.GetBody(), Refusal: decision.GetRefusal(), Timestamp: decision.GetTimestamp()}
	if reply := request.GetReply(); len(reply) > 0 && decision.GetRefusal() == nil {
		used.Attempt, used.ReplyBytes = decision.GetAttempt(), uint32(len(reply))
		n.rows.Set(fsm.ReplyTable+key, reply)
	}
	const usual = 32
	row := fsm.Pack(binary.AppendUvarint(make([]byte, 0, usual), second), used)
	n.rows.Set(fsm.NameTable+key, row)

	n.tallyBytes(second, int64(nameKeyBytes+len(row))+int64(used.GetReplyBytes()), 1)
}

func (n *names) tallyBytes(second uint64, size, by int64) {
	tally := secondKey(second)
	count, bytes := tallyOf(n.rows.Get(tally))
	n.rows.Set(tally, binary.AppendUvarint(binary.AppendUvarint(nil, count+uint64(by)), bytes+uint64(by*size)))
	n.count, n.bytes = n.count+uint64(by), n.bytes+by*size
}

func (n *names) deleteStale(key string, row []byte) {
	if row == nil {
		return
	}
	if used, _ := usedNameOf(row); used.GetReplyBytes() > 0 {
		n.rows.Set(fsm.ReplyTable+key, nil)
	}
	n.rows.Set(fsm.NameTable+key, nil)
	n.stale--
}

// expire lets go of the names that were consumed up to a time.
func (n *names) expire(through time.Duration) {
	if horizon := secondOf(through); horizon > n.horizon {
		var passed []string
		for key, tally := range n.rows.Ascend(secondKey(n.horizon+1), secondKey(horizon+1)) {
			count, bytes := tallyOf(tally)
			n.count, n.bytes, n.stale = n.count-count, n.bytes-int64(bytes), n.stale+count
			if passed = append(passed, key); len(passed) == rowsPerTick {
				horizon = binary.BigEndian.Uint64([]byte(key[len(fsm.SecondTable):]))
				break
			}
		}
		for _, key := range passed {
			n.rows.Set(key, nil)
		}
		n.horizon = horizon
	}
	if n.stale > n.count/staleShare {
		n.sweep()
	}
}

// sweep goes round the table, a stretch at a time.
func (n *names) sweep() {
	var keys []string
	var rows [][]byte
	from, looked, enough := fsm.NameTable+n.cursor, 0, n.stale-n.count/staleShare
	n.cursor = ""
	for key, row := range n.rows.Ascend(from, fsm.After(fsm.NameTable)) {
		if key = key[len(fsm.NameTable):]; looked == rowsPerTick || uint64(len(keys)) == enough {
			n.cursor = key
			break
		}
		if looked++; !n.live(row) {
			keys, rows = append(keys, key), append(rows, bytes.Clone(row))
		}
	}
	for i, key := range keys {
		n.deleteStale(key, rows[i])
	}
}

func (n *names) totals() *wire.NameTotals {
	return &wire.NameTotals{Horizon: n.horizon, Count: n.count, Bytes: n.bytes, Stale: n.stale, Cursor: []byte(n.cursor)}
}

func (n *names) restore(totals *wire.NameTotals) {
	n.horizon, n.count, n.bytes, n.stale, n.cursor = totals.GetHorizon(), totals.GetCount(), totals.GetBytes(), totals.GetStale(), string(totals.GetCursor())
}

// readable reports whether a row is one of the coordinator's, and sound.
func readable(key string, row []byte) bool {
	switch key[:1] {
	case fsm.NameTable:
		_, ok := usedNameOf(row)
		return ok && len(key) == nameKeyBytes
	case fsm.ReplyTable:
		return len(key) == nameKeyBytes && proto.Unmarshal(row, &api.Answer{}) == nil
	case fsm.SecondTable:
		return len(key) == len(secondKey(0))
	default:
		return false
	}
}
