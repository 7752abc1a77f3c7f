package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/budget"
	gateway "github.com/decree/decree/internal/transport/gateway"
	"github.com/decree/decree/internal/transport/security"
)

const (
	healthPoll = 100 * time.Millisecond
	// streamWorkers have stacks that are grown already, which spares each call that cost.
	streamWorkers = 256
)

var (
	errNotFounded = status.Error(codes.Unavailable, "the node is starting, or is waiting for its peers to found the cluster")
	errClosing    = status.Error(codes.Unavailable, "the node is shutting down")
)

// front is the node's two doors for clients. They are open from the start, so
// that a client hears why the node is not ready.
type front struct {
	// These three are set before ready is closed.
	api.DecreeServer
	cluster clusterDoor
	member  *member
	ready   chan struct{}
	leaving atomic.Bool   // it still serves, but asks callers to go elsewhere
	closing chan struct{} // closed when it takes no more calls

	keys         *security.Keyring
	budget       *budget.Budget
	slowClient   time.Duration
	onlyLoopback bool
	sameOrigin   *http.CrossOriginProtection

	grpc   *grpc.Server
	http   *http.Server
	health *health.Server
}

type clusterDoor struct {
	api.ClusterServer
	budget *budget.Budget
}

func newFront(ctx context.Context, config Config, keys *security.Keyring, memory *budget.Budget, logger *slog.Logger) (*front, error) {
	f := &front{ready: make(chan struct{}), closing: make(chan struct{}), health: health.NewServer(), keys: keys, budget: memory, slowClient: config.SlowClient,
		onlyLoopback: private(config.HTTP) && !keys.HasTokens(), sameOrigin: http.NewCrossOriginProtection()}
	options := []grpc.ServerOption{grpc.InTapHandle(f.admit), grpc.UnaryInterceptor(f.intercept), grpc.StreamInterceptor(f.interceptStream),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(grpcproto.Name)}),
		grpc.MaxRecvMsgSize(maxHeaderBytes), // for what gRPC reads itself, uncounted: health checks and the like
		grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(headerTimeout), grpc.KeepaliveParams(keepalive.ServerParameters{Time: idleTimeout, Timeout: f.slowClient}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: api.PingInterval / 2, PermitWithoutStream: true}),
		grpc.NumStreamWorkers(streamWorkers), grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow)}
	if keys.HasTLS() {
		options = append(options, grpc.Creds(credentials.NewTLS(keys.ForClients())))
	}
	f.grpc = grpc.NewServer(options...)
	f.grpc.RegisterService(f.counted(api.Decree_ServiceDesc), f)
	f.cluster = clusterDoor{api.UnimplementedClusterServer{}, memory}
	f.grpc.RegisterService(f.counted(api.Cluster_ServiceDesc), &f.cluster)
	api.RegisterMultiplexerServer(f.grpc, multiplexer{front: f})
	grpc_health_v1.RegisterHealthServer(f.grpc, f.health)
	f.setHealth(false)
	reflection.Register(f.grpc)

	routes := runtime.NewServeMux(runtime.WithDisablePathLengthFallback(), runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
		MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}}),
		runtime.WithForwardResponseOption(beforeJSON), runtime.WithErrorHandler(explainOverHTTP))
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		if !f.isReady() {
			refuse(w, http.StatusServiceUnavailable, errNotFounded)
			return
		}
		if meant := r.Header.Values(api.ClusterHeader); f.misdirected(meant) {
			refuse(w, http.StatusServiceUnavailable, f.otherCluster(meant))
			return
		}
		routes.ServeHTTP(w, r)
	})
	faults.Mount(mux, func() map[string]string {
		<-f.ready
		return f.member.digests()
	})
	f.http = &http.Server{Handler: f.guard(f.count(f.observe(mux))), ConnContext: withConn, TLSConfig: keys.ForClients(),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: min(headerTimeout, f.slowClient), ReadTimeout: f.slowClient,
		WriteTimeout: longestCall + 2*f.slowClient, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug)} // failed handshakes, mostly
	return f, errors.Join(gateway.RegisterDecreeHandlerServer(ctx, routes, f), gateway.RegisterClusterHandlerServer(ctx, routes, &f.cluster), sagaRoutes{routes, f}.mount())
}

