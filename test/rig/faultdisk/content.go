package faultdisk

import (
	"iter"
	"maps"
	"slices"
)

const (
	sectorBytes = 512
	pageBytes   = 4096
)

// content is a file's bytes. It is sparse, since bbolt's files are mostly holes.
type content struct {
	size  int64
	pages map[int64][]byte // by offset
}

// pieces splits data that lies at an offset, at the multiples of a unit.
func pieces(data []byte, offset, unit int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		for len(data) > 0 {
			n := min(int64(len(data)), unit-offset%unit)
			if !yield(offset, data[:n]) {
				return
			}
			data, offset = data[n:], offset+n
		}
	}
}

// get and put take no notice of the size.
func (c *content) get(data []byte, offset int64) {
	for at, piece := range pieces(data, offset, pageBytes) {
		if page := c.pages[at-at%pageBytes]; page != nil {
			copy(piece, page[at%pageBytes:])
		} else {
			clear(piece)
		}
	}
}

func (c *content) put(data []byte, offset int64) {
	if c.pages == nil {
		c.pages = map[int64][]byte{}
	}
	for at, piece := range pieces(data, offset, pageBytes) {
		start := at - at%pageBytes
		if c.pages[start] == nil {
			c.pages[start] = make([]byte, pageBytes)
		}
		copy(c.pages[start][at-start:], piece)
	}
}

// resize leaves only zeros past the new end.
func (c *content) resize(size int64) {
	c.size = size
	maps.DeleteFunc(c.pages, func(start int64, _ []byte) bool { return start >= size })
	if page := c.pages[size-size%pageBytes]; page != nil {
		clear(page[size%pageBytes:])
	}
}

func (c *content) clone() content {
	pages := make(map[int64][]byte, len(c.pages))
	for start, page := range c.pages {
		pages[start] = slices.Clone(page)
	}
	return content{c.size, pages}
}
