package service

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/rm/database"
)

// awaited names what keeps the cluster below this build's level.
func (s *Service) awaited(ctx context.Context) string {
	members := s.Router.Roster()
	return cmp.Or(strings.Join(membership.Awaited(members, membership.DescribeAll(ctx, members, s.Describe)), ", "), "the coordinator")
}

// tooEarly is not Unavailable, on which a client would go on to a node of the old release.
func (s *Service) tooEarly(ctx context.Context, feature string) error {
	return status.Errorf(codes.FailedPrecondition, "%s needs feature level 2, which waits for %s", feature, s.awaited(ctx))
}

// level2Feature names something in a definition that the first release would refuse, or run otherwise.
func (s *Service) level2Feature(d definition.Definition) string {
	switch {
	case d.Unexpanded:
		return `a ${ in a definition without "template": true`
	case d.Plan.GetInput() != "" || len(d.Plan.GetLabels()) > 0:
		return "a saga with input or labels"
	case d.Plan.GetRetention() > s.Charter.GetPlan().GetNameRetention():
		return "a retention beyond the cluster's"
	}
	for _, step := range d.Plan.GetSteps() {
		if step.GetAction().GetMethod()+step.GetCompensation().GetMethod() != "" ||
			len(step.GetAction().GetHeaders())+len(step.GetRefuseOn())+len(step.GetFinalOn()) > 0 {
			return "a step with a method, headers, refuse_on or final_on"
		}
	}
	return ""
}

// diagnoseLevel tells of a cluster that is part of the way through an upgrade.
func (s *Service) diagnoseLevel(ctx context.Context, resources []database.Resource) (findings []*api.Finding) {
	if s.Router.Level() >= fsm.Level2 {
		return nil
	}
	awaited := s.awaited(ctx)
	for _, resource := range resources {
		findings = append(findings, &api.Finding{Resource: resource.Name(), Node: s.Node, Check: "feature level",
			Detail: "a fail-over can split a commit until the cluster is at level 2, which waits for " + awaited,
			Mend:   "start every member with this version"})
	}
	return findings
}
