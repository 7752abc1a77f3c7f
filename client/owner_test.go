package client_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// owning runs a test on an open transaction, for which the nodes would log a commit or an abort.
func owning(t *testing.T, test func(context.Context, *nodes, *client.Transaction)) {
	t.Helper()
	scripted(t, 1, func(n *nodes) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		n.on("Commit", committed)
		n.on("Abort", aborted(api.Cause_cancelled))
		transaction, err := n.Begin(ctx, client.BeginOptions{Name: "n", Timeout: time.Minute})
		if err != nil {
			t.Error(err)
			return
		}
		test(ctx, n, transaction)
	})
}

// takePart has the owner take part in one of three ways. The reply is a receipt, the answer that ends the call, or a fault.
func (n *nodes) takePart(ctx context.Context, transaction *client.Transaction, way string, reply any) error {
	receipt, _ := reply.(string)
	ended, _ := reply.(*api.Answer)
	n.on("Prepare", &api.PrepareResponse{Receipt: receipt, Ended: ended})
	n.on("Try", &api.TryResponse{Receipt: receipt, Ended: ended})
	if _, fails := reply.(fault); fails {
		n.on("Prepare", reply)
		n.on("Try", reply)
	}
	switch way {
	case "Prepare":
		return errorOf(transaction.Prepare(ctx, client.Delete("k")))
	case "Try":
		return errorOf(transaction.Try(ctx, client.Reservation{}))
	default:
		return errorOf(transaction.Join(ctx, func(_ context.Context, u *client.Unit) error { u.Apply(client.Delete("k")); return nil }))
	}
}

func TestAnOwnerCommitsAllOfItsPartsOrNone(t *testing.T) {
	for _, way := range []string{"Prepare", "Try", "Join"} {
		for _, c := range []struct {
			reply any
			want  error
		}{
			{"second", nil}, {lost, client.ErrUnknown}, {unreachable, client.ErrUnavailable}, {refusal(codes.InvalidArgument), client.ErrInvalid},
			{&api.Answer{}, client.ErrUnknown}, {aborted(api.Cause_conflict), client.ErrAborted}, {committed, client.ErrAlreadyCommitted},
		} {
			owning(t, func(ctx context.Context, n *nodes, transaction *client.Transaction) {
				err := errors.Join(n.takePart(ctx, transaction, way, "first"), n.takePart(ctx, transaction, way, c.reply), n.takePart(ctx, transaction, way, "third"))
				if !means(err, c.want) {
					t.Errorf("a %s that met %v gave %v, want %v", way, c.reply, err, c.want)
				}
				// The second call follows an unknown outcome.
				n.on("Commit", &api.Answer{}, committed)
				n.on("Abort", &api.Answer{}, aborted(api.Cause_cancelled))
				first, second := errorOf(transaction.Commit(ctx)), errorOf(transaction.Commit(ctx))
				method, request, want := "Commit", `receipts:["first","second","third"]`, error(nil)
				if c.want != nil {
					method, request, want = "Abort", "", client.ErrAborted
				}
				if !means(first, client.ErrUnknown) || !means(second, want) || slices.ContainsFunc(n.got("Commit", "Abort"), func(send *call) bool {
					return send.method != method || !reads(send.request, `transaction:"`+openID+`" `+request)
				}) {
					t.Errorf("after a %s that met %v, the commit gave %v and %v; want only %s {%s}", way, c.reply, first, second, method, request)
				}
			})
		}
	}
}

func TestAnAbortSucceedsOnlyOnceItIsLogged(t *testing.T) {
	for reply, want := range map[any]error{aborted(api.Cause_cancelled): nil, committed: client.ErrAlreadyCommitted,
		&api.Answer{}: client.ErrUnknown, lost: client.ErrUnknown, unreachable: client.ErrUnavailable} {
		owning(t, func(ctx context.Context, n *nodes, transaction *client.Transaction) {
			n.on("Abort", reply)
			if err := transaction.Abort(ctx); !means(err, want) {
				t.Errorf("after %v: got %v, want %v", reply, err, want)
			}
		})
	}
}

type roundTripper http.HandlerFunc

func (serve roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	serve(w, r)
	return w.Result(), nil
}

func TestOnlyACallThatSucceedsBringsItsReceipts(t *testing.T) {
	owning(t, func(ctx context.Context, n *nodes, transaction *client.Transaction) {
		for _, status := range []int{http.StatusCreated, http.StatusNotModified, http.StatusConflict, http.StatusBadGateway} {
			request := httptest.NewRequestWithContext(ctx, http.MethodPost, "http://service/", nil)
			request.RequestURI = ""
			response, err := transaction.Send(&http.Client{Transport: roundTripper(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()[client.ReceiptHeader] = []string{"a, b", "c"}
				w.WriteHeader(status)
			})}, request)
			if err != nil || response.Body.Close() != nil {
				t.Errorf("with the status %d: %v", status, err)
			}
		}
		for _, ending := range []error{nil, errOwn} {
			if err := transaction.Call(ctx, func(_ context.Context, option grpc.CallOption) error {
				*option.(grpc.HeaderCallOption).HeaderAddr = metadata.Pairs(client.ReceiptHeader, "d", client.ReceiptHeader, "e")
				return ending
			}); !errors.Is(err, ending) {
				t.Errorf("got %v, want %v", err, ending)
			}
		}
		if _, err := transaction.Commit(ctx); err != nil || !reads(n.got("Commit")[0].request, `transaction:"`+openID+`" receipts:["a","b","c","d","e"]`) {
			t.Errorf("the commit has other receipts than a to e: %v", err)
		}
	})
}

// renewed reports whether a Renew got through within the next second.
func (n *nodes) renewed() bool {
	n.on("Renew", &api.RenewResponse{})
	time.Sleep(time.Second)
	return len(n.got("Renew")) > 0
}

func TestALeaseLastsAsLongAsItsOwnerWaits(t *testing.T) {
	for _, ending := range []string{"Commit", "Abort"} {
		owning(t, func(ctx context.Context, n *nodes, transaction *client.Transaction) {
			if begun := n.got("Begin")[0].request.(*api.BeginRequest); !reads(begun, `name:"n" lease_ms:3000`) || begun.GetTimeoutMs() != 60_000 {
				t.Errorf("it began with {%v}", begun)
			}
			n.on("Renew", lost, refusal(codes.Unavailable), unreachable)
			if time.Sleep(2 * api.DefaultTimeout); !n.renewed() {
				t.Error("an outage ended the lease")
			}
			// Neither is known to have arrived, so only the end of the lease frees the locks.
			n.on("Abort", lost)
			n.on("Commit", func(*call) any {
				if !n.renewed() {
					t.Error("the lease ended while the commit was on its way")
				}
				return lost
			}, lost)
			if ending == "Commit" {
				_, _ = transaction.Commit(ctx)
			} else {
				_ = transaction.Abort(ctx)
			}
			if n.renewed() {
				t.Errorf("the lease outlasts the %s", ending)
			}
			n.on("Begin", &api.BeginResponse{Ended: aborted(api.Cause_refused)})
			if _, err := n.Begin(ctx, client.BeginOptions{RetryOf: transaction}); !means(err, client.ErrAborted) || n.got("Begin")[0].request.(*api.BeginRequest).GetAgeNs() != 42 {
				t.Errorf("a retry began with {%v}, and gave %v", n.got("Begin")[0].request, err)
			}
		})
	}
}
