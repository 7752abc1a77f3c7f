package faultdisk

import "math/rand/v2"

// file is what a file holds now, what is durable of that, and the changes between the two.
type file struct {
	now, durable content
	unsynced     []write
}

// write is a change of a file. One with no sectors sets the size.
type write struct {
	offset int64
	// sectors are whole, as they stood after the write: that is what a disk is sent.
	sectors []byte
	// end is where the written bytes end, or the new size.
	end int64
}

func (f *file) write(data []byte, offset int64) {
	if len(data) == 0 {
		return
	}
	w := write{offset: offset - offset%sectorBytes, end: offset + int64(len(data))}
	f.now.put(data, offset)
	f.now.size = max(f.now.size, w.end)
	w.sectors = make([]byte, (w.end-w.offset+sectorBytes-1)/sectorBytes*sectorBytes)
	f.now.get(w.sectors, w.offset)
	f.unsynced = append(f.unsynced, w)
}

func (f *file) resize(size int64) {
	f.now.resize(size)
	f.unsynced = append(f.unsynced, write{end: size})
}

func (f *file) sync() {
	for _, w := range f.unsynced {
		w.apply(&f.durable)
	}
	f.unsynced = nil
}

func (w write) apply(c *content) {
	if w.sectors == nil {
		c.resize(w.end)
		return
	}
	c.put(w.sectors, w.offset)
	c.size = max(c.size, w.end)
}

// tear applies some of the sectors. The size may or may not have reached the disk, so a file can end in zeros.
func (w write) tear(c *content, random *rand.Rand) {
	for at, sector := range pieces(w.sectors, w.offset, sectorBytes) {
		if random.IntN(2) == 0 {
			c.put(sector, at)
			c.size = max(c.size, min(at+sectorBytes, w.end))
		}
	}
	if random.IntN(2) == 0 {
		c.size = max(c.size, w.end)
	}
}

// survivor is the file after a loss of power. Each write has its own fate, so a later one can overtake an earlier.
func (f *file) survivor(keep float64, random *rand.Rand) (_ file, lost int) {
	c := f.durable.clone()
	for _, w := range f.unsynced {
		if random.Float64() < keep {
			w.apply(&c)
			continue
		}
		if lost++; w.sectors != nil && random.Float64() < keep {
			w.tear(&c, random)
		}
	}
	c.resize(c.size)
	return file{now: c, durable: c.clone()}, lost
}
