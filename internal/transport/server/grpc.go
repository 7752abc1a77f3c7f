package server

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/decree/decree/api"
)

// FlowWindow is fixed, which spares the pings by which gRPC would size it.
const FlowWindow = 4 << 20

// streamWorkers have stacks that are grown already, which spares each call that cost.
const streamWorkers = 256

func (s *Server) newGRPC() *grpc.Server {
	options := []grpc.ServerOption{grpc.InTapHandle(s.admit), grpc.UnaryInterceptor(s.intercept), grpc.StreamInterceptor(s.interceptStream),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(grpcproto.Name)}),
		grpc.MaxRecvMsgSize(maxHeaderBytes), // for what gRPC reads itself, uncounted: health checks and the like
		grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(HeaderTimeout), grpc.KeepaliveParams(keepalive.ServerParameters{Time: idleTimeout, Timeout: s.slowClient}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: api.PingInterval / 2, PermitWithoutStream: true}),
		grpc.NumStreamWorkers(streamWorkers), grpc.StaticStreamWindowSize(FlowWindow), grpc.StaticConnWindowSize(FlowWindow)}
	if s.keys.HasTLS() {
		options = append(options, grpc.Creds(credentials.NewTLS(s.keys.ForClients())))
	}
	server := grpc.NewServer(options...)
	server.RegisterService(s.counted(api.Decree_ServiceDesc), s)
	server.RegisterService(s.counted(api.Cluster_ServiceDesc), &s.cluster)
	api.RegisterMultiplexerServer(server, multiplexer{server: s})
	grpc_health_v1.RegisterHealthServer(server, s.health)
	reflection.Register(server)
	return server
}

// arrival ends a gRPC call whose body is late.
type arrival struct {
	timer  *time.Timer
	cancel func()
}

type arrivalKey struct{}

func arrivalOf(ctx context.Context) arrival { return ctx.Value(arrivalKey{}).(arrival) }

func authorization(header metadata.MD) string {
	if values := header["authorization"]; len(values) == 1 {
		return values[0]
	}
	return ""
}

// admit sees a gRPC call's header, before any of its body is read, and gives the body its time to arrive.
func (s *Server) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	role := s.keys.RoleOf(authorization(info.Header))
	if err := allow(role, needed(info.FullMethodName)); err != nil && s.misdirected(info.Header[api.ClusterHeader]) {
		return ctx, errOtherCluster // its token may be good elsewhere
	} else if err != nil {
		return ctx, err
	}
	ctx, cancel := context.WithCancel(withRole(ctx, role))
	return context.WithValue(ctx, arrivalKey{}, arrival{time.AfterFunc(s.slowClient, cancel), cancel}), nil
}

func (s *Server) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	arrivalOf(ctx).timer.Stop()
	meant := metadata.ValueFromIncomingContext(ctx, api.ClusterHeader)
	switch {
	case info.FullMethod == grpc_health_v1.Health_Check_FullMethodName && s.misdirected(meant):
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	case info.Server == s.health:
		return handle(ctx, request)
	}
	if err := s.turnAway(meant); err != nil {
		return nil, err
	}
	if len(meant) == 0 {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(api.ClusterHeader, s.clusterID())) // the caller has left
	}
	return handle(ctx, request)
}

// markRefusal tells a gRPC caller that an error is the node's own, and that the call changed nothing.
func markRefusal(ctx context.Context, err error) error {
	if status.Code(err) != codes.DeadlineExceeded {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(api.RefusedTrailer, "true")) // the caller has left
	}
	return err
}

func (s *Server) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	arrivalOf(stream.Context()).timer.Stop()
	meant := metadata.ValueFromIncomingContext(stream.Context(), api.ClusterHeader)
	if err := s.turnAway(meant); err != nil && strings.HasPrefix(info.FullMethod, "/decree.") {
		return err
	}
	_ = grpc.SetSendCompressor(stream.Context(), encoding.Identity) // see outgoing; it fails only once the header is out
	return handle(server, stream)
}
