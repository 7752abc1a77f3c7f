package replica

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

const (
	// entryBytes ends an entry, which holds one command at least. An entry
	// costs its disk syncs however many commands share it.
	entryBytes = 256 << 10
	// maxQueuedBytes refuses work that the group could not log in time anyway.
	maxQueuedBytes = 64 << 20
	// laterDelay is a few commits long.
	laterDelay = 10 * time.Millisecond
)

type proposal struct {
	data     []byte
	commands int // 0 for a barrier
	done     chan outcome
}

type outcome struct {
	result *wire.Result
	err    error
}

// proposals is the queue of commands that wait for an entry.
type proposals struct {
	mu    sync.Mutex
	queue []proposal
	bytes int
	wake  chan struct{}
	alarm *time.Timer // set while all in the queue can wait
}

func (q *proposals) push(p proposal, delay time.Duration) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes > maxQueuedBytes {
		return ErrBusy
	}
	q.queue = append(q.queue, p)
	q.bytes += len(p.data)
	if delay == 0 {
		signal(q.wake)
	} else if len(q.queue) == 1 {
		q.alarm = time.AfterFunc(delay, func() { signal(q.wake) })
	}
	return nil
}

// take removes one entry's worth.
func (q *proposals) take() (batch []proposal, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.alarm != nil {
		q.alarm.Stop()
		q.alarm = nil
	}
	select {
	case <-q.wake: // it was for what is taken now
	default:
	}
	count := 0
	for ; count < len(q.queue) && size < entryBytes; count++ {
		size += len(q.queue[count].data)
	}
	batch, q.queue = q.queue[:count], q.queue[count:]
	q.bytes -= size
	if len(q.queue) > 0 {
		signal(q.wake)
	} else {
		q.queue = nil
	}
	return batch, size
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Propose implements Log.
func (g *Group) Propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	return g.submit(ctx, 0, command)
}

// Record implements Log.
func (g *Group) Record(ctx context.Context, commands []*wire.Command, urgent bool) error {
	delay := laterDelay
	if urgent {
		delay = 0
	}
	_, err := g.submit(ctx, delay, commands...)
	return err
}

// Hurry implements Log.
func (g *Group) Hurry() { signal(g.proposals.wake) }

// submit returns the first command's result. With no command it is a barrier.
func (g *Group) submit(ctx context.Context, delay time.Duration, commands ...*wire.Command) (*wire.Result, error) {
	if !g.Leading() {
		return nil, ErrNotLeader
	}
	// The followers would apply what was concluded from a broken state, such as that no commit is unfinished.
	if err := g.Err(); err != nil {
		return nil, err
	}
	data, err := EncodeCommand(commands...)
	if err != nil {
		return nil, err
	}
	p := proposal{data, len(commands), make(chan outcome, 1)}
	if err := g.proposals.push(p, delay); err != nil {
		return nil, err
	}
	select {
	case o := <-p.done:
		return o.result, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-g.life.Done():
		return nil, ErrClosed
	}
}

// dispatch turns the queue into entries.
func (g *Group) dispatch() {
	for {
		select {
		case <-g.proposals.wake:
		case <-g.life.Done():
			return
		}
		if g.flight.takeTurn(g.life) != nil {
			return
		}
		// Those who are about to propose get to share this entry.
		runtime.Gosched()
		batch, size := g.proposals.take()
		if len(batch) == 0 {
			g.flight.endTurn()
			continue
		}
		entry := make([]byte, 0, size+8)
		for _, p := range batch {
			entry = append(entry, p.data...)
		}
		future := g.raft.Apply(SealEntry(entry), 0)
		g.flight.launch(g.distanceToMajority(), func() { g.deliver(batch, future) })
	}
}

func (g *Group) deliver(batch []proposal, future raft.ApplyFuture) {
	var entry applied
	if err := future.Error(); err != nil {
		// The library's errors stay inside: none of them tells a caller more.
		entry.err = fmt.Errorf("%w: %s", ErrNotLeader, err.Error())
	} else if entry, _ = future.Response().(applied); entry.err == nil {
		g.ledTerm.Store(entry.term)
	}
	for _, p := range batch {
		o := outcome{err: entry.err}
		if entry.err == nil && p.commands > 0 {
			o.result, entry.results = entry.results[0], entry.results[p.commands:]
		}
		p.done <- o
	}
}

// barrier has an entry of this node's own applied, and reports whether that worked.
func (g *Group) barrier() bool {
	ctx, cancel := context.WithTimeout(context.Background(), g.config.ElectionTimeout)
	defer cancel()
	_, err := g.submit(ctx, 0)
	return err == nil
}
