package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// errHandler stands for a handler's own failure, which its reply tells.
var errHandler = errors.New("the handler has failed")

// serve runs a handler as a unit of the caller's transaction, or else of a new one, which it commits.
func (c *Client) serve(ctx context.Context, header []string, handle func(context.Context) (ok bool)) (receipts []Receipt, err error) {
	if len(header) > 0 {
		return c.takePart(ctx, header[0], true, handle)
	}
	t, err := c.Begin(ctx, BeginOptions{})
	if err != nil {
		return nil, err
	}
	committed := false
	defer func() {
		if !committed {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
			defer cancel()
			_ = t.Abort(ctx) // or else its lease ends
		}
	}()
	if receipts, err = c.takePart(ctx, t.id, false, handle); err != nil || len(receipts) == 0 {
		return nil, err
	}
	t.Include(receipts...)
	_, err = t.Commit(ctx)
	committed = err == nil
	return nil, err
}

// takePart returns the handler's receipt, and those of its calls. A caller that expects one gets one even if nothing was done.
func (c *Client) takePart(ctx context.Context, transaction string, expected bool, handle func(context.Context) (ok bool)) ([]Receipt, error) {
	var receipts []Receipt
	prepared, err := c.Join(ctx, transaction, func(ctx context.Context, unit *Unit) (err error) {
		made := &calls{transaction: transaction}
		if !handle(context.WithValue(ctx, callsKey{}, made)) {
			return errHandler
		}
		switch receipts, err = made.result(); {
		case err != nil:
			return fmt.Errorf("%w: %w", ErrAborted, err)
		case !unit.idle():
		case len(receipts) > 0 || !expected:
			return errNoPart
		default:
			unit.Apply(Get(transaction))
		}
		return nil
	})
	switch {
	case errors.Is(err, errNoPart):
		return receipts, nil
	case err != nil:
		return nil, err
	default:
		return append(receipts, prepared.Receipt), nil
	}
}

// codeOf is the status for a unit that has not gone through.
func codeOf(err error) (codes.Code, int) {
	switch {
	case errors.Is(err, ErrAborted) || errors.Is(err, ErrAlreadyCommitted):
		return codes.Aborted, http.StatusConflict
	case errors.Is(err, ErrInvalid):
		return codes.InvalidArgument, http.StatusBadRequest
	case errors.Is(err, ErrUnknown):
		return codes.Unknown, http.StatusGatewayTimeout
	default:
		return codes.Unavailable, http.StatusServiceUnavailable
	}
}

// wording keeps a database's words from a caller that may be a stranger, and logs them.
func wording(ctx context.Context, err error) string {
	slog.WarnContext(ctx, "a request's unit has failed", "error", err)
	if outcome, ok := errors.AsType[*OutcomeError](err); ok {
		return fmt.Sprintf("the transaction's outcome is %v, with the cause %v", outcome.Outcome, outcome.Cause)
	}
	return "the request could not take part in a transaction"
}

// Middleware runs each request as a unit of its caller's transaction, or of one of its own
// if it has none. The handler gets that with [UnitFrom], and passes it on through [Transport].
//
// The answer is held back until the unit is prepared or committed. A status other than 2xx aborts
// the transaction. If the unit fails after a 2xx, the answer is a 409 or a 5xx instead.
func (c *Client) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held, ran := &heldAnswer{header: w.Header().Clone()}, false
		receipts, err := c.serve(r.Context(), r.Header.Values(TransactionHeader), func(ctx context.Context) bool {
			next.ServeHTTP(held, r.WithContext(ctx))
			held.WriteHeader(http.StatusOK)
			ran = true
			return held.status/100 == 2
		})
		if _, status := codeOf(err); err != nil && (!ran || held.status/100 == 2) {
			http.Error(w, wording(r.Context(), err), status)
			return
		}
		clear(w.Header())
		maps.Copy(w.Header(), held.header)
		w.Header().Del(ReceiptHeader) // a proxying handler may have copied its callee's
		for _, receipt := range receipts {
			w.Header().Add(ReceiptHeader, string(receipt))
		}
		w.WriteHeader(held.status)
		_, _ = held.body.WriteTo(w) // the caller has left
	})
}

type heldAnswer struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (a *heldAnswer) Header() http.Header { return a.header }

func (a *heldAnswer) WriteHeader(status int) {
	if a.status < http.StatusOK { // a 1xx is not final
		a.status = status
	}
}

func (a *heldAnswer) Write(data []byte) (int, error) {
	a.WriteHeader(http.StatusOK)
	return a.body.Write(data)
}

// UnaryServerInterceptor is [Client.Middleware] for gRPC, where an error is a failure. The handler must not send its header early.
func (c *Client) UnaryServerInterceptor(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, failure error) {
	receipts, err := c.serve(ctx, metadata.ValueFromIncomingContext(ctx, TransactionHeader), func(ctx context.Context) bool {
		reply, failure = handler(ctx, request)
		return failure == nil
	})
	if failure != nil {
		return nil, failure
	}
	if code, _ := codeOf(err); err != nil {
		return nil, status.Error(code, wording(ctx, err))
	}
	header := metadata.MD{}
	for _, receipt := range receipts {
		header.Append(ReceiptHeader, string(receipt))
	}
	return reply, grpc.SetHeader(ctx, header)
}
