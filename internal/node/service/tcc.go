package service

import (
	"context"
	"encoding/base64"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// Try implements api.DecreeServer.
func (s *transactions) Try(ctx context.Context, request *api.TryRequest) (response *api.TryResponse, err error) {
	ctx, o := observe(ctx, metrics.CallTry, spanPrefix+"Try")
	defer func() { o.end(response.GetEnded(), err, false) }()

	if err := s.services.Ready(ctx); err != nil {
		return nil, unavailable(err)
	}
	reservation, err := s.services.Reserve(request)
	if err != nil {
		return nil, invalid(err)
	}
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), request.GetTimeoutMs(), proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	number := s.branchNumber(request.GetNonce(), reservation.Digest)
	work := txnmgr.Work{Parts: txnmgr.Only(reservation)}
	if ended := s.manager.Prepare(ctx, t, number, work); ended != nil {
		return &api.TryResponse{Ended: s.answerOf(*ended, "")}, nil
	}
	receipt, err := proto.Marshal(&wire.Receipt{Attempt: t.ID.Wire(), Branches: []*wire.BranchVote{{Participant: tcc.Name, Number: number}}})
	return &api.TryResponse{Receipt: base64.RawURLEncoding.EncodeToString(receipt), Result: reservation.Result}, err
}
