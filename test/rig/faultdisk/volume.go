package faultdisk

import (
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// cacheTime can be long, since every change passes through the kernel.
	cacheTime = time.Hour
	// shownBlocks is the size that statfs reports, all of it free.
	shownBlocks = 1 << 24
)

// volume answers the kernel, for one mount. Locks are left to the kernel.
// The methods that change names are in names.go.
type volume struct {
	fuse.RawFileSystem
	*power
	tree     *tree
	known    map[uint64]*reference // the inodes that the kernel may ask about
	listings map[uint64][]fuse.DirEntry
	handles  uint64
}

type reference struct {
	*inode
	lookups uint64
}

func newVolume(t *tree) *volume {
	return &volume{RawFileSystem: fuse.NewDefaultRawFileSystem(), power: &power{cut: make(chan struct{})}, tree: t,
		known: map[uint64]*reference{fuse.FUSE_ROOT_ID: {t.root, 1}}, listings: map[uint64][]fuse.DirEntry{}}
}

// inode is for callers that do not hold the lock.
func (v *volume) inode(id uint64) *inode {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.known[id].inode
}

var owner = fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}

func (n *inode) attributes() fuse.Attr {
	attr := fuse.Attr{Ino: n.id, Size: uint64(n.now.size), Blocks: uint64(len(n.now.pages)) * pageBytes / sectorBytes,
		Blksize: pageBytes, Mode: n.mode, Nlink: n.links, Owner: owner}
	attr.SetTimes(&n.modified, &n.modified, &n.modified)
	return attr
}

// introduce tells the kernel of an inode.
func (v *volume) introduce(n *inode, out *fuse.EntryOut) {
	if v.known[n.id] == nil {
		v.known[n.id] = &reference{inode: n}
	}
	v.known[n.id].lookups++
	out.NodeId, out.Attr = n.id, n.attributes()
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
}

func (v *volume) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	v.mu.Lock()
	defer v.mu.Unlock()
	n := v.known[in.NodeId].entries[name]
	if n == nil {
		return fuse.ENOENT
	}
	v.introduce(n, out)
	return fuse.OK
}

func (v *volume) Forget(id, lookups uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// After a forced unmount, a request can still be on its way to an inode that the kernel has dropped.
	if r := v.known[id]; r != nil && !v.ended {
		if r.lookups -= lookups; r.lookups == 0 {
			delete(v.known, id)
		}
	}
}

func (v *volume) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	v.mu.Lock()
	defer v.mu.Unlock()
	out.Attr = v.known[in.NodeId].attributes()
	out.SetTimeout(cacheTime)
	return fuse.OK
}

// changeInode is change, for what a request is about.
func (v *volume) changeInode(in *fuse.InHeader, verb string, do func(*inode)) fuse.Status {
	n := v.inode(in.NodeId)
	return v.change(in, verb, func() string { return n.home.path() }, func() fuse.Status {
		if do(n); verb != "sync" {
			n.modified = time.Now()
		}
		return fuse.OK
	})
}

// SetAttr heeds only the size.
func (v *volume) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if size, ok := in.GetSize(); ok {
		if status := v.changeInode(&in.InHeader, "resize", func(n *inode) { n.resize(int64(size)) }); !status.Ok() {
			return status
		}
	}
	return v.GetAttr(cancel, &fuse.GetAttrIn{InHeader: in.InHeader}, out)
}

func (v *volume) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	const keepSize = 1
	switch in.Mode {
	case keepSize:
		return fuse.OK
	case 0:
		return v.changeInode(&in.InHeader, "resize", func(n *inode) { n.resize(max(n.now.size, int64(in.Offset+in.Length))) })
	default:
		return fuse.Status(syscall.EOPNOTSUPP)
	}
}

func (*volume) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	return fuse.OK
}

// Flush has the kernel stop sending it, so that closing a file never waits for this process.
func (*volume) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (v *volume) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	v.mu.Lock()
	defer v.mu.Unlock()
	c, offset := &v.known[in.NodeId].now, int64(in.Offset)
	buffer = buffer[:max(0, min(int64(in.Size), c.size-offset))]
	c.get(buffer, offset)
	return fuse.ReadResultData(buffer), fuse.OK
}

func (v *volume) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), v.changeInode(&in.InHeader, "write", func(n *inode) { n.write(data, int64(in.Offset)) })
}

func (v *volume) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return v.changeInode(&in.InHeader, "sync", (*inode).sync)
}

func (v *volume) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return v.changeInode(&in.InHeader, "sync", v.tree.syncDir)
}

func (v *volume) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.handles++
	out.Fh = v.handles
	return fuse.OK
}

// ReadDir keeps a listing for each handle, so that removing entries meanwhile skips none.
func (v *volume) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	v.mu.Lock()
	defer v.mu.Unlock()
	if in.Offset == 0 {
		entries := v.known[in.NodeId].entries
		v.listings[in.Fh] = nil
		for i, name := range slices.Sorted(maps.Keys(entries)) {
			v.listings[in.Fh] = append(v.listings[in.Fh], fuse.DirEntry{Name: name, Mode: entries[name].mode, Ino: entries[name].id, Off: uint64(i + 1)})
		}
	}
	listing := v.listings[in.Fh]
	for _, each := range listing[min(in.Offset, uint64(len(listing))):] {
		if !out.AddDirEntry(each) {
			break
		}
	}
	return fuse.OK
}

func (v *volume) ReleaseDir(in *fuse.ReleaseIn) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.listings, in.Fh)
}

func (*volume) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Blocks: shownBlocks, Bfree: shownBlocks, Bavail: shownBlocks, Bsize: pageBytes, Frsize: pageBytes, NameLen: 255}
	return fuse.OK
}
