package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"unicode/utf8"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/textfile"
)

// sagaRoutes take a document as their body, just as a file has it, and all else in the query.
type sagaRoutes struct {
	*runtime.ServeMux
	server api.DecreeServer
}

func (sr sagaRoutes) mount() error {
	return errors.Join(
		sr.route(http.MethodPost, "/v1/saga/start", func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.StartSagaRequest{Definition: body}, sr.server.StartSaga)
		}),
		sr.route(http.MethodGet, "/v1/saga/show", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.GetSagaRequest{}, sr.server.GetSaga)
		}),
		sr.route(http.MethodGet, "/v1/saga/list", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.ListSagasRequest{}, sr.server.ListSagas)
		}),
		sr.steer(api.SteerSagaRequest_retry), sr.steer(api.SteerSagaRequest_cancel),
		sr.steer(api.SteerSagaRequest_signal), sr.steer(api.SteerSagaRequest_resolve),
	)
}

func (sr sagaRoutes) steer(action api.SteerSagaRequest_Action) error {
	return sr.route(http.MethodPost, "/v1/saga/"+action.String(), func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
		return withQuery(ctx, query, &api.SteerSagaRequest{Action: action, Result: body}, sr.server.SteerSaga)
	})
}

func (sr sagaRoutes) route(method, path string, serve func(context.Context, url.Values, string) (json.Marshaler, error)) error {
	answer := func(r *http.Request) ([]byte, error) {
		body, err := textfile.Read(r.Body, 1)
		if err == nil && !utf8.ValidString(body) {
			err = errors.New("it is not UTF-8 text")
		}
		if err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "the body: %v", err)
		}
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "the query: %v", err)
		}
		response, err := serve(r.Context(), query, body)
		if err != nil {
			return nil, err
		}
		return response.MarshalJSON()
	}
	return sr.HandlePath(method, path, func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
		data, err := answer(r)
		if _, marshaler := runtime.MarshalerForRequest(sr.ServeMux, r); err != nil {
			runtime.HTTPError(r.Context(), sr.ServeMux, marshaler, w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data) // the caller has left
	})
}

// withQuery completes a request from the query, and has it served.
func withQuery[Request proto.Message, Response json.Marshaler](ctx context.Context, query url.Values, request Request,
	serve func(context.Context, Request) (Response, error)) (json.Marshaler, error) {
	err := runtime.PopulateQueryParameters(request, query, utilities.NewDoubleArray(nil))
	for key := range query {
		if request.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(key)) == nil || key == "definition" || key == "result" || key == "action" {
			err = fmt.Errorf("unknown parameter %.40q", key)
		}
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the query: %v", err)
	}
	return serve(ctx, request)
}
