package replica

import (
	"hash/crc32"
	"path/filepath"
)

// home is a replica's directory. All its checksums start from its owner's, so that a
// sound file of another group, node or cluster does not pass for the replica's own.
type home struct {
	dir   string
	owner uint32
}

func (c DiskConfig) home(group string) home {
	return home{filepath.Join(c.Dir, group), crc32.Checksum([]byte(c.Directory+"/"+group), castagnoli)}
}

func (h home) checksum(parts ...[]byte) uint32 {
	sum := h.owner
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return sum
}
