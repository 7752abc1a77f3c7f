package node

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/dashboard"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/monitor"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/transport/server"
)

// maxScrapes at a time are more than any set of Prometheus servers makes.
const maxScrapes = 16

// observe adds the routes that show how the node is doing.
func (n *node) observe(keys *security.Keyring) {
	mux := n.server.Mux
	watcher, cluster := monitor.New(n.monitored, n.server.Healthy), prometheus.NewRegistry()
	cluster.MustRegister(watcher, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "decree_certificate_expiry_timestamp_seconds",
		Help: "When this node's certificate expires, or 0 if it has none."}, func() float64 { return float64(max(0, keys.Expiry().Unix())) }))
	cluster.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "decree_memory_budget_used_bytes",
		Help: "What requests and unsent replies take of this node's memory budget."}, func() float64 { return float64(n.budget.Used()) }))
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, cluster}, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	dashboard.Mount(mux, watcher, server.RoleOf)
	faults.Mount(mux, func() map[string]string {
		if m := n.member.Load(); m != nil {
			return m.digests()
		}
		return nil
	})
}

func (n *node) monitored() (monitor.Node, error) {
	m := n.member.Load()
	if m == nil {
		return monitor.Node{}, server.ErrStarting
	}
	return monitor.Node{Service: m.service, Replicas: m.replicas(), Coordinator: m.coordinatorState()}, nil
}
