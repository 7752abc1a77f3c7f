package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/faults"
	gateway "github.com/decree/decree/internal/gateway"
	"github.com/decree/decree/internal/route"
)

const (
	healthPoll    = 100 * time.Millisecond
	headerTimeout = 10 * time.Second
	// streamWorkers have stacks that are grown already, which spares each call that cost.
	streamWorkers = 256
)

var errNotFounded = status.Error(codes.Unavailable, "the node is starting, or is waiting for its peers to found the cluster")

// front is the node's two doors for clients. They are open from the start, so
// that a client hears why the node is not ready.
type front struct {
	api.DecreeServer // set before ready is closed
	member           *member
	ready            chan struct{}

	grpc   *grpc.Server
	http   *http.Server
	health *health.Server
}

func newFront(ctx context.Context) (*front, error) {
	f := &front{ready: make(chan struct{}), health: health.NewServer()}
	f.grpc = grpc.NewServer(grpc.MaxRecvMsgSize(api.MaxMessageBytes), grpc.UnaryInterceptor(f.intercept),
		grpc.NumStreamWorkers(streamWorkers), grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow))
	api.RegisterDecreeServer(f.grpc, f)
	api.RegisterMultiplexerServer(f.grpc, multiplexer{front: f})
	grpc_health_v1.RegisterHealthServer(f.grpc, f.health)
	f.setHealth(false)
	reflection.Register(f.grpc)

	routes := runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
		MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}}))
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		if _, marshaler := runtime.MarshalerForRequest(routes, r); !f.isReady() {
			runtime.HTTPError(r.Context(), routes, marshaler, w, r, errNotFounded)
			return
		}
		routes.ServeHTTP(w, r)
	})
	faults.Mount(mux, func() map[string]string {
		<-f.ready
		return f.member.digests()
	})
	// A page in the user's browser can send a form to loopback; this refuses it.
	handler := http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(f.observe(mux), api.MaxMessageBytes))
	f.http = &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout}
	return f, errors.Join(gateway.RegisterDecreeHandlerServer(ctx, routes, f), sagaRoutes{routes, f}.mount())
}

func (f *front) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	var response any
	err := errNotFounded
	if info.Server != f || f.isReady() {
		response, err = handle(ctx, request)
	}
	if err != nil {
		if trailerErr := grpc.SetTrailer(ctx, metadata.Pairs(api.RefusedTrailer, "true")); trailerErr != nil {
			return nil, errors.Join(err, trailerErr)
		}
	}
	return response, err
}

// serve lets calls through to a member, and reports its health until the context ends.
func (f *front) serve(ctx context.Context, m *member) {
	f.DecreeServer, f.member = m.service, m
	close(f.ready)
	for route.Pause(ctx, healthPoll) {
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

func (f *front) healthy() bool { return f.isReady() && f.member.router.Clock().Fresh() }

// setHealth speaks for the Decree service. The empty name, for the process, is always SERVING.
func (f *front) setHealth(healthy bool) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if healthy {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	f.health.SetServingStatus(api.Decree_ServiceDesc.ServiceName, state)
}

func (f *front) Close() error {
	f.grpc.Stop()
	return f.http.Close()
}
