package service

import (
	"context"
	"math/rand/v2"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
)

// objector fails the first try of a change, and objects to the second.
type objector struct {
	failure string
	tried   bool
}

func (o *objector) Call(_ context.Context, call *wire.Call) (*wire.Result, error) {
	if call.GetRoster() == nil && !o.tried {
		o.tried = true
		return nil, &route.Redirect{Reason: o.failure}
	}
	objection := coordinator.NoSuchRelay("orders")
	return &wire.Result{Outbox: &wire.OutboxAnswer{Objection: objection}, Coordinator: &wire.CoordinatorAnswer{Objection: objection},
		Roster: &wire.RosterAnswer{Objection: objection}}, nil
}

func TestAnObjectionAfterALostTryIsNoRefusal(t *testing.T) {
	changes := map[string]func(*Service) error{
		"relay": func(s *Service) error {
			_, err := s.RemoveRelay(t.Context(), &api.RemoveRelayRequest{Name: "orders"})
			return err
		},
		"resource": func(s *Service) error { return s.administer(t.Context(), &wire.Command{}) },
		"member": func(s *Service) error {
			_, err := s.Cluster().change(t.Context(), func(context.Context, *wire.Roster) (*wire.MemberChange, error) { return &wire.MemberChange{}, nil })
			return err
		},
	}
	notLeader := replica.ErrNotLeader.Error()
	for failure, mayBeLogged := range map[string]bool{notLeader: false, "relays: " + notLeader: false, notLeader + ": leadership lost while committing log": true} {
		for name, change := range changes {
			plan := &wire.Plan{Nodes: []string{"n1"}, Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"n1"}}}
			router := route.New(plan, map[string]route.Node{"n1": &objector{failure: failure}}, route.NewClock(rand.Uint64))
			err := change(New(t.Context(), Config{Router: router, Store: kv.NewStore(&wire.ClusterConfig{Plan: plan}, router)}))
			if err == nil || (status.Code(err) == codes.DeadlineExceeded) != mayBeLogged {
				t.Errorf("the change to a %s, after %q: %v", name, failure, err)
			}
		}
	}
}
