package sim

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/decree/decree/internal/pace"
)

// domain ends the names of the simulated services and sinks. No socket is ever opened.
const domain = ".test"

// host is what nodes call over HTTP. The cluster's mutex guards it.
type host interface {
	// sent notes that a request has left a node.
	sent(*process, *http.Request)
	// serve acts on a request that has arrived, perhaps late or once more.
	serve(*http.Request, luck) (status int)
	// acknowledged notes that a node has read a 2xx.
	acknowledged(*http.Request)
}

// dial implements callout.Config.Dial.
func (p *process) dial(ctx context.Context, _, address string) (net.Conn, error) {
	c := p.cluster
	c.locked(func() { c.choreOf(ctx) })
	// Those who dial together differ only in what they will send.
	if ctx.Err() != nil || !pace.Pause(ctx, fair.delay(c.dice.glance(p.node.name+address))) {
		return nil, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !p.alive() || c.now() < c.hostsBack {
		return nil, errRefused
	}
	k := &conn{from: p, to: c.services, closed: make(chan struct{})}
	if strings.HasPrefix(address, relayPrefix) {
		k.to = c.sink
	}
	k.close = sync.OnceFunc(func() { close(k.closed) })
	return k, nil
}

// conn carries one exchange. It has only the methods that package callout uses without TLS.
type conn struct {
	net.Conn
	from   *process
	to     host
	out    bytes.Buffer
	in     io.Reader
	close  func()
	closed chan struct{}
}

func (k *conn) Write(data []byte) (int, error) { return k.out.Write(data) }

func (k *conn) Close() error {
	k.close()
	return nil
}

// SyscallConn implements syscall.Conn. Only a connection that is used again would need its result.
func (*conn) SyscallConn() (syscall.RawConn, error) { return nil, nil }

func (k *conn) Read(into []byte) (int, error) {
	if k.in == nil {
		status, err := k.exchange()
		if err != nil {
			return 0, err
		}
		k.in = strings.NewReader(fmt.Sprintf("HTTP/1.1 %d \r\nConnection: close\r\nContent-Length: 0\r\n\r\n", status))
	}
	return k.in.Read(into)
}

func (k *conn) exchange() (status int, _ error) {
	c := k.from.cluster
	l := c.dice.roll(k.from.node.name, k.out.Bytes())
	request, err := http.ReadRequest(bufio.NewReaderSize(&k.out, k.out.Len()))
	if err != nil {
		return 0, err
	}
	var w weather
	c.locked(func() { w = c.weather; k.to.sent(k.from, request) })
	replies := make(chan int, 1)
	c.straggle(func() { replies <- k.carry(request, w, l) })
	select {
	case <-k.closed:
		c.locked(func() { c.counts[CancelledSend]++ })
		return 0, net.ErrClosed
	case status = <-replies:
	}
	if status == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	if status == http.StatusOK {
		c.locked(func() { k.to.acknowledged(request) })
	}
	return status, nil
}

// carry takes a request through its fate, whether or not its sender still waits. A status of 0 is a broken connection.
func (k *conn) carry(request *http.Request, w weather, l luck) (status int) {
	c := k.from.cluster
	serve := func() { c.locked(func() { status = k.to.serve(request, l) }) }
	hang := func() { time.Sleep(l.between(100*time.Millisecond, 1500*time.Millisecond)) }
	if time.Sleep(w.delay(l)); !l.oneIn(w.mishap) {
		serve()
		time.Sleep(w.delay(l))
		return status
	}
	switch l.IntN(9) {
	case 0:
		return pick(l, http.StatusServiceUnavailable, http.StatusTooEarly, http.StatusTooManyRequests)
	case 1:
		serve()
		return pick(l, 0, http.StatusBadGateway)
	case 2:
		hang()
		serve()
	case 3:
		serve()
		hang()
	case 4:
		hang()
		return 0
	case 5, 6:
		// Others find the host down while this one hangs.
		c.locked(func() { c.hostsBack = c.now() + l.between(1, time.Second) })
		hang()
		return 0
	default:
		// The next leader sends it again, while this one is told of its end a little later.
		if l.oneIn(2) {
			serve()
		}
		c.locked(func() { c.groups[0].depose(l) })
		hang()
	}
	return status
}
