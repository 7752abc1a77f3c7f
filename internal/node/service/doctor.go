package service

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/outbox"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// doctor is the part that checks the set-up of databases and relays, from every node.
type doctor struct {
	*base
	catalog *database.Catalog
	relays  relays
}

// Diagnose implements api.DecreeServer.
func (s *doctor) Diagnose(ctx context.Context, _ *api.DiagnoseRequest) (*api.Diagnosis, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	brief, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	for _, resource := range s.catalog.All() {
		_, _ = s.catalog.Find(brief, resource.Name()) // a failure shows in the findings
	}
	resources, nodes := s.catalog.All(), s.router.Nodes()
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

// diagnoseRelays has a node check every relay. One that is down, or has no replica of the coordinator, runs none.
func (s *doctor) diagnoseRelays(ctx context.Context, node string) []*api.Finding {
	result, _ := s.router.CallNode(ctx, node, outbox.Call(&wire.OutboxCall{Kind: &wire.OutboxCall_Diagnose{Diagnose: true}}))
	return result.GetOutbox().GetFindings()
}

// diagnoseUnrelayed finds nothing while the coordinator has no leader to list the relays.
func (s *doctor) diagnoseUnrelayed(ctx context.Context) []*api.Finding {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	list, _ := s.relays.ListRelays(ctx, &api.ListRelaysRequest{})
	return outbox.DiagnoseUnrelayed(list.GetUnrelayed(), s.node)
}

// diagnoseLevel tells of a cluster that is part of the way through an upgrade.
func (s *doctor) diagnoseLevel(ctx context.Context, resources []database.Resource) (findings []*api.Finding) {
	if s.router.Level() >= fsm.Level2 {
		return nil
	}
	awaited := s.awaited(ctx)
	for _, resource := range resources {
		findings = append(findings, &api.Finding{Resource: resource.Name(), Node: s.node, Check: "feature level",
			Detail: "a fail-over can split a commit until the cluster is at level 2, which waits for " + awaited,
			Mend:   "start every member with this version"})
	}
	return findings
}
