package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/run"
)

// The plot's size in the page's SVG units. report.html draws the margins around it.
const (
	plotWidth  = 900
	plotHeight = 180
	rowHeight  = 18
	buckets    = 150
)

// timeline is the horizontal axis that all charts share, with the faults on it.
type timeline struct {
	length time.Duration
	Ticks  []tick
	Calm   float64
	Bands  []band
	Rows   []tick
	Height int // of all rows
}

type tick struct {
	At    float64
	Label string
}

type band struct {
	fault.Blow
	X, Width float64
	Y        int
	// Colour numbers a class in the style sheet.
	Colour int
}

// colours is how many classes the style sheet has.
const colours = 8

func newTimeline(result *run.Result) timeline {
	t := timeline{length: max(result.Ended, time.Second), Height: rowHeight * len(result.Families)}
	for _, op := range result.History {
		t.length = max(t.length, op.Completed)
	}
	t.Calm = t.x(result.Calm)
	for step, i := roundStep(t.length.Seconds()/10), 0.0; i*step <= t.length.Seconds(); i++ {
		t.Ticks = append(t.Ticks, tick{t.x(time.Duration(i * step * float64(time.Second))), fmt.Sprintf("%.4g s", i*step)})
	}
	for row, family := range result.Families {
		t.Rows = append(t.Rows, tick{float64(row * rowHeight), family})
	}
	for _, blow := range result.Blows {
		row := max(0, slices.Index(result.Families, blow.Family))
		t.Bands = append(t.Bands, band{blow, t.x(blow.Began), max(2, t.x(blow.Ended-blow.Began)), row * rowHeight, row % colours})
	}
	return t
}

func (t timeline) x(at time.Duration) float64 {
	return math.Round(10*plotWidth*float64(at)/float64(t.length)) / 10
}

// roundStep is the least of 1, 2 and 5 times a power of ten that is not below the given step.
func roundStep(step float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(step)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= step {
			return factor * power
		}
	}
	return 10 * power
}

type chart struct {
	Title string
	Ticks []tick
	Lines []line
}

type line struct{ Label, Class, Path string }

// latencies sorts the operations with an outcome into buckets by when they completed.
func (t timeline) latencies(ops []history.Op, outcome history.Outcome) (all [buckets][]time.Duration) {
	for _, op := range ops {
		if op.Outcome == outcome {
			bucket := min(buckets-1, max(0, int(buckets*op.Completed/t.length)))
			all[bucket] = append(all[bucket], op.Completed-op.Invoked)
		}
	}
	return all
}

// path joins the heights of the buckets, from 0 to 1, and leaves a gap for NaN.
func path(height func(bucket int) float64) string {
	var d strings.Builder
	move := true
	for bucket := range buckets {
		x, h := (float64(bucket)+0.5)*plotWidth/buckets, height(bucket)
		switch y := plotHeight * (1 - min(1, max(0, h))); {
		case math.IsNaN(h):
		case move:
			fmt.Fprintf(&d, "M%.1f %.1fh0", x, y)
		default:
			fmt.Fprintf(&d, "L%.1f %.1f", x, y)
		}
		move = math.IsNaN(h)
	}
	return d.String()
}

func (t timeline) throughput(ops []history.Op) chart {
	outcomes := []history.Outcome{history.OK, history.Fail, history.Unknown}
	rates, peak := map[history.Outcome][]float64{}, 1.0
	for _, outcome := range outcomes {
		for _, bucket := range t.latencies(ops, outcome) {
			rates[outcome] = append(rates[outcome], float64(len(bucket))*buckets/t.length.Seconds())
		}
		peak = max(peak, slices.Max(rates[outcome]))
	}
	c := chart{Title: "Operations a second"}
	step := roundStep(peak / 4)
	steps := math.Ceil(peak / step)
	for i := 0.0; i <= steps; i++ {
		c.Ticks = append(c.Ticks, tick{plotHeight * (1 - i/steps), fmt.Sprintf("%.6g", i*step)})
	}
	for _, outcome := range outcomes {
		c.Lines = append(c.Lines, line{string(outcome), string(outcome),
			path(func(bucket int) float64 { return rates[outcome][bucket] / (steps * step) })})
	}
	return c
}

func (t timeline) latency(ops []history.Op) chart {
	const lowest, decades = 100 * time.Microsecond, 5
	c := chart{Title: "Latency of those that committed"}
	for i, label := range [decades + 1]string{"0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"} {
		c.Ticks = append(c.Ticks, tick{plotHeight * (1 - float64(i)/decades), label})
	}
	all := t.latencies(ops, history.OK)
	for _, bucket := range all {
		slices.Sort(bucket)
	}
	percentile := func(p int) string {
		return path(func(bucket int) float64 {
			if len(all[bucket]) == 0 {
				return math.NaN()
			}
			return math.Log10(float64(all[bucket][len(all[bucket])*p/100])/float64(lowest)) / decades
		})
	}
	c.Lines = []line{{"median", "ok", percentile(50)}, {"99th percentile", "tail", percentile(99)}}
	return c
}
