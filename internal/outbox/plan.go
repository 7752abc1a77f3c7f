package outbox

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/outbox/sink"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// checkTimeout leaves a call of the default length the time to tell of it.
const checkTimeout = 5 * time.Second

var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// PlanOf checks the form of a request, and fills its defaults in.
func PlanOf(request *api.AddRelayRequest) (*wire.RelayPlan, error) {
	plan := &wire.RelayPlan{Name: request.GetName(), Resource: request.GetResource(), Sink: request.GetSink(),
		Topic: cmp.Or(request.GetTopic(), sink.DefaultTopic)}
	if !validName.MatchString(plan.GetName()) {
		return nil, errors.New("a relay's name has up to 64 letters, digits, _, - and ., and starts with neither of the last two")
	}
	if plan.GetResource() != "" {
		plan.Table = cmp.Or(request.GetTable(), eventtable.DefaultName)
		_, err := eventtable.Parse(api.Database_unspecified, plan.GetTable())
		if err = cmp.Or(xa.CheckResourceName(plan.GetResource()), err); err != nil {
			return nil, err
		}
	} else if request.GetTable() != "" {
		return nil, errors.New("a table needs its resource; the shards have none")
	}
	target, err := sink.Parse(plan)
	if err != nil {
		return nil, err
	}
	return plan, target.CheckStorable()
}

// sources returns a relay's outboxes, which the caller closes.
func (m Dependencies) sources(plan *wire.RelayPlan) ([]source.Source, error) {
	if plan.GetResource() == "" {
		return source.Shards(m.Router, m.Store), nil
	}
	table, err := source.OpenTable(plan, m.Catalog)
	if err != nil {
		return nil, err
	}
	return []source.Source{table}, nil
}

// diagnose checks whether this node could run a relay, beside those that exist.
func (m Dependencies) diagnose(ctx context.Context, plan *wire.RelayPlan, existing []*wire.RelayPlan) []*api.Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var ofTable []*api.Finding
	var beside sync.WaitGroup
	if plan.GetResource() != "" {
		beside.Go(func() { ofTable = append(m.diagnoseTable(ctx, plan), m.diagnoseRivals(ctx, plan, existing)...) })
	}
	ofSink := m.diagnoseSink(ctx, plan)
	beside.Wait()
	findings := slices.Concat(ofTable, ofSink)
	for _, finding := range findings {
		finding.Relay, finding.Node, finding.Detail = plan.GetName(), m.Node, line(finding.GetDetail())
	}
	return findings
}

func (m Dependencies) diagnoseTable(ctx context.Context, plan *wire.RelayPlan) []*api.Finding {
	table, err := source.OpenTable(plan, m.Catalog)
	if err != nil {
		return []*api.Finding{database.Finding("table", false, err.Error(), "")}
	}
	defer table.Close()
	return table.Diagnose(ctx)
}

// diagnoseRivals finds the relays that reach the same table under another name, or through another resource.
func (m Dependencies) diagnoseRivals(ctx context.Context, plan *wire.RelayPlan, existing []*wire.RelayPlan) (findings []*api.Finding) {
	if plan.GetResource() == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	bare := func(of *wire.RelayPlan) string {
		return strings.ToLower(of.GetTable()[strings.Index(of.GetTable(), ".")+1:])
	}
	suspects := slices.DeleteFunc(slices.Clone(existing), func(other *wire.RelayPlan) bool {
		return other.GetName() == plan.GetName() || bare(other) != bare(plan)
	})
	if len(suspects) == 0 {
		return nil
	}
	places := inParallel(append(suspects, plan), func(of *wire.RelayPlan) string { return m.place(ctx, of) })
	for i, other := range suspects {
		if places[i] != "" && places[i] == places[len(suspects)] {
			findings = append(findings, database.Finding("only relay", false, coordinator.DrainedAlready(other), "remove one of them"))
		}
	}
	return findings
}

// place is empty for a table that cannot be reached, which its own relay reports.
func (m Dependencies) place(ctx context.Context, plan *wire.RelayPlan) string {
	table, err := source.OpenTable(plan, m.Catalog)
	if err != nil {
		return ""
	}
	defer table.Close()
	place, _ := table.Place(ctx)
	return place
}

func (m Dependencies) diagnoseSink(ctx context.Context, plan *wire.RelayPlan) []*api.Finding {
	target, err := sink.Parse(plan)
	if err != nil {
		return []*api.Finding{database.Finding("sink", false, err.Error(), "remove the relay, and add it again")}
	}
	return target.Diagnose(ctx, m.Caller)
}
