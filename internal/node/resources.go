package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/mysql"
	"github.com/decree/decree/rm/postgres"
)

// resource is a SQL database that this node serves.
type resource struct {
	url   string // the logged one, or empty for the flag's
	agent *database.Agent
	stop  context.CancelFunc
}

// useResources gives the node an agent for each logged URL, and for each flag whose name has none. It closes the others.
func (m *member) useResources(logged []*wire.ResourceUrl) {
	urls := map[string]string{}
	for name := range m.databases {
		urls[name] = ""
	}
	for _, each := range logged {
		urls[each.GetName()] = each.GetUrl()
	}
	old, agents := m.resources, map[string]*database.Agent{}
	m.resources = map[string]*resource{}
	var fresh []func()
	for name, url := range urls {
		r := old[name]
		if r == nil || r.url != url {
			agent, err := m.newAgent(name, url)
			if err != nil {
				m.logger.Error("this node cannot use a resource's logged URL", "resource", name, "error", err)
				continue
			}
			ctx, stop := context.WithCancel(m.life)
			r, fresh = &resource{url, agent, stop}, append(fresh, func() { m.tend(ctx, name, agent) })
		}
		m.resources[name], agents[name] = r, r.agent
	}
	m.catalog.SetAgents(agents)
	for name, r := range old {
		if m.resources[name] != r {
			r.stop()
		}
	}
	for _, tend := range fresh { // only now, since a name is bound through the catalog's agent
		m.workers.Go(tend)
	}
}

// newAgent takes the flag's URL for an empty one. The caller closes the agent.
func (m *member) newAgent(name, url string) (_ *database.Agent, err error) {
	db := m.databases[name]
	if url == "" {
		db.DB = db.Another() // the flag counts again if a logged URL comes and goes
	} else if db, err = dburl.OpenLogged(url, m.readSecret); err != nil {
		return nil, err
	}
	var dialect database.Dialect = postgres.Dialect{}
	if db.Kind == api.Database_mysql {
		dialect = &mysql.Dialect{}
	}
	return database.NewAgent(m.cluster, name, db, dialect, m.router.Clock()), nil
}

func (m *member) readSecret(ref string, hosts []string) (string, error) {
	return m.caller.Secret(callout.SecretRef(ref), hosts)
}

// tend closes the agent when the context ends.
func (m *member) tend(ctx context.Context, name string, agent *database.Agent) {
	defer agent.Close()
	select {
	case <-m.heard:
	case <-ctx.Done():
	}
	if ctx.Err() == nil {
		m.catalog.Tend(ctx, agent, m.logger.With("resource", name))
	}
}

// serveResource only diagnoses until the node has heard the settings, since they may overrule its flags.
func (m *member) serveResource(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	heard := m.hasHeard() // before the agent is read, so that it is not one from before
	agent := m.catalog.Agent(call.GetGroup())
	switch {
	case agent == nil:
		return nil, &route.Redirect{Reason: route.NotHosted}
	case !heard && !call.GetResourceTask().GetDiagnose():
		return nil, &route.Redirect{Reason: "this node has not heard the cluster's settings yet"}
	}
	return route.Replica{Server: agent, Leader: func() string { return "" }}.Call(ctx, call)
}

// probe tries a URL that is not logged yet.
func (m *member) probe(ctx context.Context, probe *wire.Probe) *wire.ResourceTask_Report {
	if probe.GetResource().GetUrl() == "" {
		return &wire.ResourceTask_Report{Refusal: "the URL is empty"}
	}
	report := &wire.ResourceTask_Report{}
	agent, err := m.newAgent(probe.GetResource().GetName(), probe.GetResource().GetUrl())
	if err == nil {
		defer agent.Close()
		if report.Identity, err = agent.Probe(ctx, probe.GetIdentity(), probe.GetPrimary()); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("no %s server answers at that host and port in time", agent.Kind())
		}
	}
	if err != nil {
		report.Refusal = strings.Join(strings.Fields(strings.ToValidUTF8(err.Error(), "?")), " ")
	}
	return report
}
