// Package outbox tests relays on real nodes, databases and a real nats-server.
package outbox
