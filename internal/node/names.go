package node

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/decree/decree/internal/pace"
)

const (
	// namePoll is how often a connection checks that its peer's name still leads where it does.
	namePoll = time.Second
	// lookupPatience is how long a dial waits for DNS, if it has an earlier answer to go by.
	lookupPatience = 200 * time.Millisecond
	// lookupTimeout is longer than a dial's, so that a slow answer serves the next one.
	lookupTimeout = 15 * time.Second
)

// named reports whether an address has a host that DNS may move.
func named(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	_, err := netip.ParseAddr(host)
	return err != nil && host != "" && !strings.EqualFold(host, "localhost")
}

// names resolves peers' hosts. It keeps the last answers, so that a cluster outlasts its DNS.
type names struct {
	lookups singleflight.Group
	last    sync.Map // address to []string
}

// resolve returns each IP:PORT that an address stands for.
func (n *names) resolve(ctx context.Context, address string) ([]string, error) {
	answer := n.lookups.DoChan(address, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		host, port, _ := net.SplitHostPort(address) // it has been checked
		found, err := net.DefaultResolver.LookupHost(ctx, host)
		for i, ip := range found {
			found[i] = net.JoinHostPort(ip, port)
		}
		if err == nil {
			n.last.Store(address, found)
		}
		return nil, err
	})
	if _, known := n.last.Load(address); known {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookupPatience)
		defer cancel()
	}
	var err error
	select {
	case result := <-answer:
		err = result.Err
	case <-ctx.Done():
		err = &net.DNSError{Err: "no answer in time", Name: address, IsTimeout: true}
	}
	if found, known := n.last.Load(address); known {
		return found.([]string), nil
	}
	return nil, err
}

// dialNamed returns a connection that closes once its peer has moved. The old
// address may swallow packets, or belong to another node by then, and neither would end it soon.
func (b *dialer) dialNamed(ctx context.Context, node, address string) (net.Conn, error) {
	places, err := b.names.resolve(ctx, address)
	if err != nil {
		return nil, err
	}
	conn, place, err := b.dialAny(ctx, node, places)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		for pace.Pause(life, namePoll) {
			if b.hasLeft(life, node, address, place) {
				_ = conn.Close() // its user finds out, and dials again
				return
			}
		}
	}()
	return followed{conn, end}, nil
}

// dialAny tries the places in a random order, so that a silent one cannot take every dial's time.
func (b *dialer) dialAny(ctx context.Context, node string, places []string) (conn net.Conn, place string, err error) {
	for _, i := range rand.Perm(len(places)) {
		if conn, err = b.keys.DialPeer(ctx, node, places[i]); err == nil {
			return conn, places[i], nil
		}
	}
	return nil, "", err
}

// hasLeft wants an answer at the new place too: one DNS server's stale cache must not end a good connection.
func (b *dialer) hasLeft(ctx context.Context, node, address, place string) bool {
	ctx, cancel := context.WithTimeout(ctx, namePoll)
	defer cancel()
	places, err := b.names.resolve(ctx, address)
	if err != nil || slices.Contains(places, place) {
		return false
	}
	conn, now, err := b.dialAny(ctx, node, places)
	if err != nil {
		return false
	}
	defer conn.Close()
	b.logger.Info("leaving a connection, since its peer has moved", "peer", node, "from", place, "to", now)
	return true
}

// followed stops following its name when it is closed.
type followed struct {
	net.Conn
	end context.CancelFunc
}

func (f followed) Close() error {
	f.end()
	return f.Conn.Close()
}

// listenWhenNamed waits until the node's own name leads to this host.
func listenWhenNamed(ctx context.Context, address string, logger *slog.Logger) (net.Listener, error) {
	for reported := false; ; reported = true {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if _, unresolved := errors.AsType[*net.DNSError](err); !named(address) || !unresolved && !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return listener, err
		}
		if !reported {
			logger.Warn("waiting for this node's name to lead to this host; --peer-listen would not wait", "because", err)
		}
		if !pace.Pause(ctx, namePoll/4) {
			return nil, err
		}
	}
}