func (f *front) serveHTTP(listener net.Listener) error {
	if f.keys.HasTLS() {
		return f.http.ServeTLS(listener, "", "")
	}
	return f.http.Serve(listener)
}

func (f *front) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		role := f.keys.RoleOf(r.Header.Get("Authorization"))
		if code, err := f.refusal(r, role); err != nil {
			refuse(w, code, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(withRole(r.Context(), role)))
	})
}

// refuse answers in the form of the API's errors.
func refuse(w http.ResponseWriter, code int, err error) {
	if code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	body, _ := protojson.Marshal(status.Convert(err).Proto()) // the words are this package's own
	_, _ = w.Write(body)                                      // the caller has left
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
func (f *front) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	role := f.keys.RoleOf(authorization(info.Header))
	if err := allow(role, needed(info.FullMethodName)); err != nil && f.misdirected(info.Header[api.ClusterHeader]) {
		return ctx, errOtherCluster // its token may be good elsewhere
	} else if err != nil {
		return ctx, err
	}
	ctx, cancel := context.WithCancel(withRole(ctx, role))
	return context.WithValue(ctx, arrivalKey{}, arrival{time.AfterFunc(f.slowClient, cancel), cancel}), nil
}

func (f *front) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	arrivalOf(ctx).timer.Stop()
	meant := metadata.ValueFromIncomingContext(ctx, api.ClusterHeader)
	switch {
	case info.FullMethod == grpc_health_v1.Health_Check_FullMethodName && f.misdirected(meant):
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	case info.Server == f.health:
		return handle(ctx, request)
	}
	if err := f.turnAway(meant); err != nil {
		return nil, err
	}
	if len(meant) == 0 {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(api.ClusterHeader, f.clusterID())) // the caller has left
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

func (f *front) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	arrivalOf(stream.Context()).timer.Stop()
	meant := metadata.ValueFromIncomingContext(stream.Context(), api.ClusterHeader)
	if err := f.turnAway(meant); err != nil && strings.HasPrefix(info.FullMethod, "/decree.") {
		return err
	}
	_ = grpc.SetSendCompressor(stream.Context(), encoding.Identity) // see outgoing; it fails only once the header is out
	return handle(server, stream)
}

// serve lets calls through to a member, and reports its health until the context ends.
func (f *front) serve(ctx context.Context, m *member) {
	f.DecreeServer, f.cluster.ClusterServer, f.member = m.service, m.service.Cluster(), m
	close(f.ready)
	for pace.Pause(ctx, healthPoll) {
		f.setHealth(f.healthy())
	}
}

func (f *front) isReady() bool {
	select {
	case <-f.ready:
		return true
	default:
		return false
	}
}

// shut returns nil while the node takes calls.
func (f *front) shut() error {
	select {
	case <-f.closing:
		return errClosing
	default:
	}
	if !f.isReady() {
		return errNotFounded
	}
	return nil
}

func (f *front) draining() bool { return f.leaving.Load() }

func (f *front) healthy() bool {
	return f.isReady() && !f.draining() && f.member.router.Clock().Fresh()
}

// setHealth speaks for the Decree service. The empty name, for the process, is always SERVING.
func (f *front) setHealth(healthy bool) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if healthy {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	f.health.SetServingStatus(api.Decree_ServiceDesc.ServiceName, state)
}

// drain takes no more calls, and waits until those under way are answered or the context ends.
func (f *front) drain(ctx context.Context) {
	close(f.closing)
	var doors sync.WaitGroup
	doors.Go(func() { _ = f.http.Shutdown(ctx) }) // Close ends the rest
	stopped := make(chan struct{})
	go func() { f.grpc.GracefulStop(); close(stopped) }()
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	doors.Wait()
}

func (f *front) Close() error {
	f.grpc.Stop()
	return f.http.Close()
}
