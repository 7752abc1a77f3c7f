package faultdisk

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Before it sends any of these, the kernel has locked the directories,
// and has checked that the names exist or not, and are of the right kind.

const notEmpty = fuse.Status(syscall.ENOTEMPTY)

func (v *volume) add(in *fuse.InHeader, verb, name string, n func() *inode, out *fuse.EntryOut) fuse.Status {
	to := slot{v.inode(in.NodeId), name}
	return v.change(in, verb, to.path, func() fuse.Status {
		v.tree.name(to, n(), slot{})
		v.introduce(to.get(), out)
		return fuse.OK
	})
}

func (v *volume) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	return v.add(&in.InHeader, "create", name, func() *inode { return v.tree.newInode(syscall.S_IFREG | in.Mode&0o777) }, &out.EntryOut)
}

func (v *volume) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return v.add(&in.InHeader, "mkdir", name, func() *inode { return v.tree.newInode(syscall.S_IFDIR | in.Mode&0o777) }, out)
}

func (v *volume) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	n := v.inode(in.Oldnodeid)
	return v.add(&in.InHeader, "link", name, func() *inode { return n }, out)
}

func (v *volume) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	at := slot{v.inode(in.NodeId), name}
	return v.change(in, "remove", at.path, func() fuse.Status {
		if len(at.get().entries) > 0 {
			return notEmpty
		}
		v.tree.name(at, nil, slot{})
		return fuse.OK
	})
}

func (v *volume) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return v.Unlink(cancel, in, name)
}

func (v *volume) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	if in.Flags != 0 {
		return fuse.EINVAL
	}
	from, to := slot{v.inode(in.NodeId), oldName}, slot{v.inode(in.Newdir), newName}
	return v.change(&in.InHeader, "rename", to.path, func() fuse.Status {
		if old := to.get(); old != nil && len(old.entries) > 0 {
			return notEmpty
		}
		v.tree.name(to, from.get(), from)
		return fuse.OK
	})
}
