// Package service is the client API without a network: it checks each call,
// picks the cheapest path that is safe for it, and words the answer.
//
// An error from here means that the call changed nothing, unless it is from
// unsettled. A commit that might have is an Answer, if need be "unknown".
package service

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

const (
	// A node takes 2,048 small calls at a time, or about 30 of the largest.
	// More would only wait in queues, and keep heartbeats waiting for the processor.
	admissionBytes = 256 << 20
	callBytes      = 128 << 10
	// maxIDLife bounds how long a caller can make a group remember an id.
	maxIDLife = time.Hour
)

// Config is what a Service runs on.
type Config struct {
	Node    string
	Charter *wire.Charter
	Router  *route.Router
	Store   *kv.Store
	Catalog *database.Catalog
	Caller  *callout.Caller
	// Describe asks a node how far its replicas have got.
	Describe func(ctx context.Context, node string) (*wire.Description, error)
}

// Service implements api.DecreeServer.
type Service struct {
	api.UnimplementedDecreeServer
	Config
	manager   *txnmgr.Manager
	services  tcc.Services
	clock     *route.Clock
	admission *semaphore.Weighted
}

// New returns a service whose background work ends with the context.
func New(life context.Context, config Config) *Service {
	services := tcc.New(config.Router, config.Caller)
	return &Service{Config: config, services: services, clock: config.Router.Clock(), admission: semaphore.NewWeighted(admissionBytes),
		manager: txnmgr.New(life, config.Router, config.Store.Participants(), services.Among(config.Catalog))}
}

// admit gives a call its deadline and its room, or refuses it at once.
func (s *Service) admit(ctx context.Context, timeoutMs uint32, bytes int) (context.Context, func(), error) {
	timeout, err := duration("timeout_ms", timeoutMs, api.DefaultTimeout)
	if err != nil {
		return nil, nil, err
	}
	weight := int64(callBytes + bytes)
	if !s.admission.TryAcquire(weight) {
		return nil, nil, status.Error(codes.ResourceExhausted, "the node has too many requests under way; try again later")
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() { cancel(); s.admission.Release(weight) }, nil
}

func duration(field string, ms uint32, fallback time.Duration) (time.Duration, error) {
	d := time.Duration(ms) * time.Millisecond
	if d > api.MaxTimeout {
		return 0, status.Errorf(codes.InvalidArgument, "%s is %d; the limit is %d", field, ms, api.MaxTimeout.Milliseconds())
	}
	if d == 0 {
		return fallback, nil
	}
	return d, nil
}

// age is the caller's, if it is a retry, and otherwise now.
func (s *Service) age(given int64) time.Duration {
	if now := s.clock.Estimate(); given <= 0 || time.Duration(given) > now {
		return now
	}
	return time.Duration(given)
}

// checkID waits for the clock, which all that follows needs.
func (s *Service) checkID(ctx context.Context, id fsm.ID) error {
	if err := s.clock.Wait(ctx); err != nil {
		return unavailable(err)
	}
	if id.Expires > s.clock.Estimate()+maxIDLife {
		if !s.clock.Fresh() {
			return unavailable(errors.New("this node has lost track of cluster time; it may be cut off from the coordinator"))
		}
		return status.Errorf(codes.InvalidArgument,
			"the id expires more than %v from now, so it was not made from this cluster's time", maxIDLife)
	}
	return nil
}

// GetClock implements api.DecreeServer.
func (s *Service) GetClock(ctx context.Context, _ *api.GetClockRequest) (*api.Clock, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.clock.Wait(ctx); err != nil {
		return nil, unavailable(err)
	}
	return &api.Clock{NowNs: int64(s.clock.Estimate()), Cluster: s.Charter.GetCluster(), Leading: s.Router.Guess() == s.Node}, nil
}

func answerOf(result rm.Result, name string) *api.Answer {
	return &api.Answer{Outcome: result.Outcome, Name: name, Replayed: result.Replayed,
		Cause: result.Refusal.GetCause(), Reason: result.Refusal.GetReason(), Operation: result.Refusal.GetOperation()}
}

func invalid(err error) error { return status.Error(codes.InvalidArgument, err.Error()) }

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

// unsettled is for an operator's change that was sent to the coordinator, and not answered.
func unsettled(err error) error {
	return status.Errorf(codes.DeadlineExceeded, "%v; the change may yet take effect", err)
}

// maybeDone is for an objection that may be to the work of the node's own first try.
func maybeDone(doubt error, objection string) error {
	return status.Errorf(codes.DeadlineExceeded, "%v, and may have made the change; the next was refused: %s", doubt, objection)
}
