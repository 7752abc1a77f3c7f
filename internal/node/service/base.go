package service

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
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

// base is what every part embeds: the way to the groups, cluster time, and admission.
type base struct {
	api.UnimplementedDecreeServer
	node          string
	clusterConfig *wire.ClusterConfig
	router        *route.Router
	clock         *route.Clock
	timestamps    *kv.Timestamps
	describe      func(ctx context.Context, node string) (*wire.Description, error)
	admission     *semaphore.Weighted
}

// admit gives a call its deadline and its room, or refuses it at once.
func (s *base) admit(ctx context.Context, timeoutMs uint32, bytes int) (context.Context, func(), error) {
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
	return cmp.Or(d, fallback), nil
}

// age is the caller's, if it is a retry, and otherwise now.
func (s *base) age(given int64) time.Duration {
	if now := s.clock.Estimate(); given <= 0 || time.Duration(given) > now {
		return now
	}
	return time.Duration(given)
}

// checkID waits for the clock, which all that follows needs.
func (s *base) checkID(ctx context.Context, id fsm.ID) error {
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
func (s *base) GetClock(ctx context.Context, _ *api.GetClockRequest) (*api.Clock, error) {
	_, done, err := s.admitID(ctx, fsm.ID{}, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	return &api.Clock{NowNs: int64(s.clock.Estimate()), Cluster: s.clusterConfig.GetCluster(), Leading: s.router.Guess() == s.node || roster.Spread(s.router.Roster())}, nil
}

func (s *base) requestID(ctx context.Context, given *api.RequestId) (fsm.ID, error) {
	if given == nil {
		deadline, _ := ctx.Deadline()
		err := s.checkID(ctx, fsm.ID{})
		return s.clock.NewID(time.Until(deadline) + api.IDMargin), err
	}
	nonce := given.GetNonce()
	if len(nonce) != api.NonceBytes || given.GetExpiresNs() <= 0 {
		return fsm.ID{}, status.Errorf(codes.InvalidArgument, "a request id needs an expiry and a nonce of %d bytes", api.NonceBytes)
	}
	id := fsm.ID{Expires: time.Duration(given.GetExpiresNs()),
		High: binary.BigEndian.Uint64(nonce), Low: binary.BigEndian.Uint32(nonce[8:])}
	return id, s.checkID(ctx, id)
}

func (s *base) ageMs(since time.Duration) uint32 {
	return wire.Capped((s.clock.Estimate() - since).Milliseconds())
}

// admitOpen is admit for a call about an open transaction.
func (s *base) admitOpen(ctx context.Context, text string, timeoutMs uint32, bytes int) (context.Context, txnmgr.Open, func(), error) {
	t, err := parseOpen(text)
	if err != nil || t.ID.Coordinator != 0 {
		return nil, t, nil, errNotBegun
	}
	ctx, done, err := s.admitID(ctx, t.ID, timeoutMs, bytes)
	return ctx, t, done, err
}

// admitID is admit and then checkID. With the zero id it only waits for the clock.
func (s *base) admitID(ctx context.Context, id fsm.ID, timeoutMs uint32, bytes int) (context.Context, func(), error) {
	ctx, done, err := s.admit(ctx, timeoutMs, bytes)
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkID(ctx, id); err != nil {
		done()
		return nil, nil, err
	}
	return ctx, done, nil
}
