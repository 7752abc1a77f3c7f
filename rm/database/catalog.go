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

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// catalogPoll is how soon a node binds a name that is free, and hears of others' bindings.
const catalogPoll = time.Second

const (
	// followTimeout is how long recovery may take to log a new server.
	followTimeout = connectionLife + time.Second
	followPoll    = 50 * time.Millisecond
)

// ErrUnknownResource means that no node has bound the name.
var ErrUnknownResource = errors.New("the cluster knows no such resource")

// Catalog is the cluster's resources, as one node knows them.
type Catalog struct {
	router *route.Router
	agents atomic.Pointer[map[string]*Agent] // replaced, never changed
	bound  atomic.Pointer[[]Resource]        // as last heard
	// confirmations has a *sharedListing for each resource's name.
	confirmations sync.Map
}

// NewCatalog returns the catalog of a node that has these agents.
func NewCatalog(router *route.Router, agents map[string]*Agent) *Catalog {
	c := &Catalog{router: router}
	c.SetAgents(agents)
	c.bound.Store(new([]Resource))
	return c
}

// SetAgents replaces this node's agents. The caller must not change the map afterwards.
func (c *Catalog) SetAgents(agents map[string]*Agent) { c.agents.Store(&agents) }

// Agent is this node's for a resource, or nil. A resource gets a new one when its URL changes.
func (c *Catalog) Agent(name string) *Agent { return (*c.agents.Load())[name] }

// Database implements rm.Resources.
func (c *Catalog) Database(binding *wire.Binding, primary *wire.Primary) rm.Database {
	return Resource{binding, primary, c.router}
}

// OpenPool returns further connections to one of this node's resources, which the caller closes.
func (c *Catalog) OpenPool(name string, size int) (*Pool, error) {
	agent := c.Agent(name)
	if agent == nil {
		return nil, fmt.Errorf("the node has no resource %s; run decree resource add %[1]s=URL", name)
	}
	db := agent.db
	db.DB = db.Another()
	return newPool(name, db, agent.dialect, size), nil
}

// Named implements rm.Resources.
func (c *Catalog) Named(name string) rm.Participant {
	if resource, bound := c.Known(name); bound {
		return resource
	}
	return nil
}

// Refresh asks the coordinator for the bindings, and returns its whole answer.
func (c *Catalog) Refresh(ctx context.Context) (*wire.CoordinatorAnswer, error) {
	return c.lookup(ctx, &wire.Lookup{Resources: true})
}

// update is Refresh without the heuristics, of which a fail-over can leave many.
func (c *Catalog) update(ctx context.Context) error {
	_, err := c.lookup(ctx, &wire.Lookup{Resources: true, SkipHeuristics: c.router.Level() >= fsm.Level2})
	return err
}

func (c *Catalog) lookup(ctx context.Context, lookup *wire.Lookup) (*wire.CoordinatorAnswer, error) {
	result, err := c.router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: lookup}})
	if err != nil {
		return nil, err
	}
	var resources []Resource
	for i, binding := range result.GetCoordinator().GetBindings() {
		resources = append(resources, Resource{Binding: binding, Router: c.router})
		if primaries := result.GetCoordinator().GetPrimaries(); i < len(primaries) {
			resources[i].Primary = primaries[i]
		}
	}
	c.bound.Store(&resources)
	return result.GetCoordinator(), nil
}

// AwaitServer gives recovery a moment to log a server that a vote names. The log refuses a vote
// from any other than its primary, and an application may find a new one before the nodes do.
func (c *Catalog) AwaitServer(ctx context.Context, name, server string) {
	if resource, _ := c.Known(name); resource.Primary.GetServer() == server {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	for c.update(ctx) == nil {
		if resource, bound := c.Known(name); !bound || resource.Primary.GetServer() == server || !pace.Pause(ctx, followPoll) {
			return
		}
	}
}

// Bound lists the resources as last heard, which needs no coordinator. The caller must not change the list.
func (c *Catalog) Bound() []Resource { return slices.Clip(*c.bound.Load()) }

// All is Bound, and this node's resources that are not, with no identity.
func (c *Catalog) All() []Resource {
	resources, agents := c.Bound(), *c.agents.Load()
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		if _, bound := c.Known(name); !bound {
			resources = append(resources, Resource{Binding: &wire.Binding{Resource: name, Database: agents[name].Kind()}, Router: c.router})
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
	if err := c.update(ctx); err != nil {
		return Resource{}, err
	}
	if resource, bound := c.Known(name); bound {
		return resource, nil
	}
	agent := c.Agent(name)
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
	if objection := result.GetCoordinator().GetObjection(); objection != "" {
		return Resource{}, errors.New(objection)
	}
	return c.Find(ctx, name)
}

// Run keeps the catalog current, until the context ends.
func (c *Catalog) Run(ctx context.Context) {
	for ok := true; ok; ok = pace.Pause(ctx, catalogPoll) {
		_ = c.update(ctx) // it fails only when the context ends
	}
}

// Tend keeps an agent's reserve, and binds its resource whenever the name is free, until the context ends.
// It reports at the start what is wrong with the database.
func (c *Catalog) Tend(ctx context.Context, agent *Agent, logger *slog.Logger) {
	var reserving sync.WaitGroup
	defer reserving.Wait()
	reserving.Go(func() { agent.reserve.run(ctx) })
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
		check, cancel := context.WithTimeout(ctx, taskTimeout)
		for _, finding := range agent.diagnose(check, resource.Binding.GetIdentity(), resource.Primary) {
			if !finding.GetOk() && ctx.Err() == nil {
				logger.Warn("resource fails a check", "check", finding.GetCheck(), "detail", finding.GetDetail(), "mend", finding.GetMend())
			}
		}
		cancel()
	}
}
