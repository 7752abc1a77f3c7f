package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/tracing"
	gateway "github.com/decree/decree/internal/transport/gateway"
)

func (s *Server) newHTTP(ctx context.Context, logger *slog.Logger) (*http.Server, error) {
	routes := runtime.NewServeMux(runtime.WithDisablePathLengthFallback(), runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
		MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}}),
		runtime.WithForwardResponseOption(beforeJSON), runtime.WithErrorHandler(explainOverHTTP))
	s.Mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		if !s.isReady() {
			refuse(w, http.StatusServiceUnavailable, ErrStarting)
			return
		}
		if meant := r.Header.Values(api.ClusterHeader); s.misdirected(meant) {
			refuse(w, http.StatusServiceUnavailable, s.otherCluster(meant))
			return
		}
		routes.ServeHTTP(w, r)
	})
	// A node that cannot go on exits by itself, and a restart brings no majority back.
	s.Mux.HandleFunc("GET /live", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "live") })
	s.Mux.HandleFunc("GET /ready", s.serveReady)
	s.Mux.HandleFunc("GET /health", s.serveReady)
	server := &http.Server{Handler: s.guard(s.count(tracing.Handler(s.Mux))), ConnContext: withConn, TLSConfig: s.keys.ForClients(),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: min(HeaderTimeout, s.slowClient), ReadTimeout: s.slowClient,
		WriteTimeout: longestCall + 2*s.slowClient, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug)} // failed handshakes, mostly
	return server, errors.Join(gateway.RegisterDecreeHandlerServer(ctx, routes, s), gateway.RegisterClusterHandlerServer(ctx, routes, &s.cluster), mountDocuments(routes, s))
}

func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	switch {
	case !s.isReady():
		http.Error(w, status.Convert(ErrStarting).Message(), http.StatusServiceUnavailable)
	case s.leaving.Load():
		http.Error(w, "the node is shutting down", http.StatusServiceUnavailable)
	case !s.Healthy():
		http.Error(w, "this node does not reach a coordinator that has a majority", http.StatusServiceUnavailable)
	default:
		// A full cluster stays ready: callers have to reach it to delete.
		if fmt.Fprintln(w, "ready"); r.URL.Path == "/health" {
			for _, warning := range s.backend.Warnings() {
				fmt.Fprintln(w, "warning:", warning)
			}
		}
	}
}

func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		role := s.keys.RoleOf(r.Header.Get("Authorization"))
		if code, err := s.refusal(r, role); err != nil {
			refuse(w, code, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(withRole(r.Context(), role)))
	})
}

// markHTTPRefusal is markRefusal as a header. A proxy's error may have the very status and body of a node's.
func markHTTPRefusal(w http.ResponseWriter, err error) {
	if status.Code(err) != codes.DeadlineExceeded {
		w.Header().Set(api.RefusedTrailer, "true")
	}
}

// refuse answers in the form of the API's errors.
func refuse(w http.ResponseWriter, code int, err error) {
	if code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	markHTTPRefusal(w, err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	body, _ := protojson.Marshal(status.Convert(err).Proto()) // the words are this package's own
	_, _ = w.Write(body)                                      // the caller has left
}
