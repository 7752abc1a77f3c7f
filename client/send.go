package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

const (
	// roundPause comes after every endpoint has failed once.
	roundPause = 50 * time.Millisecond
	// answerMargin is the most time that is kept for a node's answer to travel.
	answerMargin = 200 * time.Millisecond
	// A client settles in at these calls. For fewer it would not pay.
	firstSeek, seekEvery = 64, 1024
)

// delivery is a call to any service.
type delivery struct {
	do func(context.Context, grpc.ClientConnInterface, ...grpc.CallOption) error
	// changes means that it matters whether it arrived. alone keeps it off the shared stream.
	changes, alone bool
}

// errMaybeSent marks a failure after which the request may yet take effect.
var errMaybeSent = errors.New("no answer")

// deliver makes a call at one endpoint after another until one answers it. If the
// call changes anything and may have arrived, a failure wraps errMaybeSent.
func (c *Client) deliver(ctx context.Context, e delivery) error {
	if err := c.getReady(ctx, e); err != nil {
		return err
	}
	var failures []string // by endpoint
	maybeSent := false
	for tries := 1; ctx.Err() == nil; tries++ {
		current := c.current.Load()
		arrived, refused, err := c.try(ctx, c.endpoints[current], e)
		if err == nil || refused {
			c.endpoints[current].answers.Add(1)
		}
		if err == nil {
			return nil
		}
		if failures == nil {
			failures = make([]string, len(c.endpoints))
		}
		failure := status.Convert(err)
		if final := finalError(failure); refused && final != nil && (!maybeSent || errors.Is(final, ErrNameReused)) {
			return final
		}
		// What the node objects to may be the work of an earlier send, and no other would tell.
		settled := refused && (failure.Code() == codes.NotFound || failure.Code() == codes.FailedPrecondition || failure.Code() == codes.Aborted)
		maybeSent = maybeSent || e.changes && arrived && !refused
		if failures[current] == "" || ctx.Err() == nil {
			failures[current] = c.endpoints[current].address + ": " + explain(failure, refused)
		}
		c.current.CompareAndSwap(current, (current+1)%int32(len(c.endpoints)))
		// Endpoints that have never worked are more likely mistyped than about to return.
		if settled || tries%len(c.endpoints) == 0 && (!c.reached.Load() || !pace.Pause(ctx, roundPause)) {
			break
		}
	}
	why := strings.Join(slices.DeleteFunc(failures, func(failure string) bool { return failure == "" }), "; ")
	if maybeSent {
		return fmt.Errorf("%w: %s", errMaybeSent, why)
	}
	if why == "" {
		why = ctx.Err().Error()
	}
	return &kindError{why, []error{ErrUnavailable, ctx.Err()}}
}

// getReady has the client know its cluster before a change, which might otherwise be sent to two in turn.
func (c *Client) getReady(ctx context.Context, e delivery) (err error) {
	switch known := c.cluster.Load() != nil; {
	case known:
		if calls := c.calls.Add(1); calls%seekEvery == firstSeek {
			go c.settleIn(calls == firstSeek)
		}
	case e.changes:
		_, err = c.now(ctx)
	}
	return err
}

// try reports whether the call got onto a connection, and whether an error is the node's own.
func (c *Client) try(ctx context.Context, to *endpoint, e delivery) (arrived, refused bool, err error) {
	if len(c.endpoints) > 1 {
		var leave context.CancelFunc
		ctx, leave = context.WithCancel(ctx)
		defer leave()
		defer time.AfterFunc(probeInterval, func() { c.watch(ctx, to); leave() }).Stop()
	}
	var conn grpc.ClientConnInterface = to.conn
	if traced(ctx) {
		conn = tracedConn{conn, to.address} // the shared stream carries no metadata
	} else if s := to.session.Load(); s != nil && !e.alone && s.Out.Len() < maxUnsent {
		m := &multiplexedCall{session: s}
		err = e.do(ctx, m)
		return m.sent, m.refused, err
	}
	var node peer.Peer
	var trailer metadata.MD
	err = e.do(c.addressed(ctx), conn, grpc.Peer(&node), grpc.Trailer(&trailer))
	if node.Addr != nil && !c.reached.Load() {
		c.reached.Store(true)
	}
	if err := c.bind(trailer); err != nil {
		return true, true, err
	}
	// A node refuses a token before it has read the call, and so without a trailer.
	code := status.Code(err)
	return node.Addr != nil, len(trailer.Get(api.RefusedTrailer)) > 0 || code == codes.Unauthenticated || code == codes.PermissionDenied, err
}

