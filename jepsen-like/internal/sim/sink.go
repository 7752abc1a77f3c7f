package sim

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// relayPrefix begins each relay's name, which is also its webhook's host.
const relayPrefix = "relay-"

// sink stands for the webhooks of all relays, and follows each event from its commit on.
type sink struct {
	cluster *cluster
	events  map[string]*event           // by id
	shards  map[string]map[int64]*event // by sequence number; one that has moved is under several
	seen    map[string]int64            // the last of those
	last    map[string]*event           // by aggregate
	// removed has the relays that were in the log, and are not now.
	removed, present map[string]bool
	arrivals         map[string][]int64 // by aggregate
}

type event struct {
	id        string
	committed time.Duration
	previous  *event // of its aggregate
	// barred has the relays that had been removed at its commit, and have not been added since.
	barred       map[string]bool
	acknowledged bool
}

func newSink(c *cluster) *sink {
	return &sink{cluster: c, events: map[string]*event{}, shards: map[string]map[int64]*event{}, seen: map[string]int64{}, last: map[string]*event{},
		removed: map[string]bool{}, present: map[string]bool{}, arrivals: map[string][]int64{}}
}

// observe follows a group's log.
func (s *sink) observe(group string, command *wire.Command) {
	state, isShard := s.cluster.audit.machines[group].(*shard.State)
	if !isShard {
		s.observeRelays()
		return
	}
	if s.shards[group] == nil {
		s.shards[group] = map[int64]*event{}
	}
	if command.GetMove().GetKind() == wire.MoveStep_ACTIVATE {
		s.seen[group] = 0 // what it has loaded was hidden
	}
	for _, pending := range state.Peek(&wire.OutboxCall_Peek{Limit: 1000, From: s.seen[group] + 1}).GetEvents() {
		id, aggregate := pending.GetEvent().GetId(), pending.GetEvent().GetAggregateid()
		if s.events[id] == nil {
			s.events[id] = &event{id: id, committed: s.cluster.now(), previous: s.last[aggregate], barred: maps.Clone(s.removed)}
			s.last[aggregate] = s.events[id]
		} else if s.shards[group][pending.GetSequence()] == nil {
			s.cluster.counts[EventMoved]++
		}
		s.shards[group][pending.GetSequence()], s.seen[group] = s.events[id], pending.GetSequence()
	}
}

func (s *sink) observeRelays() {
	plans := s.cluster.audit.coordinator.Relays()
	for name := range s.present {
		if !slices.ContainsFunc(plans, func(plan *wire.RelayPlan) bool { return plan.GetName() == name }) {
			delete(s.present, name)
			s.removed[name] = true
			s.cluster.note(RelayRemoved, name)
		}
	}
	for _, plan := range plans {
		if s.present[plan.GetName()] = true; s.removed[plan.GetName()] {
			delete(s.removed, plan.GetName())
			for _, e := range s.events {
				delete(e.barred, plan.GetName())
			}
		}
	}
}

func (s *sink) sent(from *process, request *http.Request) {
	id, relay := request.Header.Get("Ce-Id"), strings.TrimSuffix(request.Host, domain)
	from.checkLeads(route.Coordinator, "sending to "+relay)
	sender := s.cluster.groups[0].assignmentOf(from.node)
	switch e := s.events[id]; {
	case e == nil:
		s.cluster.fail("outbox: the event %s is sent, and has not committed", id)
	case e.previous != nil && !e.previous.acknowledged:
		s.cluster.fail("outbox: the event %s is sent before %s is acknowledged", id, e.previous.id)
	case sender != nil && sender.member.led < e.committed:
		s.cluster.fail("outbox: %s sends the event %s, and has not made sure since its commit that it runs %s", from.node.name, id, relay)
	case e.barred[relay]:
		s.cluster.fail("outbox: the event %s goes to %s, which was removed before it committed", id, relay)
	}
}

func (s *sink) serve(request *http.Request, _ luck) int {
	aggregate, _ := url.PathUnescape(request.Header.Get("Ce-Partitionkey")) // a wrong one shows as lost events
	number, _ := strconv.ParseInt(request.Header.Get("Ce-Id"), 10, 64)      // the checker takes 0 for a phantom
	if s.cluster.counts[EventDelivered]++; slices.Contains(s.arrivals[aggregate], number) {
		s.cluster.counts[EventRepeated]++
	}
	s.arrivals[aggregate] = append(s.arrivals[aggregate], number)
	return http.StatusOK
}

func (s *sink) acknowledged(request *http.Request) {
	if e := s.events[request.Header.Get("Ce-Id")]; e != nil {
		e.acknowledged = true
	}
}

// checkDelivered requires the events that leave an outbox to have been acknowledged.
func (s *sink) checkDelivered(group string, delivered *wire.Delivered) error {
	for _, sequence := range delivered.GetSequences() {
		if e := s.shards[group][sequence]; e == nil || !e.acknowledged {
			return fmt.Errorf("outbox: event number %d of %s is deleted, and no node has read its acknowledgement", sequence, group)
		}
	}
	return nil
}

// backlog counts the events in all outboxes.
func (s *sink) backlog() (count int) {
	for _, g := range s.cluster.groups {
		if state, isShard := s.cluster.audit.machines[g.name].(*shard.State); isShard {
			count += int(state.Peek(&wire.OutboxCall_Peek{}).GetBacklog())
		}
	}
	return count
}
