// Package faultdisk is a disk that can lose power and stall: a FUSE file system
// that knows which of its contents have been synced.
//
// It promises no more than POSIX does:
//   - A file's data and size are durable once the file is synced.
//   - A create, mkdir, link, rename or removal is durable once its directory is synced.
//   - Of the rest, a loss of power keeps any part. Writes tear at sectors, and a rename does not tear.
//
// Each disk is held in memory by a process of its own. A process that uses a mount which it
// also serves can hang beyond the reach of SIGKILL, and cannot unmount once it has crashed.
package faultdisk

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

// Disk is a mounted file system. It is safe for concurrent use.
type Disk struct {
	dir     string
	process *exec.Cmd
	server  *rpc.Client
}

// Mount covers a folder, which it creates, with an empty disk. The disk is
// unmounted by Close, or when this process ends in any way.
func Mount(dir string) (_ *Disk, err error) {
	if !canServe {
		return nil, errors.New("main or TestMain has to call faultdisk.ServeIfAsked")
	}
	if err := supported(); err != nil {
		return nil, err
	}
	d := &Disk{}
	if d.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err := errors.Join(err, os.MkdirAll(d.dir, 0o700)); err != nil {
		return nil, err
	}
	d.process = exec.Command(self)
	d.process.Env = append(os.Environ(), dirVariable+"="+d.dir, "GORACE=atexit_sleep_ms=0")
	// In a group of its own, it outlives a signal to ours for long enough to unmount.
	d.process.Dir, d.process.Stderr, d.process.SysProcAttr = "/", os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	in, inErr := d.process.StdinPipe()
	out, outErr := d.process.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := d.process.Start(); err != nil {
		return nil, err
	}
	d.server = rpc.NewClient(pipes{out, in})
	if err := d.call("Mount", none{}, nil); err != nil {
		return nil, errors.Join(err, d.server.Close(), d.process.Wait())
	}
	return d, nil
}

// Available returns nil if this process can mount a disk, or else the reason.
func Available() error { return available() }

var available = sync.OnceValue(func() error {
	dir, err := os.MkdirTemp("", "decree-disk-")
	if err != nil {
		return err
	}
	d, err := Mount(dir)
	if err != nil {
		return errors.Join(fmt.Errorf("FUSE cannot be mounted here; it takes Linux, /dev/fuse, and root or fusermount3: %w", err), os.Remove(dir))
	}
	return errors.Join(d.Close(), os.Remove(dir))
})

func (d *Disk) call(method string, args, reply any) error {
	if err := d.server.Call(serviceName+"."+method, args, reply); err != nil {
		return fmt.Errorf("the disk at %s: %w", d.dir, err)
	}
	return nil
}

// Stall says which operations wait. A process that waits can still be killed.
type Stall int

// What can stall. Reads never do.
const (
	Nothing Stall = iota
	Syncs
	// Writes are all changes, and syncs too.
	Writes
)

// Stall replaces the present stall. Nothing releases what waits.
func (d *Disk) Stall(what Stall) error { return d.call("Stall", what, nil) }

// Cut cuts the power: from now on every change waits, and nothing becomes
// durable. The caller then kills the disk's users, and calls PowerOn.
func (d *Disk) Cut() error { return d.call("Cut", none{}, nil) }

// Moment is a point in a disk's work.
type Moment struct {
	// Match is a regular expression for operations, which read like "sync data/log.db". The verbs are
	// create, mkdir, link, rename, remove, write, resize and sync. A rename or link has its new path.
	Match string
	// From is one for the operation with which the matching begins. If it is empty, that is the next.
	From string
	// Skip is how many matches pass first.
	Skip int
	// After lets the operation take effect.
	After bool
}

// CutAt has the disk cut its own power at a moment, unless PowerOn or Resume comes first.
func (d *Disk) CutAt(moment Moment) error { return d.call("CutAt", moment, nil) }

// AwaitCut returns once the power is cut, with the operation at which CutAt did it.
func (d *Disk) AwaitCut(ctx context.Context) (operation string, _ error) {
	reply := new(string)
	select {
	case call := <-d.server.Go(serviceName+".AwaitCut", none{}, reply, nil).Done:
		return *reply, call.Error
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Resume takes a cut back, and loses nothing. If the disk's users were killed in between, they
// have crashed at that moment, and what they had not synced is there for a later loss to take.
func (d *Disk) Resume() error { return d.call("Resume", none{}, nil) }

// Loss decides what becomes of the work that was not synced. The zero value drops it all.
type Loss struct {
	// Keep is the chance, from 0 to 1, that a write or a change of a name survives.
	Keep float64
	Seed uint64
}

// PowerOn cuts the power if need be, and mounts what survives. That empties the kernel's caches too.
// It returns how many unsynced changes were lost or torn.
func (d *Disk) PowerOn(loss Loss) (lost int, err error) {
	err = d.call("PowerOn", loss, &lost)
	return lost, err
}

// Close unmounts the disk, and leaves its files, synced or not, in the folder that it covered.
func (d *Disk) Close() error {
	err := errors.Join(d.call("Unmount", none{}, nil), d.server.Close(), d.process.Wait())
	if err != nil {
		_ = detach(d.dir) // in case the server was killed; otherwise nothing is mounted
	}
	return err
}
