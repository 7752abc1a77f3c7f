package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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

// DocumentRoute takes a document as its body, just as a file has it, and all else in the query.
type DocumentRoute struct {
	Method, Path string
	// Request has the action that the path stands for, if it has actions.
	Request proto.Message
	// Body is the field that the body fills, if any.
	Body protoreflect.Name

	serve func(api.DecreeServer, context.Context, proto.Message) (json.Marshaler, error)
}

// DocumentRoutes lists the routes that api/routes.yaml cannot describe. The OpenAPI file is made from both.
func DocumentRoutes() []DocumentRoute {
	all := []DocumentRoute{
		document(http.MethodPost, "/v1/saga/start", api.DecreeServer.StartSaga, &api.StartSagaRequest{}, "definition"),
		document(http.MethodGet, "/v1/saga/show", api.DecreeServer.GetSaga, &api.GetSagaRequest{}, ""),
		document(http.MethodGet, "/v1/saga/list", api.DecreeServer.ListSagas, &api.ListSagasRequest{}, ""),
		document(http.MethodPost, "/v1/workflow/start", api.DecreeServer.StartWorkflow, &api.StartWorkflowRequest{}, "input"),
		document(http.MethodGet, "/v1/workflow/show", api.DecreeServer.GetWorkflow, &api.GetWorkflowRequest{}, ""),
		document(http.MethodGet, "/v1/workflow/list", api.DecreeServer.ListWorkflows, &api.ListWorkflowsRequest{}, ""),
	}
	for action := api.SteerSagaRequest_retry; action <= api.SteerSagaRequest_resolve; action++ {
		all = append(all, document(http.MethodPost, "/v1/saga/"+action.String(), api.DecreeServer.SteerSaga, &api.SteerSagaRequest{Action: action}, "result"))
	}
	for action := api.SteerWorkflowRequest_signal; action <= api.SteerWorkflowRequest_end_compensated; action++ {
		path := "/v1/workflow/" + strings.ReplaceAll(action.String(), "_", "-")
		all = append(all, document(http.MethodPost, path, api.DecreeServer.SteerWorkflow, &api.SteerWorkflowRequest{Action: action}, "value"))
	}
	return all
}

func document[Request proto.Message, Response json.Marshaler](method, path string,
	serve func(api.DecreeServer, context.Context, Request) (Response, error), request Request, body protoreflect.Name) DocumentRoute {
	return DocumentRoute{method, path, request, body, func(server api.DecreeServer, ctx context.Context, request proto.Message) (json.Marshaler, error) {
		return serve(server, ctx, request.(Request))
	}}
}

// InQuery reports whether a field of the request is a parameter. The path and the body give the others.
func (d DocumentRoute) InQuery(field protoreflect.Name) bool {
	return d.Request.ProtoReflect().Descriptor().Fields().ByName(field) != nil && field != d.Body && field != "action"
}

func mountDocuments(mux *runtime.ServeMux, server api.DecreeServer) (err error) {
	for _, route := range DocumentRoutes() {
		err = errors.Join(err, mux.HandlePath(route.Method, route.Path, func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
			data, err := route.answer(server, r)
			if _, marshaler := runtime.MarshalerForRequest(mux, r); err != nil {
				runtime.HTTPError(r.Context(), mux, marshaler, w, r, err)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(data) // the caller has left
		}))
	}
	return err
}

func (d DocumentRoute) answer(server api.DecreeServer, r *http.Request) ([]byte, error) {
	body, err := textfile.Read(r.Body, 1)
	if err == nil && !utf8.ValidString(body) {
		err = errors.New("it is not UTF-8 text")
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the body: %v", err)
	}
	request := proto.Clone(d.Request)
	if field := request.ProtoReflect().Descriptor().Fields().ByName(d.Body); field != nil {
		request.ProtoReflect().Set(field, protoreflect.ValueOfString(body))
	}
	if err := d.complete(request, r.URL.RawQuery); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the query: %v", err)
	}
	response, err := d.serve(server, r.Context(), request)
	if err != nil {
		return nil, err
	}
	return response.MarshalJSON()
}

// complete fills a request in from the query.
func (d DocumentRoute) complete(request proto.Message, rawQuery string) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return err
	}
	for key := range query {
		if !d.InQuery(protoreflect.Name(key)) {
			return fmt.Errorf("unknown parameter %.40q", key)
		}
	}
	return runtime.PopulateQueryParameters(request, query, utilities.NewDoubleArray(nil))
}
