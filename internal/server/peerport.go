package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/internal/replica"
)

const (
	firstByteTimeout = 5 * time.Second
	acceptPause      = 50 * time.Millisecond
	// addresseeKey is the metadata that names the cluster and node that a call is meant for.
	addresseeKey = "decree-addressee"
	// keepaliveTime is gRPC's least. It replaces a connection that has died in silence.
	keepaliveTime = 10 * time.Second
	// flowWindow is fixed, which spares the pings by which gRPC would size it.
	flowWindow = 4 << 20
)

// peerPort shares one port between Raft and gRPC, by a connection's first byte.
// As a net.Listener it yields the gRPC connections.
type peerPort struct {
	net.Listener
	member *atomic.Pointer[member]
	conns  chan net.Conn
	closed chan struct{}
}

func newPeerPort(listener net.Listener, member *atomic.Pointer[member]) *peerPort {
	p := &peerPort{listener, member, make(chan net.Conn), make(chan struct{})}
	go func() {
		defer close(p.closed)
		for {
			switch conn, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause) // out of file descriptors, most likely
			default:
				go p.sort(conn)
			}
		}
	}()
	return p
}

func (p *peerPort) sort(conn net.Conn) {
	first := make([]byte, 1)
	err := conn.SetReadDeadline(time.Now().Add(firstByteTimeout))
	if err == nil {
		_, err = io.ReadFull(conn, first)
	}
	switch m := p.member.Load(); {
	case errors.Join(err, conn.SetReadDeadline(time.Time{})) != nil:
	case first[0] != replica.Marker:
		select {
		case p.conns <- replayedConn{conn, io.MultiReader(bytes.NewReader(first), conn)}:
			return
		case <-p.closed:
		}
	case m != nil:
		m.network.Accept(conn)
		return
	}
	_ = conn.Close() // the dialer finds out
}

// Accept implements net.Listener.
func (p *peerPort) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

type replayedConn struct {
	net.Conn
	source io.Reader
}

func (c replayedConn) Read(p []byte) (int, error) { return c.source.Read(p) }

// peerService implements wire.PeerServer, for this cluster's members only.
type peerService struct {
	wire.UnimplementedPeerServer
	member *atomic.Pointer[member]
}

func newPeerServer(founder *founder, member *atomic.Pointer[member]) *grpc.Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(api.MaxMessageBytes),
		grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveTime, Timeout: keepaliveTime}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveTime / 2, PermitWithoutStream: true}))
	wire.RegisterFoundingServer(server, founder)
	wire.RegisterPeerServer(server, peerService{member: member})
	return server
}

func addressee(cluster, node string) string { return strings.Join([]string{cluster, node}, "/") }

func (s peerService) addressed(ctx context.Context) (*member, error) {
	m := s.member.Load()
	if m == nil || !slices.Contains(metadata.ValueFromIncomingContext(ctx, addresseeKey), addressee(m.charter.GetCluster(), m.node)) {
		return nil, status.Error(codes.FailedPrecondition, "the node at this address is not that member of that cluster")
	}
	return m, nil
}

// Describe implements wire.PeerServer.
func (s peerService) Describe(ctx context.Context, _ *wire.DescribeRequest) (*wire.Description, error) {
	m, err := s.addressed(ctx)
	if err != nil {
		return nil, err
	}
	return m.describe(ctx, m.node)
}

// Exchange implements wire.PeerServer.
func (s peerService) Exchange(stream wire.Peer_ExchangeServer) error {
	m, err := s.addressed(stream.Context())
	if err != nil {
		return err
	}
	return m.local.Exchange(stream)
}

// dialPeer returns a connection that redials by itself, soon. Its calls are
// addressed to the cluster that the directory has founded by then.
func dialPeer(dir *dataDir, node, address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(addressing{dir, node}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageBytes)),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveTime, Timeout: keepaliveTime / 2, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: 2 * time.Second, Backoff: backoff.Config{
			BaseDelay: 25 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 250 * time.Millisecond}}))
}

// addressing implements credentials.PerRPCCredentials.
type addressing struct {
	dir  *dataDir
	node string
}

func (a addressing) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{addresseeKey: addressee(a.dir.identity.Load().GetCharter().GetCluster(), a.node)}, nil
}

func (addressing) RequireTransportSecurity() bool { return false }
