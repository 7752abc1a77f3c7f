// Package server wires a node together: its data directory, its three ports,
// its way into a cluster, and its replicas.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/dburl"
)

// Run runs a node until the context ends, or until it cannot go on safely.
func Run(ctx context.Context, config Config, logger *slog.Logger) error {
	life, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	n := &node{config: config, logger: logger, fail: fail}
	err := n.run(life)
	if life.Err() != nil {
		if err = context.Cause(life); errors.Is(err, context.Cause(ctx)) {
			err = nil
		}
	}
	fail(nil)
	for _, closer := range slices.Backward(n.closers) {
		if closeErr := closer.Close(); !errors.Is(closeErr, net.ErrClosed) {
			err = cmp.Or(err, closeErr)
		}
	}
	return err
}

type node struct {
	config  Config
	logger  *slog.Logger
	fail    func(error)
	closers []io.Closer
	member  atomic.Pointer[member] // nil until the cluster is founded
}

type ports struct{ peers, grpc, http net.Listener }

func (n *node) run(ctx context.Context) error {
	addresses, err := n.config.addresses()
	if err != nil {
		return err
	}
	databases, err := dburl.OpenAll(n.config.Resources)
	if err != nil {
		return fmt.Errorf("--resource: %w", err)
	}
	n.closers = append(n.closers, databases)
	caller, err := callout.New(n.config.Services, private(n.config.Listen, n.config.HTTP, cmp.Or(n.config.PeerListen, addresses[n.config.ID])))
	if err != nil {
		return err
	}
	// The ports come first, so that a busy one leaves no directory behind.
	ports, err := n.listen(ctx, cmp.Or(n.config.PeerListen, addresses[n.config.ID]))
	if err != nil {
		return err
	}
	founder, err := n.prepare(addresses)
	if err != nil {
		return err
	}
	front, err := newFront(ctx)
	if err != nil {
		return err
	}
	peerServer := newPeerServer(founder, &n.member)
	n.closers = append(n.closers, front, stopper{peerServer})
	go func() { n.fail(peerServer.Serve(newPeerPort(ports.peers, &n.member))) }()
	go func() { n.fail(front.grpc.Serve(ports.grpc)) }()
	go func() { n.fail(front.http.Serve(ports.http)) }()

	if err := founder.join(ctx); err != nil {
		return err
	}
	m, err := startMember(n.config, founder, databases, caller, n.logger, n.fail)
	if err != nil {
		return err
	}
	// The doors close before the replicas do, so that clients go elsewhere at once.
	n.closers = append(n.closers, m, front, stopper{peerServer})
	n.member.Store(m)
	go func() {
		if err := founder.verify(ctx); err != nil {
			n.fail(err)
			return
		}
		n.logger.Info("serving", "node", n.config.ID, "cluster", m.charter.GetCluster(),
			"listen", ports.grpc.Addr().String(), "http", ports.http.Addr().String())
	}()
	front.serve(ctx, m)
	return nil
}

func (n *node) listen(ctx context.Context, peerAddress string) (p ports, err error) {
	for _, port := range []struct {
		flag, address string
		listener      *net.Listener
	}{{"--listen", n.config.Listen, &p.grpc}, {"--http", n.config.HTTP, &p.http}, {"--peers", peerAddress, &p.peers}} {
		if port.address == "" {
			return p, fmt.Errorf("%s is empty; give HOST:PORT", port.flag)
		}
		if *port.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", port.address); err != nil {
			return p, fmt.Errorf("%s: %w", port.flag, err)
		}
		n.closers = append(n.closers, *port.listener)
	}
	return p, nil
}

// prepare opens the data directory, holds the settings against it, and dials the peers.
func (n *node) prepare(addresses map[string]string) (*founder, error) {
	dir, err := openDataDir(n.config.Data, n.config.ID)
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, dir)
	f := &founder{dir: dir, addresses: addresses, peers: map[string]*grpc.ClientConn{}, logger: n.logger}
	if f.plan, err = planFor(n.config.Shape, slices.Collect(maps.Keys(addresses)), dir.identity.Load()); err != nil {
		return nil, err
	}
	for name, address := range addresses {
		if name == n.config.ID {
			continue
		}
		if f.peers[name], err = dialPeer(dir, name, address); err != nil {
			return nil, fmt.Errorf("--peers: %w", err)
		}
		n.closers = append(n.closers, f.peers[name])
	}
	return f, nil
}

type stopper struct{ *grpc.Server }

func (s stopper) Close() error {
	s.Stop()
	return nil
}
