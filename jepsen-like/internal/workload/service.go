package workload

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/jepsen-like/internal/checker"
)

// lateness outlasts a saga's time-out for a call, so that a late action may follow its compensation.
const lateness = 900 * time.Millisecond

// job is the payload of a call to the service.
type job struct {
	// Ledger is where its effects are noted, and Effect what its action or try notes.
	Ledger string `json:"ledger"`
	Effect int64  `json:"effect"`
	Refuse bool   `json:"refuse"`
}

func (j job) payload() json.RawMessage {
	return fmt.Appendf(nil, `{"ledger": %q, "effect": %d, "refuse": %t}`, j.Ledger, j.Effect, j.Refuse)
}

// service fails, hangs, answers late and gets duplicates. It keeps the rules of
// a barrier and no others, so whatever else the cluster does shows in its ledgers.
type service struct {
	*httptest.Server
	underWay atomic.Int64

	mu       sync.Mutex
	branches map[[2]string]*branch
	ledgers  map[string][]int64
}

type branch struct{ opened, confirmed, undone bool }

func startService() *service {
	s := &service{branches: map[[2]string]*branch{}, ledgers: map[string][]int64{}}
	s.Server = httptest.NewServer(s)
	return s
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.underWay.Add(1)
	defer s.underWay.Add(-1)
	var j job
	call, err := barrier.CallOf(r)
	if err != nil || json.Unmarshal(call.Payload, &j) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	switch mishap := rand.IntN(100); mishap {
	case 0, 1:
		w.WriteHeader(http.StatusServiceUnavailable)
	case 2, 3:
		s.apply(call, j)
		panic(http.ErrAbortHandler)
	case 4:
		w.WriteHeader(http.StatusTooEarly)
	case 5:
		time.Sleep(lateness)
		w.WriteHeader(s.apply(call, j))
	case 6:
		w.WriteHeader(s.apply(call, j))
		time.Sleep(lateness)
	case 7, 8, 9:
		s.underWay.Add(1)
		time.AfterFunc(rand.N(lateness), func() { s.apply(call, j); s.underWay.Add(-1) })
		fallthrough
	default:
		w.WriteHeader(s.apply(call, j))
	}
}

func (s *service) apply(call barrier.Call, j job) (status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := [2]string{call.GID, call.Branch}
	if s.branches[key] == nil {
		s.branches[key] = &branch{}
	}
	b := s.branches[key]
	once := func(flag *bool, effect int64) {
		if !*flag {
			*flag, s.ledgers[j.Ledger] = true, append(s.ledgers[j.Ledger], effect)
		}
	}
	switch opens := call.Op == api.OpAction || call.Op == api.OpTry; {
	case opens && (j.Refuse || b.undone):
		return http.StatusConflict
	case opens:
		once(&b.opened, j.Effect)
	case call.Op == api.OpConfirm:
		once(&b.confirmed, checker.Confirmed)
	case b.opened:
		once(&b.undone, -j.Effect)
	default:
		b.undone = true
	}
	return http.StatusOK
}

func (s *service) ledger(name string) []int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ledgers[name])
}

func (s *service) settled() error {
	if calls := s.underWay.Load(); calls > 0 {
		return fmt.Errorf("the service is still at %d calls", calls)
	}
	return nil
}

func (s *service) stop() error {
	s.Close()
	return nil
}
