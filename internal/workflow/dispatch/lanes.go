// Package dispatch gets the calls to services that are due in a group's state made, on its leader.
package dispatch

import (
	"sync"
	"time"
)

// linger keeps a worker, whose stack has grown, for the next try in its lane.
const linger = time.Second

// Lanes makes tries with a bounded number of workers for each key, so that a slow service
// delays no other, and a try that waits takes no goroutine. All who share a service's connections
// must share its lane, or a try would spend its time-out waiting for a connection.
type Lanes struct {
	width int

	mu    sync.Mutex
	lanes map[string]*lane
}

type lane struct {
	queue   []func()
	workers int
	// Each worker that rests is counted here, or has a token in wake.
	resting int
	wake    chan struct{}
}

// NewLanes returns lanes that each make so many tries at a time.
func NewLanes(width int) *Lanes { return &Lanes{width: width, lanes: map[string]*lane{}} }

func (ls *Lanes) add(key string, try func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.lanes[key]
	if l == nil {
		l = &lane{wake: make(chan struct{}, ls.width)}
		ls.lanes[key] = l
	}
	switch l.queue = append(l.queue, try); {
	case l.resting > 0:
		l.resting--
		l.wake <- struct{}{}
	case l.workers < ls.width:
		l.workers++
		go func() {
			idle := time.NewTimer(linger)
			for try := ls.next(key, l, idle); try != nil; try = ls.next(key, l, idle) {
				try()
			}
		}()
	}
}

// next gives a worker its next try, or nil if it is to end.
func (ls *Lanes) next(key string, l *lane, idle *time.Timer) func() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for woken := true; woken && len(l.queue) == 0; {
		woken = ls.rest(l, idle)
	}
	if len(l.queue) == 0 {
		if l.workers--; l.workers == 0 {
			delete(ls.lanes, key)
		}
		return nil
	}
	try := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return try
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
	}
	ls.mu.Lock()
	select {
	case <-l.wake:
	default:
		l.resting--
	}
	return false
}
