package shard

import (
	"encoding/binary"
	"math/bits"
)

// link leads from one version of a key to an older one.
type link struct {
	until   uint64 // the timestamp of the commit that replaced the older one
	address uint64 // of its record; 0 if the key was missing, or if no snapshot could read it even then
}

// links is a version's links, encoded. They make a skip list of the key's versions: the first leads to the
// one just before, and each further one to the last that is of a greater height. So any is found in O(log n) steps.
type links []byte

// maxHeight serves 4^16 versions of one key.
const maxHeight = 16

// heightOf is at least h for one address in 4^h.
func heightOf(address uint64) int {
	const multiplier = 0xff51afd7ed558ccd // MurmurHash3's
	for range 2 {
		address = (address ^ address>>33) * multiplier
	}
	return min(bits.LeadingZeros64(address)/2, maxHeight)
}

func (l links) append(next link) links {
	return binary.AppendUvarint(binary.AppendUvarint(l, next.until), next.address)
}

// first is zero if there is none.
func (l links) first() (_ link, rest links) {
	until, n := binary.Uvarint(l)
	address, m := binary.Uvarint(l[max(n, 0):])
	if n <= 0 || m <= 0 {
		return link{}, nil
	}
	return link{until, address}, l[n+m:]
}

// since is the timestamp of the version's own commit, or 0 for one from level 1.
func (l links) since() uint64 {
	until, _ := binary.Uvarint(l)
	return until
}

// after returns those that lead to a version which was still there behind a timestamp, and the farthest of them.
func (l links) after(at uint64) (_ links, farthest link) {
	for rest := l; ; {
		next, behind := rest.first()
		if next.until <= at {
			return l[:len(l)-len(rest)], farthest
		}
		farthest, rest = next, behind
	}
}

// split divides them behind so many.
func (l links) split(count int) (near, far links) {
	for far = l; count > 0; count-- {
		_, far = far.first()
	}
	return l[:len(l)-len(far)], far
}
