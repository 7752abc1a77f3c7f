//go:build faults

package faults

import (
	"encoding/json"
	"net/http"
	_ "net/http/pprof" // for profiles of a node under the benchmarks
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	mu       sync.Mutex
	traps    = map[Step]*trap{}
	diskFull atomic.Bool
	jump     atomic.Int64
)

// trap catches whatever reaches a step, for as long as the request that set it lasts.
type trap struct {
	crash    bool
	reached  chan struct{}
	released <-chan struct{}
}

// At is where a test can hold or crash the node.
func At(step Step) {
	mu.Lock()
	t := traps[step]
	mu.Unlock()
	if t == nil {
		return
	}
	if t.crash {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // a process may always signal itself
		select {}
	}
	select {
	case t.reached <- struct{}{}:
	default:
	}
	<-t.released
}

// DiskError is the error with which a test fails writes to the log.
func DiskError() error {
	if diskFull.Load() {
		return syscall.ENOSPC
	}
	return nil
}

// Since is time.Since, with the jumps that a test has put on this node's clock.
// A jump shows in the next interval measured, as one of the monotonic clock would.
func Since(start time.Time) time.Duration {
	elapsed := time.Since(start)
	if at := jumpedAt.Load(); at != nil && at.After(start) {
		elapsed += time.Duration(jump.Load())
	}
	return elapsed
}

var jumpedAt atomic.Pointer[time.Time]

// Mount adds the routes by which tests inject faults. digests gives a hash of
// each local replica's state.
func Mount(mux *http.ServeMux, digests func() map[string]string) {
	mux.Handle("GET /debug/pprof/", http.DefaultServeMux)
	mux.HandleFunc("POST /faults/hold/{step}", func(w http.ResponseWriter, r *http.Request) { serveTrap(w, r, false) })
	mux.HandleFunc("POST /faults/crash/{step}", func(w http.ResponseWriter, r *http.Request) { serveTrap(w, r, true) })
	mux.HandleFunc("POST /faults/disk-full", func(http.ResponseWriter, *http.Request) { diskFull.Store(true) })
	mux.HandleFunc("POST /faults/jump/{by}", func(w http.ResponseWriter, r *http.Request) {
		by, err := time.ParseDuration(r.PathValue("by"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		jump.Store(int64(by))
		jumpedAt.Store(new(time.Now()))
	})
	mux.HandleFunc("POST /faults/digests", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(digests()) // the test sees a cut answer
	})
}

// serveTrap sends the header once the trap is set, and a line once it has caught something.
func serveTrap(w http.ResponseWriter, r *http.Request, crash bool) {
	step := Step(r.PathValue("step"))
	t := &trap{crash: crash, reached: make(chan struct{}, 1), released: r.Context().Done()}
	mu.Lock()
	traps[step] = t
	mu.Unlock()
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		if traps[step] == t {
			delete(traps, step)
		}
	}()
	flusher := http.NewResponseController(w)
	if flusher.Flush() != nil {
		return
	}
	select {
	case <-t.reached:
		if _, err := w.Write([]byte("reached\n")); err == nil && flusher.Flush() == nil {
			<-t.released
		}
	case <-t.released:
	}
}
