// Package monitoring tests metrics, probes, logs, traces and the dashboard, on real nodes and in a real browser.
package monitoring
