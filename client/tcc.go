package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/decree/decree/api"
)

// Reservation is work at a service that offers Try, Confirm and Cancel.
type Reservation struct {
	// Try, Confirm and Cancel are URLs, and may be the same one.
	Try, Confirm, Cancel string
	// Payload is the body of all three calls.
	Payload json.RawMessage
}

// Reserved is what a Try gave.
type Reserved struct {
	Receipt Receipt
	// Result is the service's reply, or empty.
	Result json.RawMessage
}

// Try is [Client.Prepare] for a service: a node logs the reservation, calls its
// Try, and votes as that answers. A refusal aborts the whole transaction. The
// cluster delivers Confirm or Cancel until the service acknowledges it.
func (c *Client) Try(ctx context.Context, transaction string, r Reservation) (Reserved, error) {
	if !utf8.Valid(r.Payload) || !utf8.ValidString(r.Try+" "+r.Confirm+" "+r.Cancel) {
		return Reserved{}, invalid(errors.New("the URLs and the payload must be UTF-8 text"))
	}
	request := &api.TryRequest{Transaction: transaction, Try: r.Try, Confirm: r.Confirm, Cancel: r.Cancel,
		Payload: string(r.Payload), Nonce: rand.Text()}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	response, err := send(ctx, c, true, api.DecreeClient.Try, request, &request.TimeoutMs)
	if err != nil || response.GetEnded() != nil {
		return Reserved{}, endedError(response.GetEnded(), err)
	}
	return Reserved{Receipt(response.GetReceipt()), json.RawMessage(response.GetResult())}, nil
}

// Try is [Client.Try] for the owner, and includes the receipt. If it fails, Commit aborts.
func (t *Transaction) Try(ctx context.Context, r Reservation) (Reserved, error) {
	reserved, err := t.client.Try(ctx, t.id, r)
	_, err = t.own(Prepared{Receipt: reserved.Receipt}, err)
	return reserved, err
}
