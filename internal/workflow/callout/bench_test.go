package callout

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"
)

// BenchmarkPool is the case for pool: a saga makes a call for each step, so compare cpu-ns/op with what
// a whole saga takes. That includes the service's share, which is the same for both.
func BenchmarkPool(b *testing.B) {
	address := "http://" + serveCheaply(b)
	own := &pool{calls: DefaultCalls, tcp: new(net.Dialer).DialContext, lines: map[origin]*line{}}
	standard := &http.Transport{MaxConnsPerHost: DefaultCalls, MaxIdleConnsPerHost: DefaultCalls, IdleConnTimeout: idleTimeout, DisableCompression: true}
	defer standard.CloseIdleConnections()
	for name, send := range map[string]func(*http.Request) error{
		"pool": func(request *http.Request) error {
			_, err := own.send(request.Context(), request)
			return err
		},
		"http.Transport": func(request *http.Request) error {
			response, err := standard.RoundTrip(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			_, err = io.ReadAll(response.Body)
			return err
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(16)
			before := processorTime(b)
			b.RunParallel(func(calls *testing.PB) {
				for calls.Next() {
					ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
					request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(`{"n":1}`))
					if err == nil {
						err = send(request)
					}
					if cancel(); err != nil {
						b.Error(err)
					}
				}
			})
			b.ReportMetric(float64(processorTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

// serveCheaply answers each request whose body ends with a brace.
func serveCheaply(b *testing.B) (host string) {
	b.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = listener.Close() })
	reply := []byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				requests := bufio.NewReader(conn)
				for _, err := requests.ReadSlice('}'); err == nil; _, err = requests.ReadSlice('}') {
					_, _ = conn.Write(reply) // the next read fails too
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func processorTime(b *testing.B) time.Duration {
	b.Helper()
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
