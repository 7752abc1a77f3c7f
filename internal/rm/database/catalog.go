package database

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/wire"
)

// catalogPoll is how soon a node binds a name that is free, and hears of others' bindings.
const catalogPoll = time.Second

// ErrUnknownResource means that no node has bound the name.
var ErrUnknownResource = errors.New("the cluster knows no such resource")

// Catalog is the cluster's resources, as one node knows them.
type Catalog struct {
	router   *route.Router
	agents   map[string]*Agent
	bindings atomic.Pointer[[]*wire.Binding] // as last heard
}

// NewCatalog returns the catalog of a node that has these agents.
func NewCatalog(router *route.Router, agents map[string]*Agent) *Catalog {
	c := &Catalog{router: router, agents: agents}
	c.bindings.Store(new([]*wire.Binding))
	return c
}

// Participant implements rm.Resources.
func (c *Catalog) Participant(binding *wire.Binding) rm.Participant {
	return Resource{binding, c.router}
}

// Named implements rm.Resources.
func (c *Catalog) Named(name string) rm.Participant {
	if resource, bound := c.Known(name); bound {
		return resource
	}
	return nil
}

// Refresh asks the coordinator for the bindings, and returns its whole answer.
func (c *Catalog) Refresh(ctx context.Context) (*wire.Ruling, error) {
	result, err := c.router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Resources: true}}})
	if err == nil {
		c.bindings.Store(new(result.GetRuling().GetBindings()))
	}
	return result.GetRuling(), err
}

// Bound lists the resources as last heard, which needs no coordinator.
func (c *Catalog) Bound() []Resource {
	var resources []Resource
	for _, binding := range *c.bindings.Load() {
		resources = append(resources, Resource{binding, c.router})
	}
	return resources
}

// All is Bound, and this node's resources that are not, with no identity.
func (c *Catalog) All() []Resource {
	resources := c.Bound()
	for _, name := range slices.Sorted(maps.Keys(c.agents)) {
		if _, bound := c.Known(name); !bound {
			resources = append(resources, Resource{&wire.Binding{Resource: name, Database: c.agents[name].kind}, c.router})
		}
	}
	return resources
}

// Known returns a resource as last heard.
func (c *Catalog) Known(name string) (Resource, bool) {
	for _, resource := range c.Bound() {
		if resource.Name() == name {
			return resource, true
		}
	}
	return Resource{}, false
}

// Find returns a resource as it is now. It binds the name if that is free and this node can.
func (c *Catalog) Find(ctx context.Context, name string) (Resource, error) {
	if _, err := c.Refresh(ctx); err != nil {
		return Resource{}, err
	}
	if resource, bound := c.Known(name); bound {
		return resource, nil
	}
	agent := c.agents[name]
	if agent == nil {
		return Resource{}, ErrUnknownResource
	}
	binding, err := agent.Binding(ctx)
	if err != nil {
		return Resource{}, fmt.Errorf("the nodes cannot use %s yet: %w", name, err)
	}
	result, err := c.router.Command(ctx, route.Coordinator, &wire.Command{Kind: &wire.Command_Bind{Bind: binding}})
	if err != nil {
		return Resource{}, err
	}
	_, err = c.Refresh(ctx)
	return Resource{result.GetRuling().GetBindings()[0], c.router}, err
}

// Run keeps the catalog current and this node's resources bound, until the context ends.
func (c *Catalog) Run(ctx context.Context, logger *slog.Logger) {
	var tenders sync.WaitGroup
	for name, agent := range c.agents {
		tenders.Go(func() { c.tend(ctx, agent, logger.With("resource", name)) })
	}
	for ok := true; ok; ok = pace.Pause(ctx, catalogPoll) {
		_, _ = c.Refresh(ctx) // it fails only when the context ends
	}
	tenders.Wait()
}

// tend binds a resource whenever its name is free, and reports at the start what is wrong with it.
func (c *Catalog) tend(ctx context.Context, agent *Agent, logger *slog.Logger) {
	for first := true; first || pace.Pause(ctx, catalogPoll); first = false {
		resource, bound := c.Known(agent.name)
		if !bound {
			var err error
			if resource, err = c.Find(ctx, agent.name); err != nil && first && ctx.Err() == nil {
				logger.Warn("resource is not bound; trying on", "error", err)
				continue
			}
		}
		if !first {
			continue
		}
		check, cancel := context.WithTimeout(ctx, errandTimeout)
		for _, finding := range agent.diagnose(check, resource.Binding.GetIdentity()) {
			if !finding.GetOk() && ctx.Err() == nil {
				logger.Warn("resource fails a check", "check", finding.GetCheck(), "detail", finding.GetDetail(), "mend", finding.GetMend())
			}
		}
		cancel()
	}
}
