package fsm

import (
	"cmp"
	"fmt"
	"time"

	"github.com/decree/decree/internal/wire"
)

// ID names a request or an attempt. It carries its own expiry in cluster time,
// which lets a group forget it safely: until then the group remembers what
// became of it, and from then on refuses to start anything under it.
type ID struct {
	Expires     time.Duration
	High        uint64
	Low         uint32
	Coordinator uint32
}

// IDOf converts an id from its stored form.
func IDOf(id *wire.Id) ID {
	return ID{time.Duration(id.GetExpires()), id.GetHigh(), id.GetLow(), id.GetCoordinator()}
}

// Wire converts an id to its stored form.
func (id ID) Wire() *wire.Id {
	return &wire.Id{Expires: int64(id.Expires), High: id.High, Low: id.Low, Coordinator: id.Coordinator}
}

// Expired reports whether the id is dead at the given cluster time.
func (id ID) Expired(now time.Duration) bool { return id.Expires <= now }

// Compare orders ids by their expiry first.
func (id ID) Compare(other ID) int {
	if id.Expires != other.Expires {
		return cmp.Compare(id.Expires, other.Expires)
	}
	return cmp.Or(cmp.Compare(id.High, other.High), cmp.Compare(id.Low, other.Low),
		cmp.Compare(id.Coordinator, other.Coordinator))
}

const idFormat = "%d-%x-%016x%08x"

func (id ID) String() string {
	return fmt.Sprintf(idFormat, id.Coordinator, int64(id.Expires), id.High, id.Low)
}

// ParseID reads what String wrote.
func ParseID(text string) (ID, bool) {
	var id ID
	_, err := fmt.Sscanf(text, idFormat, &id.Coordinator, &id.Expires, &id.High, &id.Low)
	return id, err == nil && id.String() == text
}

// BranchID names a branch within its participant.
type BranchID struct {
	Attempt ID
	Number  uint64
}

// BranchIDOf converts a branch id from its stored form.
func BranchIDOf(id *wire.BranchId) BranchID {
	return BranchID{IDOf(id.GetAttempt()), id.GetNumber()}
}

// Wire converts a branch id to its stored form.
func (id BranchID) Wire() *wire.BranchId {
	return &wire.BranchId{Attempt: id.Attempt.Wire(), Number: id.Number}
}

// Expired reports whether the branch's attempt is dead at the given cluster time.
func (id BranchID) Expired(now time.Duration) bool { return id.Attempt.Expired(now) }

// Compare orders branch ids by their attempts first.
func (id BranchID) Compare(other BranchID) int {
	return cmp.Or(id.Attempt.Compare(other.Attempt), cmp.Compare(id.Number, other.Number))
}
