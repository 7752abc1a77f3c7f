package faultdisk

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// inode is a file or a directory.
type inode struct {
	id       uint64
	mode     uint32
	links    uint32
	modified time.Time
	// home is the latest of its names.
	home slot
	file
	entries        map[string]*inode
	durableEntries map[string]entry
}

// slot is a name in a directory.
type slot struct {
	dir  *inode
	name string
}

// entry is what a slot was set to, and by which naming. An earlier one that lands later does not undo it.
type entry struct {
	inode  *inode // nil if it was removed
	naming int
}

// naming is an operation on directories, which is durable whole or not at all.
type naming struct {
	number int
	// to is set to the inode, which is nil in a removal. from is emptied, in a rename.
	to, from slot
	inode    *inode
}

// tree is a disk's directories, and what is durable of them.
type tree struct {
	root     *inode
	inodes   uint64
	namings  int
	unsynced []naming
}

func newTree() *tree {
	t := &tree{}
	t.root = t.newInode(syscall.S_IFDIR | 0o700)
	t.root.links = 1
	return t
}

func (t *tree) newInode(mode uint32) *inode {
	t.inodes++
	n := &inode{id: t.inodes, mode: mode, modified: time.Now()}
	if n.isDir() {
		n.entries, n.durableEntries = map[string]*inode{}, map[string]entry{}
	}
	return n
}

func (n *inode) isDir() bool { return n.mode&syscall.S_IFMT == syscall.S_IFDIR }

func (s slot) path() string {
	if s.dir == nil {
		return "."
	}
	return path.Join(s.dir.home.path(), s.name)
}

func (s slot) get() *inode { return s.dir.entries[s.name] }

func (s slot) set(n *inode) {
	if old := s.get(); old != nil {
		old.links--
	}
	if delete(s.dir.entries, s.name); n != nil {
		s.dir.entries[s.name], n.home = n, s
		n.links++
	}
	s.dir.modified = time.Now()
}

// name sets a slot, and empties another unless that is zero.
func (t *tree) name(to slot, n *inode, from slot) {
	if to.set(n); from.dir != nil {
		from.set(nil)
	}
	t.namings++
	t.unsynced = append(t.unsynced, naming{t.namings, to, from, n})
}

func (t *tree) syncDir(dir *inode) {
	t.persist(func(n naming) bool { return n.to.dir == dir || n.from.dir == dir })
	// Nobody will sync a directory that is gone, and what was done in it no longer matters.
	t.unsynced = slices.DeleteFunc(t.unsynced, func(n naming) bool { return n.from.dir == nil && t.gone(n.to.dir) })
}

// gone reports whether a directory has been removed, and no loss can bring it back.
func (t *tree) gone(dir *inode) bool {
	if dir.links > 0 {
		return false
	}
	return dir.home.dir.durableEntries[dir.home.name].inode != dir &&
		!slices.ContainsFunc(t.unsynced, func(n naming) bool { return n.inode == dir }) || t.gone(dir.home.dir)
}

// persist makes the chosen namings durable. Each brings along the renames of its names that came
// before it. Otherwise a renamed file could end up with both of its names, or with neither.
func (t *tree) persist(chosen func(naming) bool) {
	var rest []naming
	touched := map[slot]bool{}
	for _, n := range slices.Backward(t.unsynced) {
		rename := n.from.dir != nil
		if !chosen(n) && (!rename || !touched[n.from] && !touched[n.to]) {
			rest = append(rest, n)
			continue
		}
		touched[n.to] = true
		if n.to.persist(entry{n.inode, n.number}); rename {
			touched[n.from] = true
			n.from.persist(entry{nil, n.number})
		}
	}
	slices.Reverse(rest)
	t.unsynced = rest
}

func (s slot) persist(e entry) {
	if e.naming > s.dir.durableEntries[s.name].naming {
		s.dir.durableEntries[s.name] = e
	}
}

// survivor is the tree after a loss of power. It uses this one up.
func (t *tree) survivor(loss Loss) (_ *tree, lost int) {
	random := rand.New(rand.NewPCG(loss.Seed, 0))
	t.persist(func(naming) bool { return random.Float64() < loss.Keep })
	lost = len(t.unsynced)
	next, copies := newTree(), map[*inode]*inode{}
	var copyDir func(from, to *inode)
	copyDir = func(from, to *inode) {
		for _, name := range slices.Sorted(maps.Keys(from.durableEntries)) {
			old := from.durableEntries[name].inode
			if old == nil || old.isDir() && copies[old] != nil {
				continue
			}
			if copies[old] == nil {
				var torn int
				n := next.newInode(old.mode)
				n.file, torn = old.survivor(loss.Keep, random)
				copies[old], lost = n, lost+torn
				copyDir(old, n)
			}
			slot{to, name}.set(copies[old])
			to.durableEntries[name] = entry{inode: copies[old]}
		}
	}
	copyDir(t.root, next.root)
	return next, lost
}

// export copies what an inode holds now to a path on a real disk.
func (n *inode) export(to string) error {
	if n.isDir() {
		err := os.MkdirAll(to, 0o700)
		for name, child := range n.entries {
			err = errors.Join(err, child.export(filepath.Join(to, name)))
		}
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for start, page := range n.now.pages {
		if err == nil {
			_, err = out.WriteAt(page, start)
		}
	}
	return errors.Join(err, out.Truncate(n.now.size), out.Close())
}
