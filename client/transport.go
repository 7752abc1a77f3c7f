package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// Such a call would commit by itself, whatever becomes of the caller's transaction.
var errNotCarried = invalid(errors.New("the call's context has no transaction; use Transaction.Context, or a handler's context behind the middleware"))

// calls are those that a context has carried a transaction to.
type calls struct {
	transaction string

	mu       sync.Mutex
	receipts []Receipt
	owing    []string // the callees that have given no receipt, because they have failed or are still at work
}

type callsKey struct{}

// Context returns a context whose calls through [Transport] and [UnaryClientInterceptor] take part in the transaction.
func (t *Transaction) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, callsKey{}, &t.calls)
}

func (c *calls) begin(callee string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owing = append(c.owing, callee)
}

// collect takes the receipts of a call that has begun, and succeeded.
func (c *calls) collect(callee string, header []string) error {
	if len(header) == 0 {
		return fmt.Errorf("%s has answered with no %s, so it has not taken part in the transaction", callee, ReceiptHeader)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := slices.Index(c.owing, callee); at >= 0 {
		c.owing = slices.Delete(c.owing, at, at+1)
	}
	c.receipts = append(c.receipts, receiptsIn(header)...)
	return nil
}

// result fails if the transaction would commit without a callee's part.
func (c *calls) result() ([]Receipt, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.owing) > 0 {
		return nil, fmt.Errorf("a call to %s has given no receipt", c.owing[0])
	}
	return slices.Clone(c.receipts), nil
}

// Transport has each request take part in the transaction of its context, which is from [Transaction.Context],
// or a handler's behind [Client.Middleware]. It refuses a request with any other. The transaction commits
// only if every request has got a 2xx answer with a receipt. To retry, do so in base, which is http.DefaultTransport if nil.
func Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return transport{base}
}

type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	c, within := request.Context().Value(callsKey{}).(*calls)
	if !within {
		if request.Body != nil {
			return nil, errors.Join(errNotCarried, request.Body.Close())
		}
		return nil, errNotCarried
	}
	first := request // of a chain of redirects, which is one call
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	if first == request {
		c.begin(request.URL.Host)
	}
	request = request.Clone(request.Context())
	request.Header.Set(TransactionHeader, c.transaction)
	response, err := t.base.RoundTrip(request)
	if err == nil && response.StatusCode/100 == 2 {
		if err := c.collect(first.URL.Host, response.Header.Values(ReceiptHeader)); err != nil {
			return nil, errors.Join(err, response.Body.Close())
		}
	}
	return response, err
}

// UnaryClientInterceptor is [Transport] for gRPC.
func UnaryClientInterceptor(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	c, within := ctx.Value(callsKey{}).(*calls)
	if !within {
		return errNotCarried
	}
	var header metadata.MD
	c.begin(method)
	if err := invoke(metadata.AppendToOutgoingContext(ctx, TransactionHeader, c.transaction), method, request, reply, conn, append(options, grpc.Header(&header))...); err != nil {
		return err
	}
	return c.collect(method, header.Get(ReceiptHeader))
}
