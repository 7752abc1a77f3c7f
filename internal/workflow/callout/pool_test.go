package callout_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/test/rig/clustertest"
)

func newCaller(t *testing.T, calls int) *callout.Caller {
	t.Helper()
	c, err := callout.New(callout.Config{Calls: calls}, true)
	clustertest.Must(t, err)
	return c
}

// counted is a service that counts its connections.
type counted struct {
	*httptest.Server
	opened, closed atomic.Int64
}

func serveCounted(t *testing.T, handle http.HandlerFunc) *counted {
	t.Helper()
	s := &counted{Server: httptest.NewUnstartedServer(handle)}
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.opened.Add(1)
		case http.StateClosed:
			s.closed.Add(1)
		default:
		}
	}
	s.Start()
	t.Cleanup(s.Close)
	return s
}

func TestConnectionsAreBoundedSharedAndClosedWhenIdle(t *testing.T) {
	const bound, calls = 3, 60
	var under atomic.Int64
	service := serveCounted(t, func(w http.ResponseWriter, r *http.Request) {
		if under.Add(1) > bound {
			t.Error("too many calls are under way")
		}
		runtime.Gosched()
		fmt.Fprintf(w, "%q", r.URL.Query().Get("gid"))
		under.Add(-1)
	})
	c := newCaller(t, bound)
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() {
			if report := c.Call(t.Context(), callout.Request{URL: service.URL, GID: fmt.Sprint(i)}); report.GetResult() != fmt.Sprintf(`"%d"`, i) {
				t.Errorf("call %d got %v", i, report)
			}
		})
	}
	all.Wait()
	clustertest.Eventually(t, func() error {
		if opened, closed := service.opened.Load(), service.closed.Load(); opened > calls/2 || closed != opened {
			return fmt.Errorf("%d connections were opened, and %d closed", opened, closed)
		}
		return nil
	})
}

func TestAServiceThatHungUpCostsNoTry(t *testing.T) {
	service, c := serveCounted(t, func(http.ResponseWriter, *http.Request) {}), newCaller(t, 1)
	for range 3 {
		if report := c.Call(t.Context(), callout.Request{URL: service.URL}); report.GetOutcome() != wire.SagaReport_DONE {
			t.Fatal(report)
		}
		service.CloseClientConnections()
	}
}

// Whatever one reply leaves behind must not be taken for the next.
func TestOddReplies(t *testing.T) {
	const refusal = "HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\n\r\n"
	for name, c := range map[string]struct{ reply, says string }{
		"an interim one first": {"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 409 Conflict\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "409"},
		"two at once":          {refusal + refusal, "409"},
		"another protocol":     {"HTTP/1.1 101 Switching Protocols\r\n\r\n", "101"},
		"endless headers":      {"HTTP/1.1 200 OK\r\n" + strings.Repeat("A: b\r\n", 1<<14), "limit of 64 KiB"},
		"endless interim ones": {strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 1<<12), "limit of 64 KiB"},
		"a long body":          {"HTTP/1.1 500 Oh\r\nContent-Length: 9000000\r\n\r\n" + strings.Repeat("x", 1<<17), "500"},
		"no HTTP":              {"220 mail\r\n", "malformed HTTP"},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			call, host := caller(t, callout.Config{}), serve(t, func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) > 1 {
					return
				}
				conn, _, err := http.NewResponseController(w).Hijack()
				if err != nil {
					t.Error(err)
					return
				}
				defer conn.Close()
				_, _ = conn.Write([]byte(c.reply)) // the caller may hang up first
				<-t.Context().Done()
			})
			if first, second := call(host), call(host); !strings.Contains(first.GetError(), c.says) || second.GetOutcome() != wire.SagaReport_DONE {
				t.Errorf("got %v, and then %v", first, second)
			}
		})
	}
}

func TestALateReplyIsNotTheNextCalls(t *testing.T) {
	late := make(chan struct{})
	service, c := serveCounted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-late
			w.WriteHeader(http.StatusConflict)
		}
	}), newCaller(t, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	first := c.Call(ctx, callout.Request{URL: service.URL + "/slow"})
	close(late)
	if second := c.Call(t.Context(), callout.Request{URL: service.URL}); !strings.Contains(first.GetError(), "did not answer in time") ||
		second.GetOutcome() != wire.SagaReport_DONE {
		t.Errorf("got %v, and then %v", first, second)
	}
}

