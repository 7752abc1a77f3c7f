package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/monitor"
	"github.com/decree/decree/internal/transport/security"
)

// The page asks every second, and shows no more than these.
const (
	maxTransactions = 50
	maxSagas        = 50
)

// message is a protobuf message in the HTTP API's form, or null.
type message struct{ proto.Message }

func (m message) MarshalJSON() ([]byte, error) {
	if !m.ProtoReflect().IsValid() {
		return []byte("null"), nil
	}
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m.Message)
}

func route[Answer any](m *monitor.Monitor, find func(*http.Request, *monitor.Monitor) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		answer, err := find(r, m)
		if err != nil {
			failure := status.Convert(err)
			w.WriteHeader(runtime.HTTPStatusFromCode(failure.Code()))
			_ = json.NewEncoder(w).Encode(message{failure.Proto()}) // the viewer has left
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // likewise
	}
}

type overview struct {
	Status message `json:"status"`
	Role   string  `json:"role"`
	// Transactions has the oldest, of TransactionCount.
	Transactions     message            `json:"transactions"`
	TransactionCount int                `json:"transaction_count"`
	Recalled         []string           `json:"recalled"`
	Sagas            map[string]uint64  `json:"sagas"`
	Workflows        message            `json:"workflows"`
	Relays           []message          `json:"relays"`
	Unrelayed        message            `json:"unrelayed"`
	Traffic          map[string]message `json:"traffic"`
	// These two are of all transactions, listed or not.
	Held            int    `json:"held"`
	OldestInDoubtMs uint32 `json:"oldest_in_doubt_ms"`
}

func overviewOf(ctx context.Context, m *monitor.Monitor, role security.Role) (*overview, error) {
	survey, err := m.Survey()
	if err != nil {
		return nil, err
	}
	all, heuristics := survey.Transactions.GetTransactions(), survey.Transactions.GetHeuristics()
	o := &overview{Status: message{survey.Status}, Role: role.String(), TransactionCount: len(all), Recalled: append([]string{}, survey.Recalled...),
		Sagas: survey.Sagas, Workflows: message{survey.Workflows}, Relays: []message{}, Unrelayed: message{survey.Unrelayed}, Traffic: map[string]message{},
		Transactions: message{&api.ListTransactionsResponse{Transactions: all[:min(len(all), maxTransactions)],
			Unreachable: survey.Transactions.GetUnreachable(), Heuristics: heuristics[:min(len(heuristics), maxTransactions)]}}}
	for _, t := range all {
		if t.GetState() == api.StateHeld {
			o.Held++
		}
		if len(t.GetInDoubt()) > 0 {
			o.OldestInDoubtMs = max(o.OldestInDoubtMs, t.GetAgeMs())
		}
	}
	for _, relay := range survey.Relays {
		o.Relays = append(o.Relays, message{relay})
	}
	for node, traffic := range m.Traffic(ctx, survey) {
		o.Traffic[node] = message{traffic}
	}
	return o, nil
}

type sagaPage struct {
	Page     *api.ListSagasResponse `json:"page"`
	Recalled bool                   `json:"recalled"`
}

func sagasOf(r *http.Request, m *monitor.Monitor) (page sagaPage, err error) {
	query := r.URL.Query()
	request := &api.ListSagasRequest{State: query.Get("state"), After: query.Get("after"), Limit: maxSagas}
	if err = api.ValidateName(request.GetAfter()); request.GetState() != "" && !slices.Contains(api.SagaStates, request.GetState()) {
		err = errors.New("there is no such state of a saga")
	}
	if err != nil {
		return page, status.Error(codes.InvalidArgument, err.Error())
	}
	page.Page, page.Recalled, err = m.Sagas(r.Context(), request)
	return page, err
}
