package service

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// fakeServices answers HTTP calls on pipes. No socket is opened.
type fakeServices struct {
	mu    sync.Mutex
	calls []string // each as its path, its op and its body
	// statuses are for the next calls, and 200 for the rest. A status of 0 never comes.
	statuses []int
	result   string
}

type pipe struct{ net.Conn }

// SyscallConn implements syscall.Conn. Only a connection that is used again would need its result.
func (pipe) SyscallConn() (syscall.RawConn, error) { return nil, nil }

func (s *fakeServices) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		request, err := http.ReadRequest(bufio.NewReader(far))
		if err != nil {
			return
		}
		body, _ := io.ReadAll(request.Body)
		if status := s.take(fmt.Sprintf("%s %s %s", request.URL.Path, request.URL.Query().Get("op"), body)); status != 0 {
			fmt.Fprintf(far, "HTTP/1.1 %d \r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", status, len(s.result), s.result)
		}
		_, _ = io.Copy(io.Discard, far)
	}()
	return pipe{near}, nil
}

func (s *fakeServices) take(call string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls = append(s.calls, call); len(s.calls) <= len(s.statuses) {
		return s.statuses[len(s.calls)-1]
	}
	return http.StatusOK
}

func (s *fakeServices) heard() string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.calls, ", ")
}

// runChores starts the saga runner and the delivery of verdicts.
func (c *cluster) runChores() {
	lanes := dispatch.NewLanes(1)
	go c.deliverer.Run(c.t.Context(), lanes)
	for _, work := range c.workers {
		go work(c.t.Context())
	}
	synctest.Wait()
}

func (c *cluster) try(id, payload string) (receipt, answer string) {
	response, err := c.node.Try(c.t.Context(), &api.TryRequest{Transaction: id, Payload: payload, Nonce: "n", TimeoutMs: 1000,
		Try: "http://shop.test/t", Confirm: "http://shop.test/c", Cancel: "http://shop.test/x"})
	return response.GetReceipt(), told(response.GetEnded(), err)
}

// drain gives the reservations time to get their verdicts to the service.
func (c *cluster) drain() {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	recovery := tcc.ForRecovery(c.other.Router)
	c.leader.Run(ctx, txnmgr.Recovery{Router: c.other.Router, Shards: c.other.Store, Services: []rm.Participant{recovery}, Resources: c.other.Catalog, Window: time.Minute})
	if left, err := recovery.Prepared(c.t.Context()); err != nil || len(left) > 0 {
		c.t.Errorf("the reservations %v are left: %v", left, err)
	}
}

func TestAReservationGetsItsVerdictWhateverItsServiceAnswers(t *testing.T) {
	const try, confirm, cancel = "/t try 1", "/c confirm 1", "/x cancel 1"
	for _, each := range []struct {
		statuses []int
		result   string
		want     string
		calls    []string
	}{
		{nil, "", "committed", []string{try, confirm}},
		{[]int{500, 425}, "", "committed", []string{try, try, try, confirm}},
		{[]int{200, 500, 409, 425, 0}, "", "committed", []string{try, confirm, confirm, confirm, confirm, confirm}},
		{[]int{409, 409, 0}, "", "aborted refused", []string{try, cancel, cancel, cancel}},
		{[]int{0}, "", "aborted unavailable", []string{try, cancel}},
		{nil, strings.Repeat("1", api.MaxResultBytes+1), "aborted too_large", []string{try, cancel}},
	} {
		for _, level := range []uint32{fsm.Level1, fsm.Level2} {
			inCluster(t, fmt.Sprint(each.statuses, "/level ", level), level, func(c *cluster) {
				c.services.statuses, c.services.result = each.statuses, each.result
				c.runChores()
				id := c.begin("")
				receipt, answer := c.try(id, "1")
				if answer == "OK" {
					answer = c.commit(id, receipt)
				}
				c.expect(answer, each.want)
				c.drain()
				c.expect(c.services.heard(), strings.Join(each.calls, ", "))
			})
		}
	}
}

// Nobody would cancel it.
func TestNoTryIsMadeThatTheLogLacks(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		open, ended := c.begin(""), c.begin("")
		c.abort(ended)
		_, answer := c.try(ended, "1")
		c.expect(answer, "aborted cancelled")
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetSaga().GetCommand().GetStart() != nil {
				return nil, errCut
			}
			return serve()
		})
		_, answer = c.try(open, "1")
		c.expect(answer, "aborted unavailable")
		c.expect(c.services.heard(), "")
	})
}

func TestOneNonceDoesNotMakeOneReservationOfTwo(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		id, other := c.begin(""), c.begin("")
		listed, _ := c.try(id, "1")
		c.try(id, "1")
		c.try(id, "2")
		c.try(other, "1")
		c.expect(c.commit(id, listed), "committed")
		c.drain()
		calls := strings.Split(c.services.heard(), ", ")
		slices.Sort(calls)
		c.expect(strings.Join(slices.Compact(calls), ", "), "/c confirm 1, /t try 1, /t try 2, /x cancel 1, /x cancel 2")
	})
}

func TestAParticipantOutOfReachIsNeitherListedNorFinished(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.intercept(func(*wire.Call, delivery) (*wire.Result, error) { return nil, errCut })
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		for _, participant := range append(c.node.Store.Participants(), tcc.ForRecovery(c.node.Router)) {
			if _, err := participant.Prepared(ctx); err == nil || participant.Finish(ctx, fsm.BranchID{}, rm.Outcome{Commit: true}) == nil {
				c.t.Errorf("%s is out of reach, and yet is listed or finishes a branch", participant.Name())
			}
		}
	})
}

// An operator makes the Confirms by hand, and says so before the node's turn comes.
func TestAConfirmThatWasMadeByHandIsNotMadeAgain(t *testing.T) {
	for _, newLeader := range []bool{false, true} {
		inCluster(t, fmt.Sprint("a new leader: ", newLeader), fsm.Level2, func(c *cluster) {
			c.services.statuses = []int{200, 200, 0}
			c.runChores()
			id := c.begin("")
			first, _ := c.try(id, "1")
			second, _ := c.try(id, "2")
			c.expect(c.commit(id, first, second), "committed") // one Confirm hangs, and the other waits behind it
			before, log := c.services.heard(), c.logs[route.Coordinator]
			if newLeader {
				log.deposed.Store(true) // until it has applied what its predecessor logged
				log.leadership.Set(true)
				synctest.Wait()
			}
			for _, each := range replica.Local(c.state, func(m coordinator.Machine) (due []*wire.Saga) {
				for turn := range m.Reservations().TurnsAfter(0) {
					due = append(due, turn.Due)
				}
				return due
			}) {
				// Only a Confirm that has failed can be resolved.
				c.log(&wire.Command{Kind: &wire.Command_Saga{Saga: &wire.SagaCommand{Kind: &wire.SagaCommand_Report{
					Report: &wire.SagaReport{Turn: each.GetProgress().GetTurn(), Outcome: wire.SagaReport_FAILED}}}}})
				c.log(&wire.Command{Kind: &wire.Command_Saga{Saga: &wire.SagaCommand{Kind: &wire.SagaCommand_Steer{
					Steer: &api.SteerSagaRequest{Name: each.GetStart().GetName(), Action: api.SteerSagaRequest_resolve, Nonce: 1}}}}})
			}
			log.deposed.Store(false)
			c.drain()
			c.expect(c.services.heard(), before)
		})
	}
}
