package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

const (
	// lockBatch of the longest keys fit a request.
	lockBatch = 1024
	// unlockTimeout is spent past the caller's deadline, to spare others the wait for the lease.
	unlockTimeout = 250 * time.Millisecond
)

// footprint is the keys and prefixes that a run of a function depends on.
type footprint struct{ keys, prefixes []string }

// locks makes younger writers wait for a Transact, through all its further runs. Its commit
// validates all the same, so a lock that is refused or lost costs another run, and errors do not matter.
type locks struct {
	client *Client
	owner  uint64
	age    time.Duration
	stop   context.CancelFunc

	mu       sync.Mutex
	all      footprint
	keys     map[string]int // the last run that has taken each
	prefixes map[string]int
	run      int
}

func (c *Client) newLocks(ctx context.Context, age time.Duration) *locks {
	l := &locks{client: c, owner: rand.Uint64(), age: age, keys: map[string]int{}, prefixes: map[string]int{}}
	ctx, l.stop = context.WithCancel(untraced(ctx))
	go func() {
		for pace.Pause(ctx, renewInterval) {
			l.send(ctx, api.LockRequest_renew, l.taken())
		}
	}()
	return l
}

func (l *locks) taken() footprint {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all
}

// begin starts a run with what the last one needed. It takes that again, since a new leader has no locks.
func (l *locks) begin(ctx context.Context, last footprint) {
	l.run++
	l.take(ctx, last)
}

func (l *locks) take(ctx context.Context, wanted footprint) {
	missing := func(names []string, runs map[string]int, all *[]string) (fresh []string) {
		for _, name := range names {
			if runs[name] == 0 {
				*all = append(*all, name)
			}
			if runs[name] != l.run {
				runs[name], fresh = l.run, append(fresh, name)
			}
		}
		return fresh
	}
	l.mu.Lock()
	wanted = footprint{missing(wanted.keys, l.keys, &l.all.keys), missing(wanted.prefixes, l.prefixes, &l.all.prefixes)}
	l.mu.Unlock()
	l.send(ctx, api.LockRequest_take, wanted)
}

func (l *locks) release(ctx context.Context) {
	l.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockTimeout)
	defer cancel()
	l.send(ctx, api.LockRequest_release, l.taken())
}

func (l *locks) send(ctx context.Context, action api.LockRequest_Action, f footprint) {
	call := func(keys, prefixes []string) {
		request := &api.LockRequest{Action: action, Owner: l.owner, AgeNs: max(int64(l.age), 1), Keys: keys, Prefixes: prefixes}
		_, _ = send(ctx, l.client, false, api.DecreeClient.Lock, request, &request.TimeoutMs)
	}
	for keys := range slices.Chunk(f.keys, lockBatch) {
		call(keys, nil)
	}
	for prefixes := range slices.Chunk(f.prefixes, api.MaxScans) {
		call(nil, prefixes)
	}
}
