// Package node wires a node together: its data directory, its three ports,
// its way into a cluster, and its replicas.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/transport/server"
	"github.com/decree/decree/internal/workflow/callout"
)

const (
	// resignElections is how many election time-outs a node that stops gives to handing its leaderships over.
	resignElections = 8
	// drainTimeout is how long it then waits for the calls under way. Those that take longer are sent again.
	drainTimeout = 5 * time.Second
	// stuckTimeout is how long a damaged node tries to close. A panic in bbolt can leave a call waiting for ever.
	stuckTimeout = 15 * time.Second
)

// Run runs a node until the context ends, or until it cannot go on safely.
func Run(ctx context.Context, config Config, logger *slog.Logger) error {
	for repairs := 0; ; repairs++ {
		err := runOnce(ctx, config, logger)
		if !repairable(err) {
			return withWayOut(err, config.ID)
		}
		obstacle := fmt.Errorf("it has done so %d times since it was started, and its disk may be failing", repairs)
		if repairs < maxRepairs {
			obstacle = repair(ctx, config, err, logger)
		}
		if obstacle != nil {
			return withWayOut(fmt.Errorf("%w. The node cannot repair itself: %w", err, obstacle), config.ID)
		}
	}
}

func runOnce(ctx context.Context, config Config, logger *slog.Logger) error {
	life, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	n := &node{config: config, logger: logger, fail: fail, budget: budget.New()}
	err := n.run(life)
	if life.Err() != nil {
		err = context.Cause(life)
		if errors.Is(err, errRemoved) {
			logger.Info(err.Error())
		}
		if errors.Is(err, context.Cause(ctx)) || errors.Is(err, errRemoved) {
			err = nil
			n.drain()
		}
	}
	fail(nil)
	if !repairable(err) {
		return cmp.Or(err, n.close())
	}
	logger.Error("this node's data is damaged", "error", err)
	metrics.Damage.SetToCurrentTime()
	if errors.Is(err, replica.ErrNoTrace) {
		err = errors.Join(err, n.dir.noteDamage(err))
	}
	closed := make(chan struct{})
	go func() { _ = n.close(); close(closed) }() // the damage is the error to report
	select {
	case <-closed:
		return err
	case <-time.After(stuckTimeout):
		return fmt.Errorf("%s. The node cannot close its files; start it again, and it will repair itself", err.Error())
	}
}

func (n *node) close() (err error) {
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
	budget  *budget.Budget
	closers []io.Closer
	dir     *dataDir
	dialer  *dialer
	server  *server.Server
	member  atomic.Pointer[member] // nil until the cluster is bootstrapped
}

type ports struct{ peers, grpc, http net.Listener }

func (n *node) run(ctx context.Context) error {
	addresses, err := n.config.addresses()
	if err != nil {
		return err
	}
	peerListen := cmp.Or(n.config.PeerListen, addresses[n.config.ID])
	keys, err := security.Open(n.config.Security, n.config.ID)
	if err := cmp.Or(err, n.config.checkLimits()); err != nil {
		return err
	}
	if err := n.config.checkExposure(peerListen, keys); err != nil {
		return err
	}
	go keys.Watch(ctx, n.logger)
	databases, err := dburl.OpenAll(n.config.Resources)
	if err != nil {
		return fmt.Errorf("--resource: %w", err)
	}
	n.closers = append(n.closers, databases)
	caller, err := callout.New(n.config.services(), private(n.config.Listen, n.config.HTTP, peerListen))
	if err != nil {
		return err
	}
	go n.reload(ctx, keys.Load, caller.Reload)
	// The ports come first, so that a busy one leaves no directory behind.
	ports, err := n.listen(ctx, peerListen)
	if err != nil {
		return err
	}
	if n.dir, err = openDataDir(n.config.Data, n.config.ID); err != nil {
		return err
	}
	n.closers, n.dialer = append(n.closers, n.dir), &dialer{listed: addresses, dir: n.dir, keys: keys, logger: n.logger}
	bootstrap, err := newBootstrap(n.config, n.dialer, n.logger)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, bootstrap)
	if n.server, err = server.New(ctx, server.Config{Keys: keys, Budget: n.budget, SlowClient: n.config.SlowClient, Private: private(n.config.HTTP), Logger: n.logger}); err != nil {
		return err
	}
	n.observe(keys)
	peerServer := newPeerServer(bootstrap, &n.member)
	n.closers = append(n.closers, n.server, stopper{peerServer})
	go n.serve(func() error { return peerServer.Serve(newPeerPort(ports.peers, keys, &n.member)) })
	go n.serve(func() error { return n.server.ServeGRPCOn(ports.grpc) })
	go n.serve(func() error { return n.server.ServeHTTPOn(ports.http) })

	if err := bootstrap.join(ctx); err != nil {
		return err
	}
	m, err := n.startMember(ctx, databases, caller)
	if err != nil {
		return err
	}
	// The ports close before the replicas do, so that clients go elsewhere at once.
	n.closers = append(n.closers, n.server, stopper{peerServer})
	n.member.Store(m)
	m.workers.Go(func() {
		if err := bootstrap.verify(m); err != nil || m.life.Err() != nil {
			n.fail(err)
			return
		}
		n.logger.Info("serving", "node", m.node, "cluster", m.cluster, "listen", ports.grpc.Addr().String(), "http", ports.http.Addr().String())
		m.announce(addresses[m.node])
	})
	n.server.Admit(ctx, server.Backend{Decree: m.service, Cluster: m.service.Cluster(), ClusterID: m.cluster, Connected: m.connected, Warnings: m.room.Warnings})
	return nil
}

func (n *node) serve(port func() error) {
	if err := port(); err != nil && !errors.Is(err, http.ErrServerClosed) {
		n.fail(err)
	}
}

func (n *node) listen(ctx context.Context, peerAddress string) (p ports, _ error) {
	for _, port := range []struct {
		flag, address string
		listener      *net.Listener
		connections   int
	}{{"--listen", n.config.Listen, &p.grpc, n.config.Connections}, {"--http", n.config.HTTP, &p.http, n.config.Connections},
		{"--peers", peerAddress, &p.peers, server.DefaultConnections}} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.address)
		if err != nil && port.listener == &p.peers {
			listener, err = listenWhenNamed(ctx, port.address, n.logger)
		}
		if err != nil {
			return p, fmt.Errorf("%s: %w", port.flag, err)
		}
		n.closers = append(n.closers, listener)
		*port.listener = server.Limit(listener, port.connections, n.budget)
	}
	return p, nil
}

// drain stops a node without failing a request. It serves on while it hands its leaderships over.
func (n *node) drain() {
	m := n.member.Load()
	if m == nil {
		return
	}
	n.server.Leave()
	resigning, cancel := context.WithTimeout(context.Background(), resignElections*n.config.ElectionTimeout)
	defer cancel()
	m.resign(resigning)
	draining, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	n.server.Drain(draining)
}

// withWayOut adds what the operator can do about an error that stopped the node.
func withWayOut(err error, node string) error {
	switch {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w; nothing is lost, so make room and start the node again", err)
	case errors.Is(err, replica.ErrDamaged):
		return fmt.Errorf("%w. Unless a newer version wrote that, run \"decree member replace %s\" and start the node with an empty --data; "+
			"if the others have no majority, restore a backup", err, node)
	default:
		return err
	}
}

type stopper struct{ *grpc.Server }

func (s stopper) Close() error {
	s.Stop()
	return nil
}
