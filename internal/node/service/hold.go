package service

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
)

// A hold, to a client, is the snapshot's least timestamp, a dot, and the wire.Hold that is to release it.

func checkSources(resources []string) error {
	if len(resources) == 0 || len(resources) > api.MaxSQLBranches {
		return fmt.Errorf("a hold names %d resources; it takes from 1 to %d", len(resources), api.MaxSQLBranches)
	}
	for _, name := range resources {
		if err := xa.CheckResourceName(name); err != nil {
			return err
		}
	}
	return nil
}

// HoldCommits implements api.DecreeServer.
func (s *snapshots) HoldCommits(ctx context.Context, request *api.HoldCommitsRequest) (*api.CommitHold, error) {
	if err := checkSources(request.GetResources()); err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := s.admitSnapshot(ctx, request.GetTimeoutMs())
	if err != nil {
		return nil, err
	}
	defer done()
	for _, name := range request.GetResources() {
		if _, known := s.catalog.Known(name); known {
			continue
		}
		if _, err := s.catalog.Find(ctx, name); err != nil {
			return nil, unfound(name, err)
		}
	}
	// Taken before the hold, which a shard that is down must not prolong.
	at, err := s.store.Present(ctx)
	if err != nil {
		return nil, unserved(err)
	}
	hold := &wire.Hold{Id: s.clock.NewID(0).High, Resources: request.GetResources()}
	result, err := s.router.Command(ctx, route.Coordinator, &wire.Command{Kind: &wire.Command_Hold{Hold: hold}})
	if err != nil {
		return nil, unavailable(err)
	}
	answer := result.GetCoordinator()
	if answer.GetObjection() != "" {
		return nil, status.Error(codes.Aborted, answer.GetObjection())
	}
	release := &wire.Hold{Id: hold.GetId(), Resources: hold.GetResources(), Mark: answer.GetMark()}
	held := &api.CommitHold{Hold: s.timestamps.FormatAt(at) + "." + base64.RawURLEncoding.EncodeToString(fsm.Pack(nil, release))}
	for _, binding := range answer.GetBindings()[:len(hold.GetResources())] {
		held.Sources = append(held.Sources, &api.CommitHold_Source{Resource: binding.GetResource(), Mysql: binding.GetDatabase() == api.Database_mysql,
			Begin: xa.BeginSnapshot(binding.GetDatabase()), ProofQuery: xa.ProofQuery(binding.GetDatabase())})
	}
	return held, nil
}

func (s *snapshots) parseHold(text string) (*wire.Hold, error) {
	var hold wire.Hold
	at, encoded, _ := strings.Cut(text, ".")
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &hold) != nil || checkSources(hold.GetResources()) != nil {
		return nil, errors.New("the hold is not one that HoldCommits returned")
	}
	hold.Timestamp, err = s.timestamps.ParseAt(at)
	return &hold, err
}

// ReleaseCommits implements api.DecreeServer.
func (s *snapshots) ReleaseCommits(ctx context.Context, request *api.ReleaseCommitsRequest) (*api.Snapshot, error) {
	ctx, done, err := s.admitSnapshot(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	hold, err := s.parseHold(request.GetHold())
	if err != nil {
		return nil, badInput(err)
	}
	result, err := s.router.Command(ctx, route.Coordinator, &wire.Command{Kind: &wire.Command_Release{Release: hold}})
	switch answer, proofs := result.GetCoordinator(), request.GetProofs(); {
	case err != nil:
		return nil, unavailable(err)
	case len(proofs) != len(hold.GetResources()):
		return nil, invalid(fmt.Errorf("the hold has ended with no snapshot: it has %d sources, and the release %d proofs", len(hold.GetResources()), len(proofs)))
	case answer.GetTimestamp() == 0:
		return nil, status.Errorf(codes.Aborted, "the hold was broken: it lasted more than %v, or a leader or a database's server has changed", api.MaxHold)
	default:
		for i, binding := range answer.GetBindings()[:len(proofs)] {
			if err := xa.CheckProof(proofs[i], binding.GetIdentity(), answer.GetPrimaries()[i].GetServer()); err != nil {
				return nil, status.Errorf(codes.FailedPrecondition, "%s: %v", binding.GetResource(), err)
			}
		}
		return s.fix(ctx, answer.GetTimestamp(), false)
	}
}