// settleIn makes a busy client's calls cheaper.
func (c *Client) settleIn(first bool) {
	if len(c.endpoints) > 1 {
		c.seekLeader(first)
	}
	if !c.unary {
		c.endpoints[c.current.Load()].multiplex(c.addressed(context.Background()))
	}
}

// seekLeader moves to the node that leads, where a commit takes no hop between nodes.
// Where every node leads, the first search spreads the clients over them.
func (c *Client) seekLeader(first bool) {
	ctx, cancel := context.WithTimeout(c.addressed(context.Background()), probeInterval)
	defer cancel()
	from := c.current.Load()
	start := from
	if first {
		start = rand.Int32N(int32(len(c.endpoints)))
	}
	for step := range int32(len(c.endpoints)) {
		to := (start + step) % int32(len(c.endpoints))
		if clock, _ := api.NewDecreeClient(c.endpoints[to].conn).GetClock(ctx, &api.GetClockRequest{}); clock.GetLeading() {
			c.current.CompareAndSwap(from, to)
			return
		}
	}
}

// finalKinds are the refusals that no other node would take back.
var finalKinds = map[codes.Code]error{
	codes.InvalidArgument:    ErrInvalid,
	codes.FailedPrecondition: ErrWrongState,
	codes.Unauthenticated:    ErrDenied,
	codes.PermissionDenied:   ErrDenied,
	codes.OutOfRange:         ErrSnapshotTooOld,
	codes.NotFound:           ErrNotFound,
	codes.AlreadyExists:      ErrNameReused,
	// Its id has this outcome for good.
	codes.Aborted: ErrUnavailable,
	// Other nodes would pass it to the same leaders, and trying on would only add to the load.
	codes.ResourceExhausted: ErrUnavailable,
}

// finalError is such a refusal as an error, or nil.
func finalError(failure *status.Status) error {
	if kind, final := finalKinds[failure.Code()]; final {
		return &kindError{failure.Message(), []error{kind}}
	}
	return nil
}

func explain(failure *status.Status, refused bool) string {
	switch message := failure.Message(); {
	case refused:
		return message
	case failure.Code() == codes.DeadlineExceeded:
		return "no answer in time; the cluster may have no majority"
	case failure.Code() == codes.Canceled:
		return "no answer; the node may be cut off from a majority"
	case strings.Contains(message, "connection refused"):
		return "connection refused; is a node listening there?"
	case failure.Code() == codes.Unimplemented && (strings.HasPrefix(message, "unknown method") || strings.HasPrefix(message, "there is no method")):
		return message + "; that node runs an earlier release, so upgrade it first" // it has the service, so the port is right
	case failure.Code() == codes.Unimplemented || strings.Contains(message, "server preface") || strings.Contains(message, "ALPN") || strings.Contains(message, "HTTP status code"):
		return message + "; is that a node's --listen port, and does it want TLS?"
	default:
		return message
	}
}

// nodeTimeoutMs has the node give up a little early, so that its reason arrives.
func nodeTimeoutMs(ctx context.Context) uint32 {
	deadline, _ := ctx.Deadline()
	left := min(time.Until(deadline), api.MaxTimeout)
	return uint32(max(1, (left - min(left/10, answerMargin)).Milliseconds()))
}

// method is one of api.DecreeClient's.
type method[Request, Response any] func(api.DecreeClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// ask makes a call that changes nothing that the caller needs to know of.
func ask[Request, Response any](ctx context.Context, c *Client, m method[Request, Response], request Request) (Response, error) {
	return invoke(ctx, c, false, m, request)
}

// change makes an operator's call, which has no outcome of its own to be unknown.
func change[Request, Response any](ctx context.Context, c *Client, m method[Request, Response], request Request) (Response, error) {
	response, err := invoke(ctx, c, true, m, request)
	return response, orUnknown(err)
}

func orUnknown(err error) error {
	if errors.Is(err, errMaybeSent) {
		_, err = conclude(nil, "", err)
	}
	return err
}

func invoke[Request, Response any](ctx context.Context, c *Client, changes bool, m method[Request, Response], request Request) (Response, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return send(ctx, c, changes, m, request, nil)
}

// send makes a call within the context's deadline. If the request has a field for the node's
// time-out, timeoutMs points to it, and each try sets it to the time that is left.
func send[Request, Response any](ctx context.Context, c *Client, changes bool, m method[Request, Response], request Request, timeoutMs *uint32) (response Response, _ error) {
	err := c.deliver(ctx, delivery{changes: changes, do: func(ctx context.Context, conn grpc.ClientConnInterface, options ...grpc.CallOption) (err error) {
		if timeoutMs != nil {
			*timeoutMs = nodeTimeoutMs(ctx)
		}
		response, err = m(api.NewDecreeClient(conn), ctx, request, options...)
		return err
	}})
	return response, err
}
