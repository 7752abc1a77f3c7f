package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// metric is a number in a sample.
type metric struct {
	format, unit string
	of           func(sample) float64
	lessIsBetter bool
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

var (
	rate    = metric{"%.0f", "/s", sample.PerSecond, false}
	p50     = metric{"%.2f", " ms", func(s sample) float64 { return ms(s.P50) }, true}
	p99     = metric{"%.1f", " ms", func(s sample) float64 { return ms(s.P99) }, true}
	seconds = metric{"%.2f", " s", func(s sample) float64 { return s.Time.Seconds() }, true}
	memory  = metric{"%.0f", " MiB", func(s sample) float64 { return float64(s.Bytes) / (1 << 20) }, true}
)

// row compares an arm with another, if it has one, against the ratio that it should reach, if it has one.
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
	fmt.Printf("\n| Case | Decree | %s | Ratio | Goal |\n| --- | --- | --- | --- | --- |\n", otherHeading)
	for _, r := range rows {
		fmt.Println(r.line(l.values(r.own, r.metric), l.values(r.other, r.metric)))
	}
	return nil
}

func (r row) line(own, other []float64) string {
	if len(other) == 0 {
		return fmt.Sprintf("| %s | %s | | | |", r.label, r.metric.spread(own))
	}
	ratio, goal := median(own)/median(other), ""
	if r.goal != 0 {
		bound, met := "at least", ratio >= r.goal
		if r.metric.lessIsBetter {
			bound, met = "at most", ratio <= r.goal
		}
		if goal = fmt.Sprintf("%s %.3g ", bound, r.goal); !met {
			goal += "**(missed)** "
		}
	}
	return fmt.Sprintf("| %s | %s | %s | %.2f | %s|", r.label, r.metric.spread(own), r.metric.spread(other), ratio, goal)
}
