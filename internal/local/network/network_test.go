package network

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns the two ends of a connection from a to b that has carried a byte.
func connect(t *testing.T) (n *Network, a, b net.Conn) {
	t.Helper()
	n = New()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	a = must(net.Dial("tcp", must(n.Proxy(Path{"a", "b"}, "127.0.0.1:0", listener.Addr().String())).String()))
	b = must(listener.Accept())
	t.Cleanup(func() {
		if err := errors.Join(n.Close(), a.Close(), b.Close()); err != nil {
			t.Error(err)
		}
	})
	return n, a, b
}

func receive(conn net.Conn, within time.Duration) error {
	return errors.Join(conn.SetReadDeadline(time.Now().Add(within)), func() error { _, err := conn.Read(make([]byte, 1)); return err }())
}

func TestCutHoldsOneDirectionUntilHealed(t *testing.T) {
	for lose, want := range map[bool]error{false: nil, true: io.EOF} {
		n, a, b := connect(t)
		cut := n.Cut([]Path{{"b", "a"}})
		must(b.Write([]byte("x")))
		must(a.Write([]byte("y")))
		if err := receive(b, time.Minute); err != nil {
			t.Fatal("the open direction:", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err := localcluster.Until(ctx, func() error {
			if cut.caught.Load() == 0 {
				return errors.New("the cut caught nothing")
			}
			return nil
		})
		if cancel(); err != nil {
			t.Fatal(err)
		}
		if err := receive(a, 20*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the cut direction:", err)
		}
		cut.Heal(lose)
		if err := receive(a, time.Minute); !errors.Is(err, want) {
			t.Errorf("after Heal(%v): got %v, want %v", lose, err, want)
		}
	}
}

func TestDelayDeliversLate(t *testing.T) {
	const delay = 50 * time.Millisecond
	n, a, b := connect(t)
	n.Delay([]Path{{"a", "b"}}, delay)
	start := time.Now()
	must(a.Write([]byte("x")))
	if err := receive(b, time.Minute); err != nil || time.Since(start) < delay {
		t.Fatalf("got %v after %v", err, time.Since(start))
	}
}
