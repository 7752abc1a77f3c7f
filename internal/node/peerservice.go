package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/transport/server"
	"github.com/decree/decree/internal/wire"
)

const (
	// addresseeKey is the metadata that names the cluster and node that a call is meant for.
	addresseeKey = "decree-addressee"
	// keepaliveTime is gRPC's least. It replaces a connection that has died in silence.
	keepaliveTime = 10 * time.Second
)

// peerService implements wire.PeerServer, for this cluster's members only, and
// wire.FoundingServer, for those who would become one.
type peerService struct {
	wire.UnimplementedPeerServer
	wire.UnimplementedFoundingServer
	bootstrap *bootstrap
	member    *atomic.Pointer[member]
}

func newPeerServer(bootstrap *bootstrap, member *atomic.Pointer[member]) *grpc.Server {
	port := grpc.NewServer(grpc.MaxRecvMsgSize(api.MaxMessageBytes), grpc.ConnectionTimeout(server.HeaderTimeout),
		grpc.StaticStreamWindowSize(server.FlowWindow), grpc.StaticConnWindowSize(server.FlowWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveTime, Timeout: keepaliveTime}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveTime / 2, PermitWithoutStream: true}))
	service := peerService{bootstrap: bootstrap, member: member}
	wire.RegisterFoundingServer(port, service)
	wire.RegisterPeerServer(port, service)
	return port
}

func addressee(cluster, node string) string { return cluster + "/" + node }

func callerOf(ctx context.Context) security.Peer {
	from, _ := grpcpeer.FromContext(ctx)
	address, _ := from.Addr.(peerAddress)
	return address.who
}

// knows reports whether a caller holds a member's certificate.
func (m *member) knows(who security.Peer) bool { return slices.ContainsFunc(m.router.Nodes(), who.Is) }

func (s peerService) addressed(ctx context.Context) (*member, error) {
	m, meant := s.member.Load(), strings.Join(metadata.ValueFromIncomingContext(ctx, addresseeKey), ",")
	if m == nil || meant != addressee(m.cluster, m.node) {
		s.bootstrap.noteCall(meant)
		return nil, status.Error(codes.FailedPrecondition, "the node at this address is not that member of that cluster")
	}
	if !m.knows(callerOf(ctx)) {
		return nil, status.Error(codes.PermissionDenied, "the certificate is no member's")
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
	return route.Exchange(m, stream, m.budget)
}

// Introduce implements wire.FoundingServer.
func (s peerService) Introduce(ctx context.Context, request *wire.IntroduceRequest) (*wire.Introduction, error) {
	// A node that is in touch with the coordinator needs nobody's word.
	if m, caller := s.member.Load(), request.GetCaller(); m != nil && caller != nil && !m.router.Clock().Fresh() && callerOf(ctx).Is(caller.GetNode()) {
		m.hear(caller)
	}
	self := s.bootstrap.self()
	self.RosterVersion = self.GetIdentity().GetRoster().GetVersion()
	if after := request.GetRosterAfter(); after != 0 && self.GetRosterVersion() <= after {
		self = &wire.Introduction{RosterVersion: self.GetRosterVersion()}
	}
	var err error
	self.Witnesses, err = s.bootstrap.dir.witnessesOf(request.GetWitnessesOf())
	return self, err
}

// admit checks a call that a node makes about itself.
func (s peerService) admit(ctx context.Context, caller *wire.Member) (*member, error) {
	m := s.member.Load()
	if m == nil {
		return nil, server.ErrStarting
	}
	if !callerOf(ctx).Is(caller.GetNode()) {
		return nil, status.Error(codes.PermissionDenied, "the certificate is not that node's")
	}
	if err := errors.Join(membership.CheckAddress(caller.GetAddress()), membership.CheckName(cmp.Or(caller.GetDirectory(), "none"))); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return m, nil
}

// Claim implements wire.FoundingServer.
func (s peerService) Claim(ctx context.Context, newcomer *wire.Member) (*wire.RosterAnswer, error) {
	m, err := s.admit(ctx, newcomer)
	if err != nil {
		return nil, err
	}
	if invited := roster.Member(m.router.Roster(), newcomer.GetNode()); invited != nil {
		if err := m.writeNote(); err != nil {
			return &wire.RosterAnswer{Objection: err.Error()}, nil
		}
	}
	return membership.Claim(ctx, m.router, newcomer)
}

// Abandon implements wire.FoundingServer.
func (s peerService) Abandon(ctx context.Context, damaged *wire.Member) (*wire.RosterAnswer, error) {
	m, err := s.admit(ctx, damaged)
	if err != nil {
		return nil, err
	}
	return m.service.Cluster().Abandon(ctx, damaged)
}
