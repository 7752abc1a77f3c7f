package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
)

var curveClients = []int{1, 4, 16, 64, 256, 1024}

type point struct{ rate, p50, p99 float64 }

type series struct {
	name, colour string
	points       []point
}

// curve plots throughput against latency. It takes the runs that it finds, and makes one of each other.
func (l *lab) curve(ctx context.Context) error {
	all := []series{{name: "Decree, across shards", colour: "#1f6feb"}, {name: "etcd", colour: "#d1541d"}}
	for _, clients := range curveClients {
		arms := []arm{l.transfers(clients, manyAccounts), l.etcdTransfers(clients, manyAccounts)}
		if err := l.interleave(ctx, 1, arms...); err != nil {
			return err
		}
		for i, a := range arms {
			all[i].points = append(all[i].points, point{median(l.values(a, rate)), median(l.values(a, p50)), median(l.values(a, p99))})
		}
	}
	return os.WriteFile(l.plot, []byte(plot(all)), 0o600)
}

// The plot's frame, and its range of latencies in powers of ten.
const (
	left, right, top, bottom = 70, 700, 50, 370
	leastDecade, decades     = -1, 4
)

func plot(all []series) string {
	most := 0.0
	for _, s := range all {
		for _, p := range s.points {
			most = max(most, p.rate)
		}
	}
	step := 1000 * math.Ceil(most/8000)
	x := func(rate float64) float64 { return left + (right-left)*rate/(most*1.06) }
	y := func(ms float64) float64 { return bottom - (bottom-top)*(math.Log10(ms)-leastDecade)/decades }

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif" font-size="12" text-anchor="middle">`)
	draw(`<rect width="720" height="420" fill="white"/><text x="385" y="410">transfers a second</text>`)
	draw(`<text x="%d" y="24" text-anchor="end">p50 solid, p99 dashed; the numbers are clients</text>`, right)
	for decade := range decades + 1 {
		ms := math.Pow10(leastDecade + decade)
		draw(`<path d="M%d %.1fH%d" stroke="#ddd"/><text x="%d" y="%.1f" text-anchor="end">%g ms</text>`, left, y(ms), right, left-8, y(ms)+4, ms)
	}
	for rate := 0.0; rate <= most*1.06; rate += step {
		draw(`<path d="M%.1f %dV%d" stroke="#ddd"/><text x="%.1f" y="%d">%.0f</text>`, x(rate), top, bottom, x(rate), bottom+18, rate)
	}
	for i, s := range all {
		var medians, tails string
		for j, p := range s.points {
			medians, tails = medians+fmt.Sprintf("%.1f,%.1f ", x(p.rate), y(p.p50)), tails+fmt.Sprintf("%.1f,%.1f ", x(p.rate), y(p.p99))
			draw(`<g fill="%s"><circle cx="%.1f" cy="%.1f" r="3.5"/><text x="%.1[2]f" y="%.1[4]f" dx="12">%d</text></g>`,
				s.colour, x(p.rate), y(p.p50), y(p.p50)+16, curveClients[j])
		}
		draw(`<g fill="none" stroke="%s"><polyline points="%s" stroke-width="2"/><polyline points="%s" stroke-dasharray="5 4"/></g>`, s.colour, medians, tails)
		draw(`<text x="%d" y="24" fill="%s" font-weight="bold" text-anchor="start">%s</text>`, left+170*i, s.colour, s.name)
	}
	draw(`</svg>`)
	return svg.String()
}
