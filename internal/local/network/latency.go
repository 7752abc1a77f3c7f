package network

import (
	"bytes"
	"context"
	"net"
	"time"
)

// piecesUnderWay bounds what a connection holds, as TCP's window does.
const piecesUnderWay = 256

// distant is a connection whose data, and its end, can be read only a latency after they arrive.
// Unlike with Delay, one piece does not hold the next up.
type distant struct {
	net.Conn
	pieces chan piece
	next   piece
	end    context.CancelFunc
}

type piece struct {
	data []byte
	err  error
	due  time.Time
}

func (n *Network) distant(conn net.Conn) net.Conn {
	ctx, end := context.WithCancel(context.Background())
	d := &distant{Conn: conn, pieces: make(chan piece, piecesUnderWay), end: end}
	n.running.Go(func() {
		defer close(d.pieces)
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var size int
			size, err = conn.Read(buffer)
			select {
			case d.pieces <- piece{bytes.Clone(buffer[:size]), err, time.Now().Add(n.Latency)}:
			case <-ctx.Done():
				return
			}
		}
	})
	return d
}

// Read implements net.Conn.
func (d *distant) Read(p []byte) (int, error) {
	if len(d.next.data) == 0 && d.next.err == nil {
		var open bool
		if d.next, open = <-d.pieces; !open {
			return 0, net.ErrClosed
		}
		time.Sleep(time.Until(d.next.due))
	}
	if len(d.next.data) == 0 {
		return 0, d.next.err
	}
	size := copy(p, d.next.data)
	d.next.data = d.next.data[size:]
	return size, nil
}

// Close implements net.Conn.
func (d *distant) Close() error {
	d.end()
	return d.Conn.Close()
}
