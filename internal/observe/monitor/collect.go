package monitor

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/observe/buildinfo"
	"github.com/decree/decree/rm/tcc"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// What a node knows of itself.
var (
	buildInfo = describe("decree_build_info", "Always 1.", "version")
	ready     = describe("decree_ready", "1 if this node takes requests.")
	surveyed  = describe("decree_survey_ok", "1 if this scrape has the metrics of the whole cluster.")
	leading   = describe("decree_replica_leading", "1 if this node's replica thinks that it leads.", "group")
	elections = describe("decree_elections_total", "The group's elections since its bootstrap, which is its Raft term.", "group")
	applied   = describe("decree_replica_applied_entries_total", "The log entries that this node's replica has applied.", "group")
)

// What it finds of the cluster.
var (
	nodeUp      = describe("decree_node_up", "1 if this node reaches that one.", "node")
	hasLeader   = describe("decree_group_has_leader", "1 if a majority confirmed a leader during this scrape.", "group")
	lag         = describe("decree_replica_lag_entries", "How far a replica is behind the most advanced one.", "group", "node")
	resourceUp  = describe("decree_resource_up", "1 if some node reaches the database.", "resource")
	inDoubt     = describe("decree_in_doubt_branches", "Branches that are prepared and have not applied an outcome.", "participant")
	oldestDoubt = describe("decree_in_doubt_oldest_seconds", "The age of the oldest transaction with such a branch, or 0.", "participant")
	heuristics  = describe("decree_heuristics", "Branches that were lost, or finished by hand against their outcome, until dismissed.")
	lost        = describe("decree_lost_branches", "Committed branches that a fail-over has lost, or may have, until dismissed.", "resource")
	held        = describe("decree_held_branches", "Branches that a fail-over has brought back after their outcome was forgotten.", "resource")
	sagaCount   = describe("decree_sagas", "The sagas and TCC reservations on record.", "state")
	backlog     = describe("decree_relay_backlog_events", "The events in the relay's outbox, as last counted.", "relay")
	oldestEvent = describe("decree_relay_oldest_seconds", "The age of the first of them, or 0.", "relay")
	failing     = describe("decree_relay_failing_events", "Events that the sink does not take, each holding back its aggregate.", "relay")
	relayUp     = describe("decree_relay_up", "0 if something keeps the relay as a whole from working.", "relay")
)

type sink chan<- prometheus.Metric

func (s sink) gauge(metric *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
}

func (s sink) counter(metric *prometheus.Desc, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, float64(value), labels...)
}

func (s sink) flag(metric *prometheus.Desc, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	s.gauge(metric, value, labels...)
}

func seconds[Ms uint32 | uint64](ms Ms) float64 { return float64(ms) / 1000 }

// Describe implements prometheus.Collector. It names nothing, since the series come and go.
func (*Monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. What cannot be found out is left out, and not shown as 0.
func (m *Monitor) Collect(metrics chan<- prometheus.Metric) {
	out := sink(metrics)
	out.gauge(buildInfo, 1, buildinfo.Version())
	out.flag(ready, m.healthy())
	if node, err := m.node(); err == nil {
		for name, group := range node.Replicas {
			stats := group.Stats()
			out.flag(leading, stats.Leading, name)
			out.counter(elections, stats.Term, name)
			out.counter(applied, stats.Applied, name)
		}
	}
	survey, err := m.Survey()
	if out.flag(surveyed, err == nil); err != nil {
		return
	}
	survey.collectGroups(out)
	survey.collectRoom(out)
	survey.collectDoubt(out)
	survey.collectFailovers(out)
	survey.collectWorkflows(out)
	for state, count := range survey.Sagas {
		out.gauge(sagaCount, float64(count), state)
	}
	for _, relay := range survey.Relays {
		out.gauge(backlog, float64(relay.GetBacklog()), relay.GetName())
		out.gauge(oldestEvent, seconds(relay.GetOldestMs()), relay.GetName())
		out.gauge(failing, float64(relay.GetFailingCount()), relay.GetName())
		out.flag(relayUp, relay.GetError() == "", relay.GetName())
	}
	// In the relays' own series, so that the alert on an old event covers these too.
	if events := survey.Unrelayed; events != nil {
		out.gauge(backlog, float64(events.GetBacklog()), api.NoRelay)
		out.gauge(oldestEvent, seconds(events.GetOldestMs()), api.NoRelay)
	}
}

func (s *Survey) collectGroups(out sink) {
	for name, reachable := range s.Nodes() {
		out.flag(nodeUp, reachable, name)
	}
	for _, group := range s.Status.GetGroups() {
		name, led := group.GetName(), group.GetLeader() != ""
		out.flag(hasLeader, led, name)
		if led && name == route.Coordinator {
			out.gauge(heuristics, float64(s.Status.GetHeuristics()))
		}
		for _, each := range group.GetReplicas() {
			if each.GetReachable() {
				out.gauge(lag, float64(each.GetLag()), name, each.GetNode())
			}
		}
	}
	for _, resource := range s.Status.GetResources() {
		out.flag(resourceUp, resource.GetReachable(), resource.GetName())
	}
}

func (s *Survey) collectDoubt(out sink) {
	branches, oldestMs := map[string]int{tcc.Name: 0}, map[string]uint32{}
	for _, group := range s.Status.GetGroups() {
		branches[group.GetName()] = 0
	}
	for _, resource := range s.Status.GetResources() {
		branches[resource.GetName()] = 0
	}
	for _, silent := range s.Transactions.GetUnreachable() {
		if delete(branches, silent); silent == route.Coordinator {
			delete(branches, tcc.Name)
		}
	}
	delete(branches, route.Coordinator)
	for _, t := range s.Transactions.GetTransactions() {
		for _, participant := range t.GetInDoubt() {
			branches[participant]++
			oldestMs[participant] = max(oldestMs[participant], t.GetAgeMs())
		}
	}
	for participant, count := range branches {
		out.gauge(inDoubt, float64(count), participant)
		out.gauge(oldestDoubt, seconds(oldestMs[participant]), participant)
	}
}

func (s *Survey) collectFailovers(out sink) {
	silent := s.Transactions.GetUnreachable()
	if slices.Contains(silent, route.Coordinator) {
		return
	}
	lostIn, heldIn := map[string]float64{}, map[string]float64{}
	for _, each := range s.Transactions.GetHeuristics() {
		if each.GetKind() != api.Heuristic_by_hand {
			lostIn[each.GetResource()]++
		}
	}
	for _, t := range s.Transactions.GetTransactions() {
		for _, participant := range t.GetInDoubt() {
			if t.GetState() == api.StateHeld {
				heldIn[participant]++
			}
		}
	}
	for _, resource := range s.Status.GetResources() {
		name := resource.GetName()
		if out.gauge(lost, lostIn[name], name); !slices.Contains(silent, name) {
			out.gauge(held, heldIn[name], name)
		}
	}
}
