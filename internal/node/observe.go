package node

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/internal/observe/dashboard"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/monitor"
	"github.com/decree/decree/internal/observe/tracing"
)

// maxScrapes at a time are more than any set of Prometheus servers makes.
const maxScrapes = 16

const noMajority = "this node does not reach a coordinator that has a majority"

// observe adds the routes that show how the node is doing, and returns the handler of all routes.
func (f *front) observe(mux *http.ServeMux) http.Handler {
	// A node that cannot go on exits by itself, and a restart brings no majority back.
	mux.HandleFunc("GET /live", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "live") })
	ready := func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case !f.isReady():
			http.Error(w, status.Convert(errNotFounded).Message(), http.StatusServiceUnavailable)
		case f.draining():
			http.Error(w, "the node is shutting down", http.StatusServiceUnavailable)
		case !f.healthy():
			http.Error(w, noMajority, http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ready")
		}
	}
	mux.HandleFunc("GET /ready", ready)
	mux.HandleFunc("GET /health", ready)

	watcher, cluster := monitor.New(f.monitored, f.healthy), prometheus.NewRegistry()
	cluster.MustRegister(watcher, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "decree_certificate_expiry_timestamp_seconds",
		Help: "When this node's certificate expires, or 0 if it has none."}, func() float64 { return float64(max(0, f.keys.Expiry().Unix())) }))
	cluster.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "decree_memory_budget_used_bytes",
		Help: "What requests and unsent replies take of this node's memory budget."}, func() float64 { return float64(f.budget.Used()) }))
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, cluster}, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	dashboard.Mount(mux, watcher, roleOf)
	return tracing.Handler(mux)
}

func (f *front) monitored() (monitor.Node, error) {
	if !f.isReady() {
		return monitor.Node{}, errNotFounded
	}
	return monitor.Node{Service: f.member.service, Replicas: f.member.replicas(), Coordinator: f.member.coordinatorState()}, nil
}