// serveTrusted starts a service on https, and makes its certificate a root.
func serveTrusted(t *testing.T, handle http.HandlerFunc) *httptest.Server {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE is not read here")
	}
	service := httptest.NewUnstartedServer(handle)
	service.TLS = &tls.Config{DynamicRecordSizingDisabled: true}
	service.StartTLS()
	t.Cleanup(service.Close)
	roots := filepath.Join(t.TempDir(), "roots")
	clustertest.Must(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: service.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", roots)
	return service
}

func TestHTTPSChecksTheNameAndKeepsTheConnection(t *testing.T) {
	service, c := serveTrusted(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.RemoteAddr) }), newCaller(t, 1)
	first, second := c.Call(t.Context(), callout.Request{URL: service.URL}), c.Call(t.Context(), callout.Request{URL: service.URL})
	if first.GetResult() == "" || first.GetResult() != second.GetResult() {
		t.Errorf("got %v, and then %v", first, second)
	}
	if err := c.Post(t.Context(), strings.Replace(service.URL, "127.0.0.1", "localhost", 1), http.Header{}, ""); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("another name gave %v", err)
	}
}

// The first reply just fills the reader's buffer, so the second stays in the TLS layer.
func TestASpareReplyOverHTTPSIsNotTheNextCalls(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nContent-Length: %04d\r\n\r\n"
	length := 4096 - len(head)
	service, c := serveTrusted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/twice" {
			w.WriteHeader(http.StatusConflict)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprintf(conn, head+"%s"+head, length, strings.Repeat(" ", length), 0)
		<-t.Context().Done()
	}), newCaller(t, 1)
	first, second := c.Call(t.Context(), callout.Request{URL: service.URL + "/twice"}), c.Call(t.Context(), callout.Request{URL: service.URL})
	if first.GetOutcome() != wire.SagaReport_DONE || second.GetOutcome() != wire.SagaReport_REFUSED {
		t.Errorf("got %v, and then %v", first.GetOutcome(), second.GetOutcome())
	}
}

func TestAReplyBeforeALargeRequestIsRead(t *testing.T) {
	const size = 16 << 20 // more than the sockets' buffers hold
	read := make(chan int64, 1)
	for name, c := range map[string]struct {
		handle  func(http.ResponseWriter, *http.Request, *http.ResponseController)
		outcome wire.SagaReport_Outcome
	}{
		"a refusal, and no more": {func(w http.ResponseWriter, _ *http.Request, control *http.ResponseController) {
			w.Header().Set("Content-Length", "0")
			w.WriteHeader(http.StatusConflict)
			_ = control.Flush() // a failure shows in the outcome
			<-t.Context().Done()
		}, wire.SagaReport_REFUSED},
		"an echo": {func(w http.ResponseWriter, r *http.Request, _ *http.ResponseController) {
			_, _ = io.Copy(w, r.Body) // the caller hangs up
		}, wire.SagaReport_DONE},
		"success, and then it reads": {func(w http.ResponseWriter, r *http.Request, control *http.ResponseController) {
			w.Header().Set("Content-Length", "0")
			_ = control.Flush()
			<-time.After(200 * time.Millisecond) // it is slow to read
			n, _ := io.Copy(io.Discard, r.Body)  // a failure shows in the count
			read <- n
		}, wire.SagaReport_DONE},
	} {
		host := serve(t, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			if err := control.EnableFullDuplex(); err != nil {
				t.Error(err)
			}
			c.handle(w, r, control)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		report := newCaller(t, 1).Call(ctx, callout.Request{URL: "http://" + host, Body: strings.Repeat("x", size)})
		if report.GetOutcome() != c.outcome || ctx.Err() != nil {
			t.Errorf("%s: got %v", name, report)
		}
		cancel()
	}
	if n := <-read; n != size {
		t.Errorf("the service that accepted the request got %d of its %d bytes", n, size)
	}
}
