// Package server is a node's two ports for clients, gRPC and HTTP. It decides who may call what, and
// counts every request and reply toward the memory budget. What a call does is its Backend's business.
package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/transport/security"
)

const healthPoll = 100 * time.Millisecond

var (
	// ErrStarting is the answer until the server has its Backend.
	ErrStarting = status.Error(codes.Unavailable, "the node is starting, or is waiting for its peers to bootstrap the cluster")
	errClosing  = status.Error(codes.Unavailable, "the node is shutting down")
)

// Config is what a Server is known by from the node's start.
type Config struct {
	Keys       *security.Keyring
	Budget     *budget.Budget
	SlowClient time.Duration
	// Private means that only this machine can reach the HTTP port.
	Private bool
	Logger  *slog.Logger
}

// Backend is what a node has once it is a member of a cluster.
type Backend struct {
	Decree    api.DecreeServer
	Cluster   api.ClusterServer
	ClusterID string
	// Connected reports whether the node reaches a coordinator that has a majority.
	Connected func() bool
	// Warnings tells what is full, or soon will be.
	Warnings func() []string
}

// Server listens from the node's start, so that a client hears why the node is not ready.
type Server struct {
	// Mux takes more routes, until ServeHTTPOn. A GET needs the read role, and a POST the admin role.
	Mux *http.ServeMux

	// These three are set before ready is closed.
	api.DecreeServer
	cluster clusterServer
	backend Backend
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

type clusterServer struct {
	api.ClusterServer
	budget *budget.Budget
}

// New returns a server that takes no calls yet.
func New(ctx context.Context, config Config) (s *Server, err error) {
	s = &Server{Mux: http.NewServeMux(), cluster: clusterServer{api.UnimplementedClusterServer{}, config.Budget},
		ready: make(chan struct{}), closing: make(chan struct{}), health: health.NewServer(),
		keys: config.Keys, budget: config.Budget, slowClient: config.SlowClient,
		onlyLoopback: config.Private && !config.Keys.HasTokens(), sameOrigin: http.NewCrossOriginProtection()}
	s.setHealth(false)
	s.grpc = s.newGRPC()
	s.http, err = s.newHTTP(ctx, config.Logger)
	return s, err
}

// ServeGRPCOn serves a listener from Limit, until the server is closed.
func (s *Server) ServeGRPCOn(listener net.Listener) error { return s.grpc.Serve(listener) }

// ServeHTTPOn is ServeGRPCOn for HTTP.
func (s *Server) ServeHTTPOn(listener net.Listener) error {
	if s.keys.HasTLS() {
		return s.http.ServeTLS(listener, "", "")
	}
	return s.http.Serve(listener)
}

// Admit lets calls through to a backend, and reports its health until the context ends.
func (s *Server) Admit(ctx context.Context, backend Backend) {
	s.DecreeServer, s.cluster.ClusterServer, s.backend = backend.Decree, backend.Cluster, backend
	close(s.ready)
	for pace.Pause(ctx, healthPoll) {
		s.setHealth(s.Healthy())
	}
}

func (s *Server) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// shut returns nil while the node takes calls.
func (s *Server) shut() error {
	select {
	case <-s.closing:
		return errClosing
	default:
	}
	if !s.isReady() {
		return ErrStarting
	}
	return nil
}

// Healthy reports whether clients should come here.
func (s *Server) Healthy() bool { return s.isReady() && !s.leaving.Load() && s.backend.Connected() }

// Leave asks clients to go elsewhere, and goes on serving them.
func (s *Server) Leave() {
	s.leaving.Store(true)
	s.setHealth(false)
}

// setHealth speaks for the Decree service. The empty name, for the process, is always SERVING.
func (s *Server) setHealth(healthy bool) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if healthy {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus(api.Decree_ServiceDesc.ServiceName, state)
}

// Drain takes no more calls, and waits until those under way are answered or the context ends.
func (s *Server) Drain(ctx context.Context) {
	close(s.closing)
	stopped := make(chan struct{})
	go func() { s.grpc.GracefulStop(); close(stopped) }()
	_ = s.http.Shutdown(ctx) // Close ends the rest
	select {
	case <-stopped:
	case <-ctx.Done():
	}
}

// Close ends the calls under way.
func (s *Server) Close() error {
	s.grpc.Stop()
	return s.http.Close()
}
