package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// carried is a transaction in a context, and where the receipts of the calls that are made with it go.
type carried struct {
	id      string
	include func(...Receipt)
}

type carriedKey struct{}

// Context returns a context whose calls through [Transport] and [UnaryClientInterceptor] take part in the transaction.
func (t *Transaction) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, carriedKey{}, carried{t.id, t.Include})
}

// collect fails without a receipt, since the transaction would commit without what the callee has done.
func (c carried) collect(callee string, header []string) error {
	if len(header) == 0 {
		return fmt.Errorf("%s has answered with no %s, so it has not taken part in the transaction", callee, ReceiptHeader)
	}
	c.include(receiptsIn(header)...)
	return nil
}

// Transport has each request take part in the transaction of its context, if that has one: from
// [Transaction.Context], or a handler's behind [Client.Middleware]. A 2xx answer without a receipt is
// then an error, so use it only for services that take part. A nil base is http.DefaultTransport.
func Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return transport{base}
}

type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	transaction, within := request.Context().Value(carriedKey{}).(carried)
	if !within {
		return t.base.RoundTrip(request)
	}
	request = request.Clone(request.Context())
	request.Header.Set(TransactionHeader, transaction.id)
	response, err := t.base.RoundTrip(request)
	if err == nil && response.StatusCode/100 == 2 {
		if err := transaction.collect(request.URL.Host, response.Header.Values(ReceiptHeader)); err != nil {
			return nil, errors.Join(err, response.Body.Close())
		}
	}
	return response, err
}

// UnaryClientInterceptor is [Transport] for gRPC.
func UnaryClientInterceptor(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	transaction, within := ctx.Value(carriedKey{}).(carried)
	if !within {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	var header metadata.MD
	if err := invoke(metadata.AppendToOutgoingContext(ctx, TransactionHeader, transaction.id), method, request, reply, conn, append(options, grpc.Header(&header))...); err != nil {
		return err
	}
	return transaction.collect(method, header.Get(ReceiptHeader))
}
