package server

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/transport/security"
)

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn.RemoteAddr().(connAddress).conn)
}

// count has HTTP's calls count toward the budget.
func (s *Server) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		needs := neededOverHTTP(r)
		if needs == security.Nobody { // a node that is busy is still alive, and these read no body
			next.ServeHTTP(w, r)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		ctx, c := s.newCall(ctx, cancel, needs)
		defer c.Close()
		from, r := ctx.Value(connKey{}).(*countedConn).caller, r.WithContext(ctx)
		if err := c.receiveHTTP(r, from); err != nil {
			refuse(w, runtime.HTTPStatusFromCode(status.Code(err)), err)
			return
		}
		next.ServeHTTP(&countedWriter{w, c, from}, r)
	})
}

// receiveHTTP replaces a request's body with one that has arrived, and is paid for.
func (c *call) receiveHTTP(r *http.Request, from *budget.Caller) error {
	if r.ContentLength > api.MaxMessageBytes {
		return errTooLong
	}
	if c.Resize(callBytes) != nil {
		return errFull
	}
	c.Await(from)
	defer c.Resume()
	data, err := c.readBody(r.Body, int(r.ContentLength))
	if _, worded := status.FromError(err); !worded {
		return status.Errorf(codes.InvalidArgument, "the body: %v", err)
	} else if err != nil {
		return err
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	if strings.HasPrefix(r.URL.Path, "/v1/saga/") { // a document, which parse counts
		return c.afford(2*len(data), nil)
	}
	return c.afford(budget.OfJSON(data))
}

// beforeJSON is called by the gateway between a call and the encoding of its reply.
func beforeJSON(ctx context.Context, _ http.ResponseWriter, response proto.Message) error {
	c := callOf(ctx)
	if err := c.explain(nil); err != nil || proto.Size(response) <= budget.Slight {
		return err
	}
	return c.makeRoom(2 * budget.AsJSON(response.ProtoReflect())) // its buffer grows by copying
}

func explainOverHTTP(ctx context.Context, mux *runtime.ServeMux, marshaler runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
	err = callOf(ctx).explain(err)
	markHTTPRefusal(w, err)
	runtime.DefaultHTTPErrorHandler(ctx, mux, marshaler, w, r, err)
}

// countedWriter counts what the caller has yet to read.
type countedWriter struct {
	http.ResponseWriter
	call *call
	to   *budget.Caller
}

func (w *countedWriter) Write(p []byte) (int, error) {
	if len(p) > callBytes && w.call.Resize(cap(p)) != nil {
		panic(http.ErrAbortHandler) // the status may be out already, and a lost connection claims nothing
	}
	w.call.Await(w.to)
	defer w.call.Resume()
	return w.ResponseWriter.Write(p)
}

// Unwrap is for http.ResponseController.
func (w *countedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
