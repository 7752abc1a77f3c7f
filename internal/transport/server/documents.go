package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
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

// documentRoutes take a document as their body, just as a file has it, and all else in the query.
type documentRoutes struct {
	*runtime.ServeMux
	server api.DecreeServer
}

func (dr documentRoutes) mount() error {
	return errors.Join(
		dr.route(http.MethodPost, "/v1/saga/start", func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.StartSagaRequest{Definition: body}, dr.server.StartSaga, "definition")
		}),
		dr.route(http.MethodGet, "/v1/saga/show", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.GetSagaRequest{}, dr.server.GetSaga)
		}),
		dr.route(http.MethodGet, "/v1/saga/list", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.ListSagasRequest{}, dr.server.ListSagas)
		}),
		dr.steerSaga(api.SteerSagaRequest_retry), dr.steerSaga(api.SteerSagaRequest_cancel),
		dr.steerSaga(api.SteerSagaRequest_signal), dr.steerSaga(api.SteerSagaRequest_resolve),
		dr.mountWorkflows(),
	)
}

func (dr documentRoutes) mountWorkflows() error {
	all := []error{
		dr.route(http.MethodPost, "/v1/workflow/start", func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.StartWorkflowRequest{Input: body}, dr.server.StartWorkflow, "input")
		}),
		dr.route(http.MethodGet, "/v1/workflow/show", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.GetWorkflowRequest{}, dr.server.GetWorkflow)
		}),
		dr.route(http.MethodGet, "/v1/workflow/list", func(ctx context.Context, query url.Values, _ string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.ListWorkflowsRequest{}, dr.server.ListWorkflows)
		}),
	}
	for action := api.SteerWorkflowRequest_signal; action <= api.SteerWorkflowRequest_end_compensated; action++ {
		path := "/v1/workflow/" + strings.ReplaceAll(action.String(), "_", "-")
		all = append(all, dr.route(http.MethodPost, path, func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
			return withQuery(ctx, query, &api.SteerWorkflowRequest{Action: action, Value: body}, dr.server.SteerWorkflow, "action", "value")
		}))
	}
	return errors.Join(all...)
}

func (dr documentRoutes) steerSaga(action api.SteerSagaRequest_Action) error {
	return dr.route(http.MethodPost, "/v1/saga/"+action.String(), func(ctx context.Context, query url.Values, body string) (json.Marshaler, error) {
		return withQuery(ctx, query, &api.SteerSagaRequest{Action: action, Result: body}, dr.server.SteerSaga, "action", "result")
	})
}

func (dr documentRoutes) route(method, path string, serve func(context.Context, url.Values, string) (json.Marshaler, error)) error {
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
	return dr.HandlePath(method, path, func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
		data, err := answer(r)
		if _, marshaler := runtime.MarshalerForRequest(dr.ServeMux, r); err != nil {
			runtime.HTTPError(r.Context(), dr.ServeMux, marshaler, w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data) // the caller has left
	})
}

// withQuery completes a request from the query, and has it served. The path and the body have given some fields.
func withQuery[Request proto.Message, Response json.Marshaler](ctx context.Context, query url.Values, request Request,
	serve func(context.Context, Request) (Response, error), given ...string) (json.Marshaler, error) {
	err := runtime.PopulateQueryParameters(request, query, utilities.NewDoubleArray(nil))
	for key := range query {
		if request.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(key)) == nil || slices.Contains(given, key) {
			err = fmt.Errorf("unknown parameter %.40q", key)
		}
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the query: %v", err)
	}
	return serve(ctx, request)
}
