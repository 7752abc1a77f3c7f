package service

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
)

// snapshots is the part that takes and keeps snapshots, of the shards and of SQL databases (hold.go).
type snapshots struct {
	*base
	store   *kv.Store
	catalog *database.Catalog
}

var errEmptyTimestamp = errors.New("the timestamp is empty")

// badInput is invalid, but for a timestamp that another node may know better.
func badInput(err error) error {
	if errors.Is(err, kv.ErrAhead) {
		return unavailable(err)
	}
	return invalid(err)
}

func unserved(err error) error {
	if errors.Is(err, kv.ErrTooOld) {
		return status.Error(codes.OutOfRange, err.Error())
	}
	return unavailable(err)
}

// admitSnapshot is admit for a call that needs level 2 and cluster time.
func (s *snapshots) admitSnapshot(ctx context.Context, timeoutMs uint32) (context.Context, func(), error) {
	ctx, done, err := s.admitID(ctx, fsm.ID{}, timeoutMs, 0)
	if err != nil || s.router.Level() >= fsm.Level2 {
		return ctx, done, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return nil, nil, s.tooEarly(ctx, "a snapshot")
}

// TakeSnapshot implements api.DecreeServer.
func (s *snapshots) TakeSnapshot(ctx context.Context, request *api.TakeSnapshotRequest) (*api.Snapshot, error) {
	ctx, done, err := s.admitSnapshot(ctx, request.GetTimeoutMs())
	if err != nil {
		return nil, err
	}
	defer done()
	at, err := s.store.Present(ctx)
	if err != nil {
		return nil, unserved(err)
	}
	return s.fix(ctx, at, false)
}

// KeepSnapshot implements api.DecreeServer.
func (s *snapshots) KeepSnapshot(ctx context.Context, request *api.KeepSnapshotRequest) (*api.Snapshot, error) {
	ctx, done, err := s.admitSnapshot(ctx, request.GetTimeoutMs())
	if err != nil {
		return nil, err
	}
	defer done()
	if request.GetAt() == "" {
		return nil, invalid(errEmptyTimestamp)
	}
	at, err := s.timestamps.ParseAt(request.GetAt())
	if err != nil {
		return nil, badInput(err)
	}
	return s.fix(ctx, at, true)
}

func (s *snapshots) fix(ctx context.Context, at uint64, keep bool) (*api.Snapshot, error) {
	life, err := s.store.Fix(ctx, at, keep)
	if err != nil {
		return nil, unserved(err)
	}
	return &api.Snapshot{At: s.timestamps.FormatAt(at), LifeMs: wire.Capped(life.Milliseconds())}, nil
}

// Lock implements api.DecreeServer.
func (s *snapshots) Lock(ctx context.Context, request *api.LockRequest) (*api.LockResponse, error) {
	var reads []*api.Operation
	for _, key := range request.GetKeys() {
		reads = append(reads, &api.Operation{Kind: &api.Operation_Get{Get: &api.Get{Key: key}}})
	}
	for _, prefix := range request.GetPrefixes() {
		reads = append(reads, &api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: prefix}}})
	}
	plan, err := s.store.Plan(reads, 0)
	if _, known := api.LockRequest_Action_name[int32(request.GetAction())]; !known || request.GetAgeNs() <= 0 {
		err = errors.New("a lock needs an age_ns above 0, and the action take, renew or release")
	}
	if err != nil {
		return nil, invalid(err)
	}
	if s.router.Level() < fsm.Level2 {
		return nil, status.Error(codes.FailedPrecondition, "a lock needs feature level 2")
	}
	ctx, done, err := s.admit(ctx, request.GetTimeoutMs(), proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	// The age stays as given. That of the owner's commit is no greater, so its own locks never hold it back.
	if refusal := plan.Lock(ctx, request.GetOwner(), time.Duration(request.GetAgeNs()), request.GetAction()); refusal != nil {
		return nil, status.Error(codes.Unavailable, refusal.GetReason())
	}
	return &api.LockResponse{}, nil
}

func checkSnapshotRead(request *api.ExecuteRequest, writes bool) error {
	switch {
	case request.At != nil && request.GetAt() == "":
		return invalid(errEmptyTimestamp)
	case request.GetAt() != "" && request.GetSnapshot():
		return invalid(errors.New("give at or snapshot, not both"))
	case writes && (request.GetAt() != "" || request.GetSnapshot()):
		return invalid(errors.New("a request that reads a snapshot can have no write, name or branch"))
	default:
		return nil
	}
}

// observeAfter has the commands of this request carry its timestamp to the shards.
func (s *transactions) observeAfter(request *api.ExecuteRequest) error {
	if _, err := s.timestamps.ParseAt(request.GetAfter()); err != nil {
		return badInput(err)
	}
	return nil
}

func (s *transactions) readSnapshot(ctx context.Context, j *job, request *api.ExecuteRequest) (rm.Result, error) {
	present := func() (rm.Result, error) { return s.read(ctx, j, s.age(request.GetAgeNs())) }
	if request.GetSnapshot() && s.router.Level() < fsm.Level2 {
		return present()
	}
	at, err := s.timestamps.ParseAt(request.GetAt())
	if err != nil {
		return rm.Result{}, badInput(err)
	}
	if at != 0 && j.ChecksVersions() {
		return rm.Result{}, invalid(errors.New("a check of a version is about the present, and cannot go with at"))
	}
	seen, err := j.ReadAt(ctx, at)
	switch {
	case at == 0 && errors.Is(err, kv.ErrClosed):
		return present()
	case err != nil:
		return rm.Result{}, unserved(err)
	case seen.Refusal == nil:
		seen.Refusal = j.review()
	}
	j.outdated = seen.Outdated
	return readResult(rm.Decided(&wire.Decision{Refusal: seen.Refusal, Timestamp: seen.At}, false))
}
