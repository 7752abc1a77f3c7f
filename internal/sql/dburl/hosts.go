package dburl

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// headStart is how long a host is tried alone before the next one is tried beside it. No try is
	// cut short, since a slow host may be the only one that works.
	headStart = 200 * time.Millisecond
	// lastResort is how long a host that NextHost passed over waits for the others. It answers and
	// takes writes, so after a mere headStart it would win against a slower primary every time.
	lastResort = time.Second
)

var errReadOnly = errors.New("the server is read-only")

// host is one entry of a URL's list. An empty password stands for the URL's.
type host struct {
	address string
	connect func(ctx context.Context, password string) (driver.Conn, error)
}

// hostList is a driver.Connector that connects to the first of its hosts to answer.
type hostList struct {
	hosts    []host
	driver   driver.Driver
	password *passwordFile
	// certificates is nil unless the URL is a logged one.
	certificates *certificates
	order        atomic.Pointer[order] // nil until a host has worked
}

// order says where to start. It is replaced whole, so that a connection that was begun before
// NextHost cannot undo that call.
type order struct {
	worked int  // the host that worked last
	wrong  bool // it is the wrong server, and goes last
	avoid  int  // the host that was last found wrong, or -1
}

func (l *hostList) Driver() driver.Driver { return l.driver }

func (l *hostList) next() {
	worked := l.order.Load().orFirst().worked
	l.order.Store(&order{worked: worked, wrong: true, avoid: worked})
}

func (o *order) orFirst() order {
	if o == nil {
		return order{avoid: -1}
	}
	return *o
}

// turns lists n hosts in the order of their tries, and says whether the last is a last resort.
func (o order) turns(n int) (turns []int, reluctant bool) {
	reluctant = o.avoid >= 0 && (o.wrong || o.avoid != o.worked)
	for i := range n {
		if at := (o.worked + i) % n; !reluctant || at != o.avoid {
			turns = append(turns, at)
		}
	}
	if reluctant {
		turns = append(turns, o.avoid)
	}
	return turns, reluctant
}

func (l *hostList) Connect(ctx context.Context) (conn driver.Conn, err error) {
	password, doubt := l.password.current()
	if password == "" && l.password.only {
		return nil, doubt
	}
	if len(l.hosts) == 1 {
		conn, err = l.hosts[0].connect(ctx, password)
	} else {
		conn, err = l.race(ctx, password)
	}
	if err != nil && doubt != nil {
		err = fmt.Errorf("%w; %w", err, doubt)
	}
	return conn, err
}

// try is how connecting to one host ended.
type try struct {
	host int
	conn driver.Conn
	err  error
}

// race overlaps its tries as RFC 8305 does: the next starts when one fails, or has had its head start.
func (l *hostList) race(ctx context.Context, password string) (driver.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	before := l.order.Load()
	turns, reluctant := before.orFirst().turns(len(l.hosts))
	ended, over := make(chan try), make(chan struct{})
	defer close(over)
	start := func(at int) {
		conn, err := l.hosts[at].connect(ctx, password)
		select {
		case ended <- try{at, conn, err}:
		case <-over:
			if err == nil {
				_ = conn.Close() // it was never used
			}
		}
	}

	var failures error
	due := time.NewTimer(0)
	defer due.Stop()
	for running := 0; running > 0 || len(turns) > 0; {
		select {
		case <-due.C:
			go start(turns[0])
			running, turns = running+1, turns[1:]
			if len(turns) == 1 && reluctant {
				due.Reset(lastResort)
			} else if len(turns) > 0 {
				due.Reset(headStart)
			}
		case t := <-ended:
			if t.err == nil {
				l.order.CompareAndSwap(before, &order{worked: t.host, avoid: before.orFirst().avoid})
				return t.conn, nil
			}
			failures = l.also(failures, t)
			if running--; len(turns) > 1 || len(turns) == 1 && (!reluctant || running == 0) {
				due.Reset(0)
			}
		}
	}
	return nil, failures
}

// also is errors.Join on one line, as logs and tables need it.
func (l *hostList) also(failures error, t try) error {
	if failures == nil {
		return fmt.Errorf("no host will do: %s: %w", l.hosts[t.host].address, t.err)
	}
	return fmt.Errorf("%w; %s: %w", failures, l.hosts[t.host].address, t.err)
}
