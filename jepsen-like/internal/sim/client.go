package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// maxSends is how often a client tries one call.
const maxSends = 3

// shortLife bounds the ids that expire while faults still strike.
const shortLife = 2 * time.Second

// client is one caller of the API. It reaches every node that is up, whatever
// the partitions, and picks one anew for each send.
type client struct {
	cluster *cluster
	luck
	record *recorder
	number int
	// calm means that no fault strikes, and so each call must get through.
	calm bool
	sent []sentRequest
}

type sentRequest struct {
	id      fsm.ID
	request *api.ExecuteRequest
	outcome api.Outcome
	moves   int // how many had ended when it was first sent
}

// recorder collects the history.
type recorder struct {
	mu  sync.Mutex
	ops []history.Op
}

func (c *client) work(ctx context.Context, w workload, thinking time.Duration) {
	for pace.Pause(ctx, c.between(1, thinking)) {
		if w.step(c); c.oneIn(8) {
			c.sendOldRequestAgain()
		}
	}
}

// do records an operation. run may add to its steps.
func (c *client) do(name string, run func(op *history.Op) *api.Answer) {
	op := history.Op{Process: c.number, Name: name, Invoked: c.cluster.now(), Final: c.calm}
	answer := run(&op)
	op.Completed, op.Replayed, op.Error = c.cluster.now(), answer.GetReplayed(), answer.GetReason()
	op.At = answer.GetAt()
	op.Refused = answer.GetOutcome() == api.Outcome_aborted && answer.GetCause() == api.Cause_check_failed
	event := Unknown
	switch op.Outcome = history.Unknown; answer.GetOutcome() {
	case api.Outcome_committed:
		op.Outcome, event = history.OK, Committed
	case api.Outcome_aborted:
		op.Outcome, event = history.Fail, Aborted
	}
	c.cluster.locked(func() {
		c.cluster.counts[event]++
		if c.calm && len(op.Steps) > 0 && op.Outcome != history.OK {
			c.cluster.fail("with no fault and no rival, %v: %s", op, op.Error)
		}
	})
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	op.ID = len(c.record.ops) + 1
	c.record.ops = append(c.record.ops, op)
}

// notSent is the answer of a client that knows that it has changed nothing.
func notSent(why string) *api.Answer { return &api.Answer{Outcome: api.Outcome_aborted, Reason: why} }

var errRefused = errors.New("connection refused")

// send makes one call at one node. Only after errNoAnswer can an error hide an effect.
func send[Request, Response any](c *client, method func(*service.Service, context.Context, Request) (Response, error), request Request) (Response, error) {
	type outcome struct {
		response Response
		err      error
	}
	l := c.fork()
	var w weather
	var server *process
	c.cluster.locked(func() { w, server = c.cluster.weather, pick(c.luck, c.cluster.nodes...).process })
	patience, hangUp := time.Minute, c.oneIn(2)
	if !c.calm {
		patience = c.between(5*time.Millisecond, pick(c.luck, 100*time.Millisecond, 2*time.Second, 5*time.Second, 5*time.Second))
	}
	if server == nil {
		time.Sleep(silence(l) / 4)
		return *new(Response), errRefused
	}
	ctx, cancel := context.WithCancel(server.life)
	outcomes := make(chan outcome, 1)
	c.cluster.straggle(func() {
		defer cancel()
		if time.Sleep(w.delay(l)); l.oneIn(w.late) {
			time.Sleep(lateness(l))
		}
		// Calls that waited for the clock inside the node would wake together, and draw their ids in any order.
		if server.service.Router.Clock().Wait(ctx) != nil {
			return
		}
		if time.Sleep(l.between(1, 100*time.Microsecond)); ctx.Err() != nil {
			return
		}
		response, err := method(server.service, ctx, request)
		if executed, ok := any(request).(*api.ExecuteRequest); ok && server.life.Err() == nil {
			c.cluster.locked(func() {
				if err := c.cluster.audit.answered(executed, any(response).(*api.Answer)); err != nil {
					c.cluster.fail("%v", err)
				}
			})
		}
		// The goroutines of a process that was killed end in any order, so that is not to be seen.
		if server.life.Err() == nil && !l.oneIn(w.loss) {
			time.Sleep(w.delay(l))
			outcomes <- outcome{response, err}
		}
	})
	select {
	case o := <-outcomes:
		return o.response, o.err
	case <-time.After(patience):
		if hangUp {
			cancel()
		}
		return *new(Response), errNoAnswer
	}
}

