package node

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/transport/server"
)

// dialer knows where the other nodes are, and how to reach them.
type dialer struct {
	listed map[string]string // in --peers
	dir    *dataDir
	keys   *security.Keyring
	logger *slog.Logger
	names  names
}

// address prefers --peers, which is how this node reaches the other, unless the other has left that address.
func (b *dialer) address(node string) string {
	r := b.dir.identity.Load().GetRoster()
	if listed := b.listed[node]; listed != "" && !roster.Vacated(r, node, listed) {
		return listed
	}
	return roster.Member(r, node).GetAddress()
}

func (b *dialer) dial(ctx context.Context, node string) (net.Conn, error) {
	address := b.address(node)
	if address == "" {
		return nil, fmt.Errorf("the address of %s is not known; give it in --peers", node)
	}
	if named(address) {
		return b.dialNamed(ctx, node, address)
	}
	return b.keys.DialPeer(ctx, node, address)
}

// connect returns a connection that redials by itself, soon, wherever the node is
// by then. Its calls are addressed to the cluster that the directory belongs to by then.
func (b *dialer) connect(node string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+node, grpc.WithNoProxy(),
		grpc.WithContextDialer(b.dial), grpc.WithTransportCredentials(insecure.NewCredentials()), // TLS is the dialer's
		grpc.WithPerRPCCredentials(addressing{b.dir, node}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageBytes)),
		grpc.WithStaticStreamWindowSize(server.FlowWindow), grpc.WithStaticConnWindowSize(server.FlowWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveTime, Timeout: keepaliveTime / 2, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: 2 * time.Second, Backoff: backoff.Config{
			BaseDelay: 25 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 250 * time.Millisecond}}))
}

// connectOthers connects to every other node in --peers or the roster.
func (b *dialer) connectOthers(self string) (_ map[string]*grpc.ClientConn, err error) {
	conns := map[string]*grpc.ClientConn{}
	for _, node := range b.everyone() {
		if node == self {
			continue
		}
		if conns[node], err = b.connect(node); err != nil {
			return nil, fmt.Errorf("--peers: %w", err)
		}
	}
	return conns, nil
}

// everyone is sorted.
func (b *dialer) everyone() []string {
	names := slices.AppendSeq(memberNames(b.dir.identity.Load().GetRoster()), maps.Keys(b.listed))
	slices.Sort(names)
	return slices.Compact(names)
}

func closeAll(conns map[string]*grpc.ClientConn) {
	for _, conn := range conns {
		_ = conn.Close() // it fails only if it is closed
	}
}

// addressing implements credentials.PerRPCCredentials.
type addressing struct {
	dir  *dataDir
	node string
}

func (a addressing) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{addresseeKey: addressee(a.dir.identity.Load().GetClusterConfig().GetCluster(), a.node)}, nil
}

func (addressing) RequireTransportSecurity() bool { return false }
