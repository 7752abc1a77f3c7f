// Package load drives a closed loop of clients and measures it, for "decree
// bench" and for the side-by-side benchmarks.
package load

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/pace"
)

// Step is one request of one client.
type Step func(context.Context, *rand.Rand) error

// Meter counts requests as they end. It is safe for concurrent use.
type Meter struct {
	start   time.Time
	buckets [bucketCount]atomic.Int64
	done    atomic.Int64
	failed  atomic.Int64
	failure atomic.Pointer[error] // the first

	mu          sync.Mutex
	last, pause time.Duration
}

// Latencies fall into buckets that are 1% wide, from a microsecond to several minutes.
const (
	bucketCount = 2000
	bucketWidth = 1.01
)

// Reading is what a meter has seen.
type Reading struct {
	Elapsed      time.Duration
	Done, Failed int64
	Failure      error
	P50, P99     time.Duration
	// Pause is the longest time in which no request succeeded.
	Pause time.Duration
}

// PerSecond is the rate of requests that succeeded.
func (r Reading) PerSecond() float64 { return float64(r.Done) / r.Elapsed.Seconds() }

// Note counts a request that has just ended.
func (m *Meter) Note(began time.Time, err error) {
	if err != nil {
		m.failed.Add(1)
		m.failure.CompareAndSwap(nil, &err)
		return
	}
	now := time.Now()
	bucket := int(math.Log(max(1, float64(now.Sub(began))/float64(time.Microsecond))) / math.Log(bucketWidth))
	m.buckets[min(bucket, bucketCount-1)].Add(1)
	m.done.Add(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	at := max(m.last, now.Sub(m.start))
	m.last, m.pause = at, max(m.pause, at-m.last)
}

// Read sums up.
func (m *Meter) Read() Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := Reading{Elapsed: time.Since(m.start), Done: m.done.Load(), Failed: m.failed.Load()}
	r.Pause, r.P50, r.P99 = max(m.pause, r.Elapsed-m.last), m.quantile(r.Done, 0.5), m.quantile(r.Done, 0.99)
	if failure := m.failure.Load(); failure != nil {
		r.Failure = *failure
	}
	return r
}

func (m *Meter) quantile(count int64, q float64) time.Duration {
	left := int64(math.Ceil(q * float64(count)))
	for i := 0; i < bucketCount && count > 0; i++ {
		if left -= m.buckets[i].Load(); left <= 0 {
			return time.Duration(math.Pow(bucketWidth, float64(i)+0.5) * float64(time.Microsecond))
		}
	}
	return 0
}

// Load is clients at work.
type Load struct {
	meter   atomic.Pointer[Meter]
	stopped atomic.Bool
	clients sync.WaitGroup
}

// failurePause keeps a client whose requests fail at once from taking a whole core.
const failurePause = 5 * time.Millisecond

// Start has each client repeat the step until Stop.
func Start(ctx context.Context, clients int, step Step) *Load {
	l := &Load{}
	l.Reset()
	for range clients {
		l.clients.Go(func() {
			random := rand.New(rand.NewPCG(rand.Uint64(), 0))
			for !l.stopped.Load() && ctx.Err() == nil {
				began := time.Now()
				err := step(ctx, random)
				if l.meter.Load().Note(began, err); err != nil {
					pace.Pause(ctx, failurePause)
				}
			}
		})
	}
	return l
}

// Reset starts measuring anew, and returns the new meter.
func (l *Load) Reset() *Meter {
	m := &Meter{start: time.Now()}
	l.meter.Store(m)
	return m
}

// Stop lets the requests under way end.
func (l *Load) Stop() {
	l.stopped.Store(true)
	l.clients.Wait()
}
