package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// metric is a number in a sample.
type metric struct {
	format, unit string
	of           func(sample) float64
	lessIsBetter bool
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func number(n int) string { return humanize.Comma(int64(n)) }

var (
	rate         = metric{"%.0f", "/s", sample.PerSecond, false}
	p50          = metric{"%.2f", " ms", func(s sample) float64 { return ms(s.P50) }, true}
	microseconds = metric{"%.0f", " µs", func(s sample) float64 { return 1000 * ms(s.P50) }, true}
	p99          = metric{"%.1f", " ms", func(s sample) float64 { return ms(s.P99) }, true}
	seconds      = metric{"%.2f", " s", func(s sample) float64 { return s.Time.Seconds() }, true}
	memory       = metric{"%.0f", " MiB", func(s sample) float64 { return float64(s.Bytes) / (1 << 20) }, true}
	byteCount    = metric{"%.0f", " bytes", func(s sample) float64 { return float64(s.Bytes) }, true}
	count        = metric{"%.0f", "", func(s sample) float64 { return float64(s.Bytes) }, true}
	milliseconds = metric{"%.1f", " ms", func(s sample) float64 { return ms(s.Time) }, true}
	processor    = metric{"%.2f", " ms", func(s sample) float64 { return ms(s.Processor) }, true}
)

// row compares an arm with another. Its goal, unless 0, is for their ratio, or with no other arm for the figure itself.
type row struct {
	label      string
	metric     metric
	own, other arm
	goal       float64
}

func (l *lab) values(a arm, m metric) (values []float64) {
	for _, s := range l.samples[a.name] {
		values = append(values, m.of(s))
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func (m metric) spread(sorted []float64) string {
	if len(sorted) == 1 {
		return fmt.Sprintf(m.format+m.unit, sorted[0])
	}
	return fmt.Sprintf(m.format+m.unit+" ("+m.format+" to "+m.format+")", median(sorted), sorted[0], sorted[len(sorted)-1])
}

// compare runs the rows' arms, and prints a Markdown table.
func (l *lab) compare(ctx context.Context, rounds int, otherHeading string, rows ...row) error {
	var arms []arm
	for _, r := range rows {
		if arms = append(arms, r.own); r.other.run != nil {
			arms = append(arms, r.other)
		}
	}
	if err := l.interleave(ctx, rounds, arms...); err != nil {
		return err
	}
	l.table(otherHeading, rows...)
	return nil
}

func (l *lab) table(otherHeading string, rows ...row) {
	fmt.Printf("\n| Case | Decree | %s | Ratio | Goal |\n| --- | --- | --- | --- | --- |\n", otherHeading)
	for _, r := range rows {
		fmt.Println(r.line(l.values(r.own, r.metric), l.values(r.other, r.metric)))
	}
}

func (r row) line(own, other []float64) string {
	if len(other) == 0 {
		return fmt.Sprintf("| %s | %s | | | %s|", r.label, r.metric.spread(own), r.verdict(median(own), r.metric.unit))
	}
	ratio := median(own) / median(other)
	return fmt.Sprintf("| %s | %s | %s | %.2f | %s|", r.label, r.metric.spread(own), r.metric.spread(other), ratio, r.verdict(ratio, ""))
}

func (r row) verdict(figure float64, unit string) string {
	if r.goal == 0 {
		return ""
	}
	bound, met := "at least", figure >= r.goal
	if r.metric.lessIsBetter {
		bound, met = "at most", figure <= r.goal
	}
	goal := fmt.Sprintf("%s %.3g%s ", bound, r.goal, unit)
	if !met {
		goal += "**(missed)** "
	}
	return goal
}
