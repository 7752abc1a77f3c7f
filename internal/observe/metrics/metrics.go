// Package metrics counts and times what this process does.
//
// On the way of a request that goes well, every series is resolved beforehand,
// so that a measurement takes no lock and no lookup. No label holds a caller's text.
package metrics

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
)

// Registry has this package's metrics, and those of the Go runtime and the process.
var Registry = prometheus.NewRegistry()

// buckets reach from a fast disk's sync to past the default time-out.
var buckets = []float64{.0001, .00025, .0005, .001, .002, .003, .005, .0075, .01, .015, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

func counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

func histograms(name, help string, labels ...string) *prometheus.HistogramVec {
	return promauto.With(Registry).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
}

var (
	outcomes   = counters("decree_outcomes_total", "Outcomes that this node told its callers, less reads and replays.", "outcome", "cause")
	callTimes  = histograms("decree_call_seconds", "How long this node took to answer a call.", "call")
	callErrors = counters("decree_call_errors_total", "Calls that this node answered with an error, by gRPC code.", "call", "code")
	phaseTimes = histograms("decree_phase_seconds", "How long one phase of a commit took.", "phase")
	recovered  = counters("decree_recovered_branches_total", "Branches that recovery finished in place of their driver.", "participant", "outcome")
	tries      = counters("decree_saga_tries_total", "Tries of sagas' steps and callbacks, and calls to TCC services.", "op", "result")
	tryTimes   = histograms("decree_saga_try_seconds", "How long such a try took.", "op")
	sagasEnded = counters("decree_sagas_ended_total", "Sagas that ended while this node led their shard.", "state")
)

// The counters that have no labels.
var (
	Replays = counters("decree_replays_total", "Requests that were answered with an earlier outcome.").WithLabelValues()
	Retries = counters("decree_retries_total", "Attempts that a driver made after the first of a request.").WithLabelValues()

	Scrubs      = counters("decree_scrubs_total", "Checks of a replica's stored data that found it sound.").WithLabelValues()
	Comparisons = counters("decree_comparisons_total", "Hashes of a replica's state that a majority has confirmed.").WithLabelValues()
	Mismatches  = counters("decree_mismatches_total", "Comparisons in which the replicas of a group had different hashes.").WithLabelValues()
)

// Damage is a time, not a count: a process that finds damage at its start is first scraped afterwards.
var Damage = promauto.With(Registry).NewGauge(prometheus.GaugeOpts{Name: "decree_damage_timestamp_seconds",
	Help: "When this process last found its data damaged, or 0."})

// Timer is one series of a histogram.
type Timer struct{ histogram prometheus.Histogram }

func timer(family *prometheus.HistogramVec, labels ...string) Timer {
	return Timer{family.WithLabelValues(labels...).(prometheus.Histogram)}
}

// Since records the time from start until now.
func (t Timer) Since(start time.Time) { t.histogram.Observe(time.Since(start).Seconds()) }

// Sync is the write and sync of the journal.
var Sync = timer(histograms("decree_sync_seconds", "How long it took to write and sync new log entries."))

// The phases of a commit.
var (
	PhasePrepare  = timer(phaseTimes, "prepare")
	PhaseDecide   = timer(phaseTimes, "decide")
	PhaseFinish   = timer(phaseTimes, "finish")
	PhaseOneShard = timer(phaseTimes, "one_shard")
)

// Call is one kind of call by a client.
type Call struct {
	name string
	time Timer
}

func call(name string) Call { return Call{name, timer(callTimes, name)} }

// The calls that do a client's work.
var (
	CallWrite         = call("write")
	CallRead          = call("read")
	CallBegin         = call("begin")
	CallPrepare       = call("prepare")
	CallTry           = call("try")
	CallCommit        = call("commit")
	CallAbort         = call("abort")
	CallStartSaga     = call("start_saga")
	CallStartWorkflow = call("start_workflow")
)

// Answered records a call. One that was refused is not timed, or an overload would look fast.
func (c Call) Answered(start time.Time, err error) {
	if err != nil {
		callErrors.WithLabelValues(c.name, status.Code(err).String()).Inc()
		return
	}
	c.time.Since(start)
}

var (
	committed = outcomes.WithLabelValues(api.Outcome_committed.String(), api.Cause_none.String())
	aborted   = byCause(api.Outcome_aborted)
	unknown   = byCause(api.Outcome_unknown)
)

// causeSeries counts one outcome by its cause.
type causeSeries map[api.Cause]prometheus.Counter

// count takes a cause that only a newer node knows for none.
func (s causeSeries) count(cause api.Cause) { cmp.Or(s[cause], s[api.Cause_none]).Inc() }

// byCause starts each series at 0, without which a rate would miss its first event.
func byCause(outcome api.Outcome) causeSeries {
	series := causeSeries{}
	for cause, name := range api.Cause_name {
		series[api.Cause(cause)] = outcomes.WithLabelValues(outcome.String(), name)
	}
	return series
}

// CountOutcome counts the outcome that an answer gives to a caller.
func CountOutcome(answer *api.Answer) {
	switch {
	case answer.GetReplayed():
		Replays.Inc()
	case answer.GetOutcome() == api.Outcome_committed:
		committed.Inc()
	case answer.GetOutcome() == api.Outcome_aborted:
		aborted.count(answer.GetCause())
	default:
		unknown.count(answer.GetCause())
	}
}

// Recovered counts the branches that one sweep has finished.
func Recovered(participant string, commits, rollbacks int) {
	recovered.WithLabelValues(participant, api.Outcome_committed.String()).Add(float64(commits))
	recovered.WithLabelValues(participant, api.Outcome_aborted.String()).Add(float64(rollbacks))
}

func init() {
	Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}
