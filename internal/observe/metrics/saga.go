package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// opSeries is for the tries of one api.CallOp.
type opSeries struct {
	time    Timer
	results [wire.SagaReport_WORKING + 1]prometheus.Counter
}

var (
	ops = seriesOf(api.OpAction, api.OpCompensate, api.OpCallback, api.OpTry, api.OpConfirm, api.OpCancel)

	completed   = sagasEnded.WithLabelValues(api.SagaCompleted)
	compensated = sagasEnded.WithLabelValues(api.SagaCompensated)
)

func seriesOf(ops ...api.CallOp) map[api.CallOp]*opSeries {
	all := map[api.CallOp]*opSeries{}
	for _, op := range ops {
		series := &opSeries{time: timer(tryTimes, string(op))}
		for result := range series.results {
			series.results[result] = tries.WithLabelValues(string(op), strings.ToLower(wire.SagaReport_Outcome(result).String()))
		}
		all[op] = series
	}
	return all
}

// Tried records one try.
func Tried(op api.CallOp, start time.Time, result wire.SagaReport_Outcome) {
	if series := ops[op]; series != nil {
		series.time.Since(start)
		series.results[result].Inc()
	}
}

// SagasEnded counts sagas by the state that they ended in.
func SagasEnded(asCompleted, asCompensated uint64) {
	completed.Add(float64(asCompleted))
	compensated.Add(float64(asCompensated))
}
