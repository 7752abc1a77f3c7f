package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/wire"
)

const (
	// maxLoggedURLs keeps the settings small, since every node reads them twice a second.
	maxLoggedURLs = 128
	// probeTimeout is longer than a node waits for a database, so that only a silent node runs into it.
	probeTimeout = 4 * time.Second

	loggingURLs = "a change of the resources, other than by --resource,"
)

func putURL(settings *wire.Settings, resource *wire.ResourceUrl) error {
	if logged := coordinator.LoggedURL(settings, resource.GetName()); logged != nil {
		logged.Url = resource.GetUrl()
		return nil
	}
	if len(settings.GetResources()) >= maxLoggedURLs {
		return status.Errorf(codes.FailedPrecondition, "the log has %d resources, which is the limit; see decree resource forget", maxLoggedURLs)
	}
	settings.Resources = append(settings.Resources, resource)
	slices.SortFunc(settings.Resources, func(a, b *wire.ResourceUrl) int { return strings.Compare(a.GetName(), b.GetName()) })
	return nil
}

// ListResources implements api.ClusterServer.
func (c Cluster) ListResources(ctx context.Context, _ *api.ListResourcesRequest) (*api.ResourceList, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	settings, err := c.settingsAndBindings(ctx)
	if err != nil {
		return nil, err
	}
	return c.resourceList(settings), nil
}

// settingsAndBindings leaves the bindings in the catalog.
func (c Cluster) settingsAndBindings(ctx context.Context) (*wire.Settings, error) {
	if _, err := c.catalog.Refresh(ctx); err != nil {
		return nil, unavailable(err)
	}
	return c.settings(ctx)
}

func (c Cluster) resourceList(settings *wire.Settings) *api.ResourceList {
	entries := map[string]*api.ResourceEntry{}
	for name, db := range c.flagged {
		entries[name] = &api.ResourceEntry{Name: name, Url: db.Shown, Source: api.ResourceEntry_flag}
	}
	for _, each := range settings.GetResources() {
		entries[each.GetName()] = &api.ResourceEntry{Name: each.GetName(), Url: each.GetUrl(), Source: api.ResourceEntry_log}
	}
	for _, bound := range c.catalog.Bound() {
		entry := cmp.Or(entries[bound.Name()], &api.ResourceEntry{Name: bound.Name()})
		entries[bound.Name()], entry.Identity = entry, bound.Binding.GetIdentity()
	}
	return &api.ResourceList{Resources: slices.SortedFunc(maps.Values(entries), func(a, b *api.ResourceEntry) int { return strings.Compare(a.GetName(), b.GetName()) })}
}

// AddResource implements api.ClusterServer.
func (c Cluster) AddResource(ctx context.Context, request *api.AddResourceRequest) (*api.ResourceList, error) {
	resource := &wire.ResourceUrl{Name: request.GetName(), Url: request.GetUrl()}
	return c.logURL(ctx, resource, request.GetForce(), func(logged *wire.ResourceUrl) error {
		if logged != nil && logged.GetUrl() != resource.GetUrl() {
			return status.Errorf(codes.FailedPrecondition, "%s has another URL already; to change it, run decree resource set", resource.GetName())
		}
		return nil
	})
}

// SetResource implements api.ClusterServer.
func (c Cluster) SetResource(ctx context.Context, request *api.SetResourceRequest) (*api.ResourceList, error) {
	name := request.GetName()
	return c.logURL(ctx, &wire.ResourceUrl{Name: name, Url: request.GetUrl()}, request.GetForce(), func(logged *wire.ResourceUrl) error {
		_, flagged := c.flagged[name]
		if _, bound := c.catalog.Known(name); logged == nil && !flagged && !bound {
			return status.Errorf(codes.NotFound, "the cluster knows no resource %q; run decree resource add %[1]s=URL", name)
		}
		return nil
	})
}

// logURL logs a URL, unless object refuses what the log has under the name. That may be nil.
func (c Cluster) logURL(ctx context.Context, resource *wire.ResourceUrl, force bool, object func(logged *wire.ResourceUrl) error) (*api.ResourceList, error) {
	name := resource.GetName()
	if err := cmp.Or(dburl.CheckName(name), dburl.CheckLogged(resource.GetUrl())); err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	if c.router.Level() < fsm.Level2 {
		return nil, c.tooEarly(ctx, loggingURLs)
	}
	settings, err := c.settingsAndBindings(ctx)
	if err != nil {
		return nil, err
	}
	if err := object(coordinator.LoggedURL(settings, name)); err != nil {
		return nil, err
	}
	if !force {
		if err := c.probe(ctx, resource); err != nil {
			return nil, err
		}
	}
	settings, err = c.configure(ctx, loggingURLs, func(settings *wire.Settings) error {
		if err := object(coordinator.LoggedURL(settings, name)); err != nil {
			return err
		}
		return putURL(settings, resource)
	})
	if err != nil {
		return nil, err
	}
	binding, cancel := brief(ctx)
	defer cancel()
	_, _ = c.catalog.Find(binding, name) // the list shows a name that is not bound, and the nodes keep trying
	return c.resourceList(settings), nil
}

// probe has each node try a URL. One that does not answer is no obstacle.
func (c Cluster) probe(ctx context.Context, resource *wire.ResourceUrl) error {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	bound, _ := c.catalog.Known(resource.GetName())
	nodes := c.router.Nodes()
	reports := make([]*wire.ResourceTask_Report, len(nodes))
	var probes sync.WaitGroup
	for i, node := range nodes {
		probes.Go(func() {
			result, _ := c.router.CallNode(probing, node, &wire.Call{Kind: &wire.Call_Probe{Probe: &wire.Probe{
				Resource: resource, Identity: bound.Binding.GetIdentity(), Primary: bound.Primary}}})
			reports[i] = result.GetReport()
		})
	}
	probes.Wait()
	if objections := objectionsOf(nodes, reports); len(objections) > 0 {
		return status.Errorf(codes.FailedPrecondition, "the nodes cannot use that URL for %s, so it was not logged (--force logs it anyway):\n%s",
			resource.GetName(), strings.Join(objections, "\n"))
	}
	return nil
}

// objectionsOf has a line for each refusal, with the nodes that gave it. It also objects if they reach different databases.
func objectionsOf(nodes []string, reports []*wire.ResourceTask_Report) (lines []string) {
	refusals, reached := map[string][]string{}, map[string][]string{}
	for i, report := range reports {
		if refusal := report.GetRefusal(); refusal != "" {
			refusals[refusal] = append(refusals[refusal], nodes[i])
		} else if report != nil {
			what := "it leads to the database " + report.GetIdentity()
			reached[what] = append(reached[what], nodes[i])
		}
	}
	if len(reached) > 1 {
		maps.Copy(refusals, reached)
	}
	for what, who := range refusals {
		lines = append(lines, fmt.Sprintf("%s: %s", strings.Join(who, ","), what))
	}
	slices.Sort(lines)
	return lines
}
