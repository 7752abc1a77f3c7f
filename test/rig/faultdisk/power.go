package faultdisk

import (
	"math/rand/v2"
	"regexp"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// longestSync leaves a window in which a cut finds work unsynced.
	longestSync = time.Millisecond
	// waitPoll is how often an operation that waits looks at the disk, and at its caller.
	waitPoll = 5 * time.Millisecond
)

// power decides when a change may happen, from one mount to the next.
type power struct {
	mu     sync.Mutex // guards the volume and its tree too
	stall  Stall
	moment Moment
	match  *regexp.Regexp // nil unless a moment is awaited
	from   *regexp.Regexp // nil once it has matched
	cut    chan struct{}
	cutBy  string
	off    bool
	ended  bool
}

func (p *power) setStall(what Stall) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stall = what
}

func (p *power) cutAt(moment Moment) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moment = moment
	if p.from, err = regexp.Compile(moment.From); err != nil {
		return err
	}
	p.match, err = regexp.Compile(moment.Match)
	return err
}

func (p *power) cutNow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turnOff("")
}

func (p *power) turnOff(operation string) {
	if !p.off {
		p.off, p.cutBy = true, operation
		close(p.cut)
	}
}

func (p *power) awaitCut() string {
	p.mu.Lock()
	cut := p.cut
	p.mu.Unlock()
	<-cut
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cutBy
}

func (p *power) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turnOff("")
	p.off, p.match, p.cut = p.ended, nil, make(chan struct{})
}

// end fails all changes, those that wait too. After it, the tree stays as it is.
func (p *power) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turnOff("")
	p.ended = true
}

// change makes a change once the disk lets it. Both functions run under the lock.
func (p *power) change(caller *fuse.InHeader, verb string, path func() string, do func() fuse.Status) fuse.Status {
	if verb == "sync" {
		time.Sleep(rand.N(longestSync))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.wait(caller, verb) {
		return fuse.EIO
	}
	if p.match == nil {
		return do()
	}
	operation := verb + " " + path()
	if p.from != nil && p.from.MatchString(operation) {
		p.from = nil
	}
	if p.from != nil || !p.match.MatchString(operation) {
		return do()
	}
	if p.moment.Skip--; p.moment.Skip >= 0 {
		return do()
	}
	if p.turnOff(operation); p.moment.After {
		return do()
	}
	if !p.wait(caller, verb) {
		return fuse.EIO
	}
	return do()
}

// wait reports whether the change may go ahead. It ignores the kernel's interrupts, as a
// disk does: Go's runtime signals its own threads, and fdatasync would fail with EINTR.
func (p *power) wait(caller *fuse.InHeader, verb string) bool {
	for p.off || p.stall == Writes || p.stall == Syncs && verb == "sync" {
		// The kernel lets no process die while we owe it an answer.
		if p.ended || killed(caller.Pid) {
			return false
		}
		p.mu.Unlock()
		time.Sleep(waitPoll)
		p.mu.Lock()
	}
	return true
}
