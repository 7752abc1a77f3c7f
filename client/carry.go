package client

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// The HTTP headers, and the gRPC metadata keys, in which a transaction's id
// goes to another service, and its receipts come back.
const (
	TransactionHeader = "Decree-Transaction"
	ReceiptHeader     = "Decree-Receipt"
)

// Send makes an HTTP call as part of the transaction. It includes the receipts
// that come back with a 2xx status. If there are none, it fails and Commit aborts.
// After any other status or no answer the caller decides: it may try again, or do without the callee.
// The callee passes the TransactionHeader to [Client.Join] or [Client.Prepare],
// and adds each receipt as a ReceiptHeader.
func (t *Transaction) Send(via *http.Client, request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set(TransactionHeader, t.id)
	response, err := via.Do(request)
	if err == nil && response.StatusCode/100 == 2 {
		t.calls.begin(request.URL.Host)
		if err := t.calls.collect(request.URL.Host, response.Header.Values(ReceiptHeader)); err != nil {
			return nil, errors.Join(err, response.Body.Close())
		}
	}
	return response, err
}

// Call is Send for gRPC. Pass the context and the option on to the method. The
// callee reads the metadata, and returns its receipts with grpc.SetHeader.
func (t *Transaction) Call(ctx context.Context, method func(context.Context, grpc.CallOption) error) error {
	var header metadata.MD
	if err := method(metadata.AppendToOutgoingContext(ctx, TransactionHeader, t.id), grpc.Header(&header)); err != nil {
		return err
	}
	const callee = "a gRPC service"
	t.calls.begin(callee)
	return t.calls.collect(callee, header.Get(ReceiptHeader))
}

func receiptsIn(values []string) (receipts []Receipt) {
	for _, value := range values {
		// A proxy may join repeated headers with commas.
		for receipt := range strings.SplitSeq(value, ",") {
			receipts = append(receipts, Receipt(strings.TrimSpace(receipt)))
		}
	}
	return receipts
}
