package callout

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/decree/decree/api"
)

const (
	maxHeaderBytes = 64 << 10
	// maxFramedBytes is room for a result that comes a byte to a chunk.
	maxFramedBytes = 8 * api.MaxResultBytes
	// smallBytes of body fit the sockets' buffers, whether or not the service reads them.
	smallBytes = 16 << 10
)

// conn is an HTTP/1.1 connection, for one caller at a time.
type conn struct {
	tcp       net.Conn
	secure    bool
	socket    syscall.RawConn
	allowance io.LimitedReader
	in        *bufio.Reader
	out       *bufio.Writer
	idleSince time.Time
}

func (p *pool) dial(ctx context.Context, to origin) (*conn, error) {
	address, err := httpguts.PunycodeHostPort(to.String())
	if err != nil {
		return nil, err
	}
	stream, err := p.tcp(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &conn{tcp: stream, secure: to.secure}
	if c.socket, err = stream.(syscall.Conn).SyscallConn(); err != nil {
		c.close()
		return nil, err
	}
	if to.secure {
		name, _, _ := net.SplitHostPort(address) // it was dialled
		config := p.tls()
		config.ServerName = name
		secure := tls.Client(stream, config)
		// Now, so that a failure is known to have sent nothing.
		if err := secure.HandshakeContext(ctx); err != nil {
			c.close()
			return nil, err
		}
		stream = secure
	}
	c.allowance.R = stream
	c.in, c.out = bufio.NewReader(&c.allowance), bufio.NewWriter(stream)
	return c, nil
}

func (c *conn) close() { _ = c.tcp.Close() } // nothing is left to send

// quiet reports whether the service has neither hung up nor spoken since its last reply.
func (c *conn) quiet() (quiet bool) {
	err := c.socket.Control(func(fd uintptr) {
		_, err := syscall.Read(int(fd), make([]byte, 1))
		quiet = errors.Is(err, syscall.EAGAIN)
	})
	return quiet && err == nil && (!c.secure || c.drained())
}

// drained reports whether the TLS layer holds nothing. It reads ahead, and what it has is no longer in the socket.
func (c *conn) drained() bool {
	if c.allowance.N = 1; c.tcp.SetReadDeadline(time.Unix(1, 0)) != nil {
		return false
	}
	_, err := c.in.Peek(1)
	return errors.Is(err, os.ErrDeadlineExceeded) && c.tcp.SetReadDeadline(time.Time{}) == nil
}

// exchange also reports whether the connection can carry another. With an error, a status may still have come.
func (c *conn) exchange(ctx context.Context, request *http.Request) (_ reply, reusable bool, _ error) {
	stop := context.AfterFunc(ctx, c.close)
	talk := c.inTurn
	if request.ContentLength > smallBytes {
		talk = c.atOnce
	}
	answer, reusable, err := talk(request)
	if answer.sent = true; err != nil {
		err = cmp.Or(ctx.Err(), err)
	}
	return answer, stop() && reusable, err
}

func (c *conn) inTurn(request *http.Request) (_ reply, reusable bool, _ error) {
	// A service may answer and hang up before it has read everything.
	unsent := c.write(request)
	answer, whole, err := c.read(request)
	if err != nil {
		err = cmp.Or(unsent, err)
	}
	return answer, whole && unsent == nil, err
}

// atOnce reads while it writes, since a service may stop reading once it answers.
func (c *conn) atOnce(request *http.Request) (_ reply, reusable bool, _ error) {
	sent := make(chan error, 1)
	go func() { sent <- c.write(request) }()
	answer, whole, err := c.read(request)
	// One that has accepted the request gets the rest of it, unless it is waiting to write more.
	if err != nil || answer.status/100 != 2 || len(answer.body) > api.MaxResultBytes {
		c.close()
		whole = false
	}
	return answer, <-sent == nil && whole, err
}

func (c *conn) write(request *http.Request) error { return cmp.Or(request.Write(c.out), c.out.Flush()) }

func (c *conn) read(request *http.Request) (answer reply, whole bool, _ error) {
	c.allowance.N = maxHeaderBytes
	var response *http.Response
	var err error
	for interim := true; interim; {
		response, err = http.ReadResponse(c.in, request) //nolint:bodyclose // closing would read all that is left of the body
		interim = err == nil && response.StatusCode < http.StatusOK && response.StatusCode != http.StatusSwitchingProtocols
	}
	if err != nil {
		if c.allowance.N == 0 {
			err = fmt.Errorf("its headers passed the limit of %d KiB", maxHeaderBytes>>10)
		}
		return answer, false, err
	}
	answer.header = response.Header
	if c.allowance.N, answer.status = maxFramedBytes, response.StatusCode; response.Body != http.NoBody {
		answer.body, err = io.ReadAll(io.LimitReader(response.Body, api.MaxResultBytes+1))
	}
	return answer, err == nil && len(answer.body) <= api.MaxResultBytes && !response.Close && answer.status >= http.StatusOK && c.in.Buffered() == 0, err
}
