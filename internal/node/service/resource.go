package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// describeTimeout lets every node try the database once.
const describeTimeout = 5 * time.Second

// GetResource implements api.DecreeServer.
func (s *Service) GetResource(ctx context.Context, request *api.GetResourceRequest) (*api.Resource, error) {
	ctx, done, err := s.admit(ctx, uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.describe(ctx, request.GetName())
}

func (s *Service) describe(ctx context.Context, name string) (*api.Resource, error) {
	if err := xa.CheckResourceName(name); err != nil {
		return nil, invalid(err)
	}
	resource, err := s.Catalog.Find(ctx, name)
	if errors.Is(err, database.ErrUnknownResource) {
		return nil, status.Errorf(codes.NotFound, "the cluster knows no resource %q; start the nodes with --resource %s=URL", name, name)
	}
	var description *api.Resource
	if err == nil {
		description, err = resource.Describe(ctx)
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return description, nil
}

// Enlist implements api.DecreeServer.
func (s *Service) Enlist(ctx context.Context, request *api.EnlistRequest) (*api.Enlistment, error) {
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	resource, err := s.describe(ctx, request.GetResource())
	if err != nil {
		return nil, err
	}
	if err := xa.Admit(resource, request.GetIdentity(), request.GetRole()); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	id := database.BranchID(s.Charter.GetCluster(), resource.GetName(), fsm.BranchID{Attempt: t.ID, Number: s.clock.NewID(0).High})
	enlistment := &api.Enlistment{Begin: []string{id.Begin(resource.GetDatabase())}, Prepare: []string{id.Prepare(resource.GetDatabase())},
		Branch: &api.Branch{Resource: resource.GetName(), Identity: resource.GetIdentity(), Number: id.Number}}
	if resource.GetDatabase() == api.Database_mysql {
		enlistment.Prepare = slices.Insert(enlistment.Prepare, 0, id.End())
	}
	return enlistment, nil
}

// Diagnose implements api.DecreeServer.
func (s *Service) Diagnose(ctx context.Context, _ *api.DiagnoseRequest) (*api.Diagnosis, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	brief, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	for _, resource := range s.Catalog.All() {
		_, _ = s.Catalog.Find(brief, resource.Name()) // a failure shows in the findings
	}
	resources, nodes := s.Catalog.All(), s.Router.Nodes()
	findings := make([][]*api.Finding, len(resources)*len(nodes))
	var checks sync.WaitGroup
	for i := range findings {
		checks.Go(func() { findings[i] = resources[i/len(nodes)].Diagnose(ctx, nodes[i%len(nodes)]) })
	}
	ofRelays := make([][]*api.Finding, len(nodes)+1)
	checks.Go(func() { ofRelays[len(nodes)] = s.diagnoseUnrelayed(ctx) })
	for i, node := range nodes {
		checks.Go(func() { ofRelays[i] = s.diagnoseRelays(ctx, node) })
	}
	ofLevel := s.diagnoseLevel(ctx, resources)
	checks.Wait()
	byRelay := slices.SortedStableFunc(slices.Values(slices.Concat(ofRelays...)), func(a, b *api.Finding) int { return strings.Compare(a.GetRelay(), b.GetRelay()) })
	return &api.Diagnosis{Findings: slices.Concat(slices.Concat(findings...), ofLevel, byRelay)}, nil
}

// ForgetResource implements api.DecreeServer.
func (s *Service) ForgetResource(ctx context.Context, request *api.ForgetResourceRequest) (*api.ForgetResourceResponse, error) {
	if err := xa.CheckResourceName(request.GetResource()); err != nil {
		return nil, invalid(err)
	}
	if err := s.checkVacant(ctx, request); err != nil {
		return nil, err
	}
	return &api.ForgetResourceResponse{}, s.administer(ctx, &wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: request.GetResource()}}})
}

// checkVacant looks for what the log does not know of: branches that have not voted, or have aborted.
func (s *Service) checkVacant(ctx context.Context, request *api.ForgetResourceRequest) error {
	ctx, done, err := s.admit(ctx, uint32(describeTimeout.Milliseconds()), 0)
	if err != nil {
		return err
	}
	defer done()
	if _, err := s.Catalog.Refresh(ctx); err != nil {
		return unavailable(err)
	}
	resource, bound := s.Catalog.Known(request.GetResource())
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
			"if it has none whose id starts with decree1:%s, or is lost for good, use --force", resource.Name(), s.Charter.GetCluster())
	default:
		return nil
	}
}

func (s *Service) administer(ctx context.Context, command *wire.Command) error {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return err
	}
	defer done()
	result, doubt, err := s.Router.Change(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Command{Command: command}})
	switch objection := result.GetRuling().GetObjection(); {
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
