package fsm

import (
	"fmt"
	"math"

	"github.com/decree/decree/internal/wire"
)

// ownShare is the part of a quota, as its inverse, that each kind of state may take however much the others have.
const ownShare = 8

// Room is by how many bytes one kind of state may grow, which has own of the bytes that its group uses. It may be negative.
func Room(quota, used, own int64) int64 {
	if quota == 0 {
		return math.MaxInt64
	}
	return max(quota-used, quota/ownShare-own)
}

// RaisedQuota is a quota of level 1 at level 2. The default there only kept the state within memory.
func RaisedQuota(quota int64) int64 {
	const level1Default = 2 << 30
	if quota == level1Default {
		return 0
	}
	return quota
}

// WhyFull says what a group that refuses new data has run out of.
func WhyFull(limits *wire.Limits, used int64) string {
	if limits.GetShortOfDisk() {
		return "most of its nodes are short of disk"
	}
	return fmt.Sprintf("it holds %d of its quota of %d bytes", used, limits.GetQuota())
}