// ask sends a call until a node answers it.
func ask[Request, Response any](c *client, method func(*service.Service, context.Context, Request) (Response, error), request Request) (response Response, err error) {
	for range maxSends {
		if response, err = send(c, method, request); err == nil {
			break
		}
	}
	return response, err
}

func (c *client) timeoutMs() uint32 {
	if c.calm {
		return 0
	}
	return uint32(20 + c.IntN(pick(c.luck, 300, 4000, 4000)))
}

// read runs operations that write nothing.
func (c *client) read(optimistic bool, ops ...*api.Operation) *api.Answer {
	return c.readFrom(&api.ExecuteRequest{Operations: ops, Optimistic: optimistic})
}

func (c *client) readFrom(request *api.ExecuteRequest) *api.Answer {
	request.TimeoutMs = c.timeoutMs()
	answer, err := ask(c, (*service.Service).Execute, request)
	if err != nil {
		return notSent(err.Error())
	}
	return answer
}

// execute gives a request an id, and sends it until it hears an outcome or tires.
func (c *client) execute(request *api.ExecuteRequest) *api.Answer {
	clock, err := ask(c, (*service.Service).GetClock, &api.GetClockRequest{})
	if err != nil {
		return notSent(err.Error())
	}
	life := api.IDMargin
	if d := c.cluster.databases; !c.calm && (c.oneIn(3) || d != nil && d.failing && c.oneIn(2)) {
		life = c.between(1, shortLife) // as if the estimate of cluster time were far off
	}
	request.TimeoutMs = c.timeoutMs()
	id := fsm.ID{Expires: time.Duration(clock.GetNowNs()) + life, High: c.Uint64(), Low: c.Uint32()}
	request.RequestId = &api.RequestId{ExpiresNs: int64(id.Expires),
		Nonce: binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, id.High), id.Low)}
	if request.Branches = c.enlist(id); len(request.GetBranches()) > 0 && c.oneIn(3) {
		request.TimeoutMs = uint32(1 + c.IntN(pick(c.luck, 5, 40))) // it may run out while the vote is on its way
	}

	answer, moves := notSent("no node took the request"), c.cluster.moves()
	for range maxSends {
		heard, err := send(c, (*service.Service).Execute, request)
		if errors.Is(err, errNoAnswer) {
			answer = &api.Answer{Reason: err.Error()}
		} else if err == nil {
			if answer = heard; heard.GetOutcome() != api.Outcome_unknown {
				c.sent = append(c.sent, sentRequest{id, request, heard.GetOutcome(), moves})
				break
			}
			c.obey(id, request.GetBranches(), heard) // "unknown" may come with a verdict too
		}
	}
	c.obey(id, request.GetBranches(), answer)
	if answer.GetReplayed() {
		c.cluster.locked(func() { c.cluster.counts[Replay]++ })
	}
	return answer
}

func idOf(id *api.RequestId) fsm.ID {
	return fsm.ID{Expires: time.Duration(id.GetExpiresNs()), High: binary.BigEndian.Uint64(id.GetNonce()), Low: binary.BigEndian.Uint32(id.GetNonce()[8:])}
}

// sendOldRequestAgain repeats a request whose outcome it has heard, which must not change.
func (c *client) sendOldRequestAgain() {
	if len(c.sent) == 0 {
		return
	}
	old := pick(c.luck, c.sent...)
	answer, _ := send(c, (*service.Service).Execute, old.request)
	c.obey(old.id, old.request.GetBranches(), answer) // a fail-over may have brought them back
	if answer.GetReplayed() && c.cluster.moves() > old.moves {
		c.cluster.locked(func() { c.cluster.counts[ReplayAfterMove]++ })
	}
	if outcome := answer.GetOutcome(); outcome != api.Outcome_unknown && (outcome != old.outcome || outcome == api.Outcome_committed && !answer.GetReplayed()) {
		c.cluster.locked(func() {
			c.cluster.fail("honest: {%v} was %v, and sent again it gets {%v}", old.request, old.outcome, answer)
		})
	}
}
