// Package dispatch gets the calls that are due in the coordinator's state made, on its leader.
package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/decree/decree/internal/wire"
)

// linger keeps a worker, whose stack has grown, for the next try in its lane.
const linger = time.Second

// Lanes makes tries with a bounded number of workers for each key, so that a slow
// service delays no other, and a try that waits takes no goroutine.
type Lanes struct {
	ctx     context.Context
	width   int
	try     func(*wire.Saga)
	workers sync.WaitGroup

	mu    sync.Mutex
	lanes map[string]*lane
}

type lane struct {
	queue   []*wire.Saga
	workers int
	// Each worker that rests is counted here, or has a token in wake.
	resting int
	wake    chan struct{}
}

// NewLanes returns lanes that drop their queues when the context ends.
func NewLanes(ctx context.Context, width int, try func(*wire.Saga)) *Lanes {
	return &Lanes{ctx: ctx, width: width, try: try, lanes: map[string]*lane{}}
}

// Wait returns when every worker has ended.
func (ls *Lanes) Wait() { ls.workers.Wait() }

// Add queues a try.
func (ls *Lanes) Add(key string, due *wire.Saga) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.lanes[key]
	if l == nil {
		l = &lane{wake: make(chan struct{}, ls.width)}
		ls.lanes[key] = l
	}
	switch l.queue = append(l.queue, due); {
	case l.resting > 0:
		l.resting--
		l.wake <- struct{}{}
	case l.workers < ls.width:
		l.workers++
		ls.workers.Go(func() {
			idle := time.NewTimer(linger)
			for due := ls.next(key, l, idle); due != nil; due = ls.next(key, l, idle) {
				ls.try(due)
			}
		})
	}
}

// next gives a worker its next try, or nil if it is to end.
func (ls *Lanes) next(key string, l *lane, idle *time.Timer) *wire.Saga {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for woken := true; woken && len(l.queue) == 0; {
		woken = ls.rest(l, idle)
	}
	if len(l.queue) == 0 || ls.ctx.Err() != nil {
		if l.workers--; l.workers == 0 {
			delete(ls.lanes, key)
		}
		return nil
	}
	due := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return due
}

// rest gives up ls.mu until a try is queued, and reports false if none is for a while.
func (ls *Lanes) rest(l *lane, idle *time.Timer) bool {
	l.resting++
	ls.mu.Unlock()
	idle.Reset(linger)
	select {
	case <-l.wake:
		ls.mu.Lock()
		return true
	case <-idle.C:
	case <-ls.ctx.Done():
	}
	ls.mu.Lock()
	select {
	case <-l.wake:
	default:
		l.resting--
	}
	return false
}
