package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/sink"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
)

const (
	// listedFailures keeps a list of all relays within one answer.
	listedFailures = 100
	// lineBytes keeps what a row or a sink says to a line of a listing.
	lineBytes = 400
)

// relay is one that runs here: a pump for its table, or for each shard.
type relay struct {
	plan   *wire.RelayPlan
	agent  *database.Agent  // whose URL it reads from, or nil
	shards []rm.Participant // those that it drains, if it has no resource
	sink   string           // as it may be shown
	pumps  []*pump
	gauges []*gauge // one for each pump
	// unfit is why this node cannot run it at all.
	unfit error
	stop  context.CancelFunc
}

func (r *Runner) start(plan *wire.RelayPlan) *relay {
	ctx, stop := context.WithCancel(r.term)
	started, logger := &relay{plan: plan, agent: r.with.Catalog.Agent(plan.GetResource()), stop: stop}, r.logger.With("relay", plan.GetName())
	if plan.GetResource() == "" {
		started.shards = r.with.Store.Participants() // before the sources, so that a change meanwhile restarts it
	}
	var sources []source.Source
	target, err := sink.Parse(plan)
	if err == nil {
		started.sink = target.String()
		sources, err = r.with.sources(plan)
	}
	if started.unfit = err; err != nil {
		logger.Warn("this node cannot run a relay", "error", err)
	}
	for _, from := range sources {
		p := newPump(from, max(1, r.with.Caller.Calls()/2/len(sources)), logger,
			func(ctx context.Context) (sink.Sink, error) { return target.Open(ctx, r.with.Caller) },
			func(ctx context.Context) error {
				if !r.current(started) {
					return errMoved
				}
				return r.confirm(ctx, plan)
			})
		started.pumps, started.gauges = append(started.pumps, p), append(started.gauges, newGauge(ctx, from))
		r.workers.Go(func() { p.run(ctx) })
		if table, ok := from.(*source.Table); ok {
			r.workers.Go(func() { keepGuarded(ctx, table, logger) })
		}
	}
	return started
}

func (r *relay) describe(ctx context.Context, node string) *api.Relay {
	d := &api.Relay{Name: r.plan.GetName(), Resource: r.plan.GetResource(), Table: r.plan.GetTable(), Sink: r.sink, Topic: r.plan.GetTopic(), Node: node}
	trouble := r.unfit
	var failing []failure
	for i, counted := range inParallel(r.gauges, func(g *gauge) reading { return g.read(ctx) }) {
		d.Backlog = wire.Capped(uint64(d.GetBacklog()) + counted.Events)
		d.OldestMs = max(d.GetOldestMs(), wire.Capped(counted.Oldest.Milliseconds()))
		standing := r.pumps[i].board.standing()
		d.Delivered += standing.delivered
		failing, trouble = append(failing, standing.failing...), cmp.Or(trouble, standing.trouble, counted.err)
	}
	if trouble != nil {
		d.Error = line(trouble.Error())
	}
	d.FailingCount = uint32(len(failing))
	slices.SortFunc(failing, func(a, b failure) int { return a.since.Compare(b.since) })
	for _, f := range failing[:min(len(failing), listedFailures)] {
		event := f.GetEvent()
		d.Failing = append(d.Failing, &api.FailingEvent{Id: line(event.GetId()), Aggregatetype: line(event.GetAggregatetype()), Aggregateid: line(event.GetAggregateid()),
			Type: line(event.GetType()), Tries: uint32(f.tries), FailingMs: wire.Capped(time.Since(f.since).Milliseconds()), Error: f.why})
	}
	return d
}

// named yields the failing events that an operator means, by the id that a listing shows.
func (r *relay) named(matches func(id string) bool) iter.Seq2[*pump, failure] {
	return func(yield func(*pump, failure) bool) {
		for _, p := range r.pumps {
			for _, f := range p.board.standing().failing {
				if matches(line(f.GetEvent().GetId())) && !yield(p, f) {
					return
				}
			}
		}
	}
}

func (r *relay) notFailing(id string) *wire.OutboxAnswer {
	return &wire.OutboxAnswer{Objection: fmt.Sprintf("the relay %s has no failing event %.130q; see decree outbox list", r.plan.GetName(), id)}
}

func (r *relay) retry(id string) *wire.OutboxAnswer {
	answer := &wire.OutboxAnswer{}
	for p, f := range r.named(func(other string) bool { return id == "" || other == id }) {
		p.board.hurry(f.Pending)
		answer.Retried++
	}
	if id != "" && answer.GetRetried() == 0 {
		return r.notFailing(id)
	}
	return answer
}

func (r *relay) deadLetter(ctx context.Context, id string) *wire.OutboxAnswer {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for p, f := range r.named(func(other string) bool { return other == id }) {
		place, err := p.source.DeadLetter(ctx, f.Pending, f.why)
		if err == nil || errors.Is(err, source.ErrGone) {
			p.board.dismiss(f.Pending)
		}
		if err != nil {
			return &wire.OutboxAnswer{Objection: line(err.Error())}
		}
		p.logger.Info("an event was moved to the dead letters", "event", id, "place", place)
		return &wire.OutboxAnswer{Place: place}
	}
	return r.notFailing(id)
}

// line makes any text fit to be sent, logged and shown.
func line(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), lineBytes)], "\uFFFD")
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }), " ")
}
