package service

import (
	"context"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/metrics"
)

// The calls that do a client's work are timed, counted and traced here, whichever port they came by.

// Execute implements api.DecreeServer.
func (s *transactions) Execute(ctx context.Context, request *api.ExecuteRequest) (*api.Answer, error) {
	call := metrics.CallRead
	writes := request.GetName() != "" || len(request.GetBranches()) > 0 || slices.ContainsFunc(request.GetOperations(), (*api.Operation).Writes)
	if writes {
		call = metrics.CallWrite
	}
	ctx, o := observe(ctx, call, spanPrefix+"Execute")
	answer, err := s.execute(ctx, request)
	if o.end(answer, err); writes && err == nil {
		metrics.Told(answer)
	}
	return answer, err
}

// Begin implements api.DecreeServer.
func (s *transactions) Begin(ctx context.Context, request *api.BeginRequest) (*api.BeginResponse, error) {
	ctx, o := observe(ctx, metrics.CallBegin, spanPrefix+"Begin")
	response, err := s.begin(ctx, request)
	o.Set("decree.transaction", response.GetTransaction())
	if o.end(response.GetEnded(), err); response.GetEnded() != nil {
		metrics.Told(response.GetEnded())
	}
	return response, err
}

// Prepare implements api.DecreeServer.
func (s *transactions) Prepare(ctx context.Context, request *api.PrepareRequest) (*api.PrepareResponse, error) {
	ctx, o := observe(ctx, metrics.CallPrepare, spanPrefix+"Prepare")
	response, err := s.prepare(ctx, request)
	o.end(response.GetEnded(), err)
	return response, err
}

// Try implements api.DecreeServer.
func (s *transactions) Try(ctx context.Context, request *api.TryRequest) (*api.TryResponse, error) {
	ctx, o := observe(ctx, metrics.CallTry, spanPrefix+"Try")
	response, err := s.try(ctx, request)
	o.end(response.GetEnded(), err)
	return response, err
}

// Commit implements api.DecreeServer.
func (s *transactions) Commit(ctx context.Context, request *api.CommitRequest) (*api.Answer, error) {
	ctx, o := observe(ctx, metrics.CallCommit, spanPrefix+"Commit")
	answer, err := s.commitOpen(ctx, request)
	if o.end(answer, err); err == nil {
		metrics.Told(answer)
	}
	return answer, err
}

// Abort implements api.DecreeServer.
func (s *transactions) Abort(ctx context.Context, request *api.AbortRequest) (*api.Answer, error) {
	ctx, o := observe(ctx, metrics.CallAbort, spanPrefix+"Abort")
	answer, err := s.abort(ctx, request)
	// Callers defer an Abort, so one follows most commits.
	if o.end(answer, err); answer.GetOutcome() == api.Outcome_aborted {
		metrics.Told(answer)
	}
	return answer, err
}
