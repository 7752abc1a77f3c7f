package service

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

func (s *transactions) try(ctx context.Context, request *api.TryRequest) (*api.TryResponse, error) {
	reservation, err := s.services.Reserve(request)
	if err != nil {
		return nil, invalid(err)
	}
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), request.GetTimeoutMs(), proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	number := s.clock.NewID(0).High
	if request.GetNonce() != "" {
		sum := sha256.Sum256(append(reservation.Digest(), request.GetNonce()...))
		number = binary.BigEndian.Uint64(sum[:])
	}
	work := txnmgr.Work{Parts: []rm.Part{reservation}, Review: func() *wire.Refusal { return nil }}
	if ended := s.manager.Prepare(ctx, t, number, work); ended != nil {
		return &api.TryResponse{Ended: answerOf(*ended, "")}, nil
	}
	receipt, err := proto.Marshal(&wire.Receipt{Attempt: t.ID.Wire(), Branches: []*wire.BranchVote{{Participant: tcc.Name, Number: number}}})
	return &api.TryResponse{Receipt: base64.RawURLEncoding.EncodeToString(receipt), Result: reservation.Result}, err
}
