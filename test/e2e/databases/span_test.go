package databases

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// span takes 30 from orders, has another service do its part, and commits whatever that returns.
func (s shop) span(t *testing.T, call func(*client.Transaction) error) error {
	t.Helper()
	transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, err = transaction.Join(t.Context(), on("orders", s.orders, change(1, -30)))
	must(t, err)
	must(t, call(transaction))
	_, err = transaction.Commit(t.Context())
	return err
}

func (s shop) spansHTTP(t *testing.T) {
	callee := clustertest.Connect(t, s.Nodes[1])
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		amount := map[string]int{"/pay": 30, "/overdraw": -500, "/lose-the-receipt": 30}[r.URL.Path]
		prepared, err := callee.Join(r.Context(), r.Header.Get(client.TransactionHeader), on("billing", s.billing, change(1, amount)))
		w.Header().Add(client.ReceiptHeader, string(prepared.Receipt))
		if err != nil || r.URL.Path == "/lose-the-receipt" {
			w.WriteHeader(http.StatusConflict)
		}
	}))
	defer service.Close()
	post := func(route string) error {
		return s.span(t, func(transaction *client.Transaction) error {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, service.URL+route, nil)
			must(t, err)
			response, err := transaction.Send(service.Client(), request)
			must(t, err)
			return response.Body.Close()
		})
	}
	must(t, post("/pay"))
	s.expect(t, "70", "130")
	if err := post("/overdraw"); !errors.Is(err, client.ErrAborted) {
		t.Errorf("after the callee's failure the commit gave %v", err)
	}
	s.expect(t, "100", "100")
	must(t, post("/lose-the-receipt"))
	s.expect(t, "70", "100")
}

// payer borrows a service that has its code generated already.
type payer struct {
	grpc_health_v1.UnimplementedHealthServer
	shop shop
}

func (p payer) Check(ctx context.Context, _ *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	transaction := metadata.ValueFromIncomingContext(ctx, client.TransactionHeader)[0]
	prepared, err := p.shop.Client.Join(ctx, transaction, on("billing", p.shop.billing, change(1, 30)))
	if err != nil {
		return nil, err
	}
	return &grpc_health_v1.HealthCheckResponse{}, grpc.SetHeader(ctx, metadata.Pairs(client.ReceiptHeader, string(prepared.Receipt)))
}

func (s shop) spansGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, payer{shop: s})
	served := inBackground(func() error { return server.Serve(listener) })
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	must(t, s.span(t, func(transaction *client.Transaction) error {
		return transaction.Call(t.Context(), func(ctx context.Context, option grpc.CallOption) error {
			_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, option)
			return err
		})
	}))
	server.Stop()
	must(t, await(t, served))
	s.expect(t, "70", "130")
}
