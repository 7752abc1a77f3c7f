package callout

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// idleTimeout is below that of common servers, so that few calls meet a closing connection.
const idleTimeout = 1500 * time.Millisecond

// origin is what a connection leads to.
type origin struct {
	service
	secure bool
}

// pool keeps connections between calls. It stands in for http.Transport, which:
//   - lends a connection again before it has looked for unread bytes, so that one call's
//     spare reply can pass for the next's (TestASpareReplyOverHTTPSIsNotTheNextCalls);
//   - finds out late that a service has hung up, and then either sends the request twice
//     or leaves the try in doubt (TestOneCallIsOneRequest, TestAServiceThatHungUpCostsNoTry);
//   - cuts a request off 50 ms after a 2xx (TestAReplyBeforeALargeRequestIsRead);
//   - passes each call through two more goroutines (BenchmarkPool).
type pool struct {
	calls  int // to one origin at a time
	permit func(service) error
	tls    func() *tls.Config
	tcp    func(ctx context.Context, network, address string) (net.Conn, error)

	mu    sync.Mutex
	lines map[origin]*line
}

// line is the connections to one origin. It lasts while it has any, or a caller.
type line struct {
	slots   *semaphore.Weighted
	callers int
	idle    []*conn // the oldest first
}

// send makes one request.
func (p *pool) send(ctx context.Context, request *http.Request) (reply, error) {
	to := origin{serviceOf(request.URL), request.URL.Scheme == "https"}
	l := p.enter(to)
	defer p.leave(l)
	if err := l.slots.Acquire(ctx, 1); err != nil {
		return reply{}, err
	}
	defer l.slots.Release(1)
	if err := p.permit(to.service); err != nil { // it may have been denied during the wait
		return reply{}, err
	}
	c, err := p.connect(ctx, l, to)
	if err != nil {
		return reply{}, err
	}
	answer, reusable, err := c.exchange(ctx, request)
	if !reusable {
		c.close()
		return answer, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c.idleSince, l.idle = time.Now(), append(l.idle, c)
	return answer, err
}

func (p *pool) enter(to origin) *line {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lines[to]
	if l == nil {
		l = &line{slots: semaphore.NewWeighted(int64(p.calls))}
		p.lines[to] = l
		go p.sweep(l, to)
	}
	l.callers++
	return l
}

func (p *pool) leave(l *line) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.callers--
}

// connect prefers the connection that was used last, so that spare ones run out their time.
func (p *pool) connect(ctx context.Context, l *line, to origin) (*conn, error) {
	for {
		p.mu.Lock()
		last := len(l.idle) - 1
		if last < 0 {
			p.mu.Unlock()
			return p.dial(ctx, to)
		}
		c := l.idle[last]
		l.idle[last], l.idle = nil, l.idle[:last]
		p.mu.Unlock()
		if c.quiet() {
			return c, nil
		}
		c.close()
	}
}

// sweep closes a line's idle connections in time, and ends with the line.
func (p *pool) sweep(l *line, to origin) {
	const interval = idleTimeout / 3
	for unused := false; !unused; {
		time.Sleep(interval)
		p.mu.Lock()
		for len(l.idle) > 0 && time.Since(l.idle[0].idleSince) > idleTimeout-interval {
			l.idle[0].close()
			l.idle[0], l.idle = nil, l.idle[1:]
		}
		if unused = l.callers == 0 && len(l.idle) == 0; unused {
			delete(p.lines, to)
		}
		p.mu.Unlock()
	}
}
