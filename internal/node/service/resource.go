package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/txnmgr"
)

// resources is the part about SQL databases.
type resources struct {
	*base
	manager *txnmgr.Manager
	catalog *database.Catalog
}

// describeTimeout lets every node try the database once.
const describeTimeout = 5 * time.Second

// GetResource implements api.DecreeServer.
func (s *resources) GetResource(ctx context.Context, request *api.GetResourceRequest) (*api.Resource, error) {
	ctx, done, err := s.admit(ctx, uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.describeResource(ctx, request.GetName())
}

func (s *resources) describeResource(ctx context.Context, name string) (*api.Resource, error) {
	if err := xa.CheckResourceName(name); err != nil {
		return nil, invalid(err)
	}
	resource, err := s.catalog.Find(ctx, name)
	var description *api.Resource
	if err == nil {
		description, err = resource.Describe(ctx)
	}
	if err != nil {
		return nil, unfound(name, err)
	}
	return description, nil
}

func unfound(name string, err error) error {
	if errors.Is(err, database.ErrUnknownResource) {
		return status.Errorf(codes.NotFound, "the cluster knows no resource %q; run decree resource add %s=URL", name, name)
	}
	return unavailable(err)
}

// Enlist implements api.DecreeServer.
func (s *resources) Enlist(ctx context.Context, request *api.EnlistRequest) (*api.Enlistment, error) {
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	resource, err := s.describeResource(ctx, request.GetResource())
	if err != nil {
		return nil, err
	}
	if err := xa.Admit(resource, request.GetIdentity(), request.GetRole()); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	id := database.BranchID(s.clusterConfig.GetCluster(), resource.GetName(), fsm.BranchID{Attempt: t.ID, Number: s.clock.NewID(0).High})
	enlistment := &api.Enlistment{Begin: []string{id.Begin(resource.GetDatabase())}, Prepare: []string{id.Prepare(resource.GetDatabase())},
		Branch: &api.Branch{Resource: resource.GetName(), Identity: resource.GetIdentity(), Number: id.Number}}
	if resource.GetDatabase() == api.Database_mysql {
		enlistment.Prepare = slices.Insert(enlistment.Prepare, 0, id.End())
	}
	return enlistment, nil
}

// ForgetResource implements api.DecreeServer.
func (s *resources) ForgetResource(ctx context.Context, request *api.ForgetResourceRequest) (*api.ForgetResourceResponse, error) {
	if err := xa.CheckResourceName(request.GetResource()); err != nil {
		return nil, invalid(err)
	}
	if err := s.checkVacant(ctx, request); err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.administer(ctx, &wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: request.GetResource()}}}); err != nil {
		return nil, err
	}
	if settings, err := s.settings(ctx); err == nil && settings.GetVersion() > 0 {
		s.awaitSpread(ctx, settings.GetVersion())
	}
	return &api.ForgetResourceResponse{}, nil
}

// checkVacant looks for what the log does not know of: branches that have not voted, or have aborted.
func (s *resources) checkVacant(ctx context.Context, request *api.ForgetResourceRequest) error {
	ctx, done, err := s.admit(ctx, uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return err
	}
	defer done()
	if _, err := s.catalog.Refresh(ctx); err != nil {
		return unavailable(err)
	}
	resource, bound := s.catalog.Known(request.GetResource())
	if !bound {
		return nil // the log says so
	}
	ctx, cancel := brief(ctx)
	defer cancel()
	switch prepared, err := resource.Prepared(ctx); {
	case len(prepared) > 0:
		return status.Errorf(codes.FailedPrecondition, "%d branches are still prepared in %s", len(prepared), resource.Name())
	case err != nil && !request.GetForce():
		return status.Errorf(codes.FailedPrecondition, "no node reaches the database that the cluster knows as %s, so a branch may be left there; "+
			"if it has none whose id starts with decree1:%s, or is lost for good, use --force", resource.Name(), s.clusterConfig.GetCluster())
	default:
		return nil
	}
}

func (s *resources) administer(ctx context.Context, command *wire.Command) error {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return err
	}
	defer done()
	result, doubt, err := s.router.Change(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Command{Command: command}})
	switch objection := result.GetCoordinator().GetObjection(); {
	case err != nil:
		return unsettled(err)
	case objection == "":
		return nil
	case doubt != nil:
		return maybeDone(doubt, objection)
	default:
		return status.Error(codes.FailedPrecondition, objection)
	}
}
