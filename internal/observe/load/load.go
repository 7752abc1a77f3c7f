// Package load drives a closed loop of clients and measures it, for "decree
// bench" and for the side-by-side benchmarks.
package load

import (
	"cmp"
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
	start time.Time

	mu      sync.Mutex
	seen    Reading // less what Read works out
	buckets [bucketCount]int64
	last    time.Duration // when the latest request succeeded
}

// NewMeter returns a meter whose time starts now.
func NewMeter() *Meter { return &Meter{start: time.Now()} }

// Latencies fall into buckets that are 1% wide, from a microsecond to several minutes.
const (
	bucketCount = 2000
	bucketWidth = 1.01
)

// Reading is what a meter has seen.
type Reading struct {
	Elapsed      time.Duration
	Done, Failed int64
	Failure      error // the first
	P50, P99     time.Duration
	// Pause is the longest time in which no request succeeded.
	Pause time.Duration
}

// PerSecond is the rate of requests that succeeded.
func (r Reading) PerSecond() float64 { return float64(r.Done) / r.Elapsed.Seconds() }

// Note counts a request that has just ended.
func (m *Meter) Note(began time.Time, err error) {
	now := time.Now()
	bucket := int(math.Log(max(1, float64(now.Sub(began))/float64(time.Microsecond))) / math.Log(bucketWidth))
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.seen.Failed++
		m.seen.Failure = cmp.Or(m.seen.Failure, err)
		return
	}
	m.buckets[min(bucket, bucketCount-1)]++
	m.seen.Done++
	at := max(m.last, now.Sub(m.start))
	m.last, m.seen.Pause = at, max(m.seen.Pause, at-m.last)
}

// Read sums up.
func (m *Meter) Read() Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.seen
	r.Elapsed = time.Since(m.start)
	r.Pause, r.P50, r.P99 = max(r.Pause, r.Elapsed-m.last), m.quantile(r.Done, 0.5), m.quantile(r.Done, 0.99)
	return r
}

func (m *Meter) quantile(count int64, q float64) time.Duration {
	left := int64(math.Ceil(q * float64(count)))
	for i := 0; i < bucketCount && count > 0; i++ {
		if left -= m.buckets[i]; left <= 0 {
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
	m := NewMeter()
	l.meter.Store(m)
	return m
}

// Stop lets the requests under way end.
func (l *Load) Stop() {
	l.stopped.Store(true)
	l.clients.Wait()
}
