package server

import (
	"context"
	"mime"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/workflow/callout"
)

// permit is the least role for a gRPC method, and for its routes that take a POST. A GET needs the read role.
type permit struct {
	role   security.Role
	method string
	posts  []string
}

// permits lists what takes less than the admin role. So a method that is forgotten here is closed, not open.
var permits = []permit{
	{security.Nobody, "/grpc.health.v1.Health/Check", nil},
	{security.Read, "/grpc.health.v1.Health/List", nil},
	{security.Read, "/grpc.health.v1.Health/Watch", nil},
	{security.Read, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", nil},
	{security.Read, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", nil},
	{security.Read, api.Multiplexer_Exchange_FullMethodName, nil}, // and each call in it its own
	{security.Read, api.Cluster_ListMembers_FullMethodName, nil},
	{security.Read, api.Cluster_ListShards_FullMethodName, nil},
	{security.Read, api.Cluster_GetConfig_FullMethodName, nil},
	{security.Read, api.Cluster_ListResources_FullMethodName, nil},
	{security.Read, api.Cluster_ListServices_FullMethodName, nil},
	{security.Read, api.Decree_GetClock_FullMethodName, nil},
	{security.Read, api.Decree_GetStatus_FullMethodName, nil},
	{security.Read, api.Decree_GetOutcome_FullMethodName, nil},
	{security.Read, api.Decree_GetResource_FullMethodName, nil},
	{security.Read, api.Decree_GetSaga_FullMethodName, nil},
	{security.Read, api.Decree_ListSagas_FullMethodName, nil},
	{security.Read, api.Decree_GetWorkflow_FullMethodName, nil},
	{security.Read, api.Decree_GetWorkflowHistory_FullMethodName, nil},
	{security.Read, api.Decree_ListWorkflows_FullMethodName, nil},
	{security.Read, api.Decree_SummarizeWorkflows_FullMethodName, nil},
	{security.Read, api.Decree_ListSchedules_FullMethodName, nil},
	{security.Read, api.Decree_ListRelays_FullMethodName, nil},
	{security.Read, api.Decree_ListTransactions_FullMethodName, nil},
	{security.Read, api.Decree_Locate_FullMethodName, nil},
	{security.Read, api.Decree_Diagnose_FullMethodName, nil},
	{security.Read, api.Decree_Execute_FullMethodName, []string{"/v1/txn"}}, // see Server.Execute
	{security.Read, api.Decree_TakeSnapshot_FullMethodName, []string{"/v1/snapshot"}},
	{security.Read, api.Decree_KeepSnapshot_FullMethodName, []string{"/v1/snapshot/keep"}},
	{security.Read, api.Decree_HoldCommits_FullMethodName, []string{"/v1/snapshot/hold"}},
	{security.Read, api.Decree_ReleaseCommits_FullMethodName, []string{"/v1/snapshot/release"}},
	{security.Write, api.Decree_Lock_FullMethodName, []string{"/v1/lock"}},
	{security.Write, api.Decree_Begin_FullMethodName, []string{"/v1/begin"}},
	{security.Write, api.Decree_Prepare_FullMethodName, []string{"/v1/prepare"}},
	{security.Write, api.Decree_Enlist_FullMethodName, []string{"/v1/enlist"}},
	{security.Write, api.Decree_Try_FullMethodName, []string{"/v1/try"}},
	{security.Write, api.Decree_Renew_FullMethodName, []string{"/v1/renew"}},
	{security.Write, api.Decree_Commit_FullMethodName, []string{"/v1/commit"}},
	{security.Write, api.Decree_Abort_FullMethodName, []string{"/v1/abort"}},
	{security.Write, api.Decree_FinishTransaction_FullMethodName, []string{"/v1/finish"}},
	{security.Write, api.Decree_StartWorkflow_FullMethodName, []string{"/v1/workflow/start"}},
	{security.Write, api.Decree_SetSchedule_FullMethodName, []string{"/v1/schedule/set"}},
	{security.Write, api.Decree_RemoveSchedule_FullMethodName, []string{"/v1/schedule/remove"}},
	{security.Write, api.Decree_PollWorkflows_FullMethodName, []string{"/v1/workflow/poll"}},
	{security.Write, api.Decree_RenewWorkflows_FullMethodName, []string{"/v1/workflow/renew"}},
	{security.Write, api.Decree_RecordWorkflows_FullMethodName, []string{"/v1/workflow/record"}},
	{security.Write, api.Decree_SteerWorkflow_FullMethodName, []string{"/v1/workflow/retry", "/v1/workflow/cancel", "/v1/workflow/signal"}}, // see Server.SteerWorkflow
	{security.Write, api.Decree_StartSaga_FullMethodName, []string{"/v1/saga/start"}},
	{security.Write, api.Decree_SteerSaga_FullMethodName, []string{"/v1/saga/retry", "/v1/saga/cancel", "/v1/saga/signal"}}, // see Server.SteerSaga
}

var roleFor = func() map[string]security.Role {
	roles := map[string]security.Role{}
	for _, p := range permits {
		for _, name := range append(p.posts, p.method) {
			roles[name] = p.role
		}
	}
	return roles
}()

// needed is the least role for a gRPC method, or for a POST to a path.
func needed(name string) security.Role {
	if role, listed := roleFor[name]; listed {
		return role
	}
	return security.Admin
}

// openPaths tell nothing but whether the node is well, or are the dashboard's files.
var openPaths = []string{"/", "/health", "/live", "/ready"}

func neededOverHTTP(r *http.Request) security.Role {
	switch clean := path.Clean(r.URL.Path); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return needed(r.URL.Path)
	case slices.Contains(openPaths, clean) || strings.HasPrefix(clean+"/", "/dashboard/"):
		return security.Nobody
	default:
		return security.Read
	}
}

// RoleFor is the least role for a route.
func RoleFor(method, path string) security.Role {
	return neededOverHTTP(&http.Request{Method: method, URL: &url.URL{Path: path}})
}

// allow returns nil if a role is enough.
func allow(role, needed security.Role) error {
	switch {
	case role >= needed:
		return nil
	case role == security.Nobody:
		return status.Error(codes.Unauthenticated, "the node wants a token, and got none that it knows")
	default:
		return status.Errorf(codes.PermissionDenied, "that takes the role %s, and the token has %s", needed, role)
	}
}

type roleKey struct{}

func withRole(ctx context.Context, role security.Role) context.Context {
	return context.WithValue(ctx, roleKey{}, role)
}

// RoleOf is the role of a call's token.
func RoleOf(ctx context.Context) security.Role {
	role, _ := ctx.Value(roleKey{}).(security.Role)
	return role
}

// Execute lets a reader make only requests that leave nothing behind.
func (s *Server) Execute(ctx context.Context, request *api.ExecuteRequest) (*api.Answer, error) {
	if request.GetName() != "" || len(request.GetBranches()) > 0 || slices.ContainsFunc(request.GetOperations(), (*api.Operation).Writes) {
		if err := allow(RoleOf(ctx), security.Write); err != nil {
			return nil, err
		}
		callOf(ctx).changes = true
	}
	return s.DecreeServer.Execute(ctx, request)
}

// SteerSaga leaves it to an admin to overrule a service.
func (s *Server) SteerSaga(ctx context.Context, request *api.SteerSagaRequest) (*api.Saga, error) {
	if action := request.GetAction(); action == api.SteerSagaRequest_resolve || action == api.SteerSagaRequest_resolve_failed {
		if err := allow(RoleOf(ctx), security.Admin); err != nil {
			return nil, err
		}
	}
	if err := parse(ctx, request); err != nil {
		return nil, err
	}
	return s.DecreeServer.SteerSaga(ctx, request)
}

// SteerWorkflow leaves it to an admin to overrule a workflow's code.
func (s *Server) SteerWorkflow(ctx context.Context, request *api.SteerWorkflowRequest) (*api.Workflow, error) {
	if request.GetAction() > api.SteerWorkflowRequest_retry {
		if err := allow(RoleOf(ctx), security.Admin); err != nil {
			return nil, err
		}
	}
	return s.DecreeServer.SteerWorkflow(ctx, request)
}

// bodyTypes are those that a page cannot send elsewhere unasked.
var bodyTypes = []string{"application/json", "application/yaml", "application/x-yaml", "text/yaml"}

// refusal keeps out what a page in the user's browser could send, and then callers whose role is too low.
// It returns an HTTP status with its error.
func (s *Server) refusal(r *http.Request, role security.Role) (int, error) {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	// A page's own name can be made to resolve to loopback. It would then be the same origin, but has no token.
	if s.onlyLoopback && !callout.Loopback(strings.ToLower(host)) {
		return http.StatusForbidden, status.Error(codes.PermissionDenied, "without --tokens, the node answers only to localhost and loopback addresses as its Host")
	}
	if err := s.sameOrigin.Check(r); err != nil {
		return http.StatusForbidden, status.Error(codes.PermissionDenied, err.Error())
	}
	if err := allow(role, neededOverHTTP(r)); err != nil && role == security.Nobody {
		return http.StatusUnauthorized, err
	} else if err != nil {
		return http.StatusForbidden, err
	}
	given := r.Header.Get("Content-Type")
	if kind, _, _ := mime.ParseMediaType(given); r.Method == http.MethodPost && !slices.Contains(bodyTypes, kind) && (given != "" || r.ContentLength != 0) {
		return http.StatusUnsupportedMediaType, status.Error(codes.InvalidArgument, "a body needs the header Content-Type: application/json (with curl, use --json)")
	}
	return http.StatusOK, nil
}
