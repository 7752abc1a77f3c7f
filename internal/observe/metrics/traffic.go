package metrics

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/decree/decree/internal/wire"
)

var started = time.Now()

// Traffic sums up this process's answers, so that another node can show them.
func Traffic() *wire.Traffic {
	traffic := &wire.Traffic{
		UptimeMs:  uint64(time.Since(started).Milliseconds()),
		Committed: sum(committed),
		Aborted:   sum(slices.Collect(maps.Values(aborted))...),
		Unknown:   sum(slices.Collect(maps.Values(unknown))...),
		Reads:     read(CallRead.time.histogram).GetHistogram().GetSampleCount(),
		Sagas:     sum(completed, compensated),
	}
	commits := read(CallCommit.time.histogram).GetHistogram().GetBucket()
	for i, writes := range read(CallWrite.time.histogram).GetHistogram().GetBucket() {
		traffic.Latency = append(traffic.Latency, &wire.Traffic_Bucket{UpToMs: writes.GetUpperBound() * 1000,
			Count: writes.GetCumulativeCount() + commits[i].GetCumulativeCount()})
	}
	return traffic
}

func sum(counters ...prometheus.Counter) (total uint64) {
	for _, counter := range counters {
		total += uint64(read(counter).GetCounter().GetValue())
	}
	return total
}

func read(metric prometheus.Metric) *dto.Metric {
	var value dto.Metric
	_ = metric.Write(&value) // counters and histograms never fail
	return &value
}
