package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/test/rig/clustertest"
)

func startLocked(t *testing.T, nodes int) clustertest.Cluster {
	t.Helper()
	c := clustertest.NewWith(t, localcluster.Options{Nodes: nodes, Locked: true})
	c.Revive(t)
	return c
}

func dial(t *testing.T, address string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, options...)
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	return conn
}

func withToken(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

// A client would take a refused token as final, and stay there.
func TestANodeOfAnotherClusterDoesNotJudgeTheToken(t *testing.T) {
	clustertest.Parallel(t)
	c := startLocked(t, 1)
	node := api.NewDecreeClient(dial(t, c.Nodes[0].Listen, grpc.WithTransportCredentials(credentials.NewTLS(c.Config().TLS))))
	clock, err := node.GetClock(withToken(t.Context(), c.Token(security.Read)), &api.GetClockRequest{})
	must(t, err)
	for meant, want := range map[string]codes.Code{clock.GetCluster(): codes.Unauthenticated, "another": codes.Unavailable} {
		_, err := node.GetClock(metadata.AppendToOutgoingContext(withToken(t.Context(), "unknown"), api.ClusterHeader, meant), &api.GetClockRequest{})
		if status.Code(err) != want || strings.Contains(err.Error(), clock.GetCluster()) {
			t.Errorf("a call for %s gave %v, want %v and no id", meant, err, want)
		}
	}
}

// expectedRole is the rule, by a method's or a route's last word. What is new needs an admin until it is listed here.
func expectedRole(name string) security.Role {
	switch word := strings.ToLower(name[strings.LastIndexByte(name, '/')+1:]); {
	case name == "/grpc.health.v1.Health/Check" || slices.Contains([]string{"GET /", "GET /health", "GET /live", "GET /ready"}, name):
		return security.Nobody
	case strings.HasPrefix(name, "GET ") || strings.HasPrefix(name, "/grpc.") || name == "POST /v1/txn" || strings.HasPrefix(name, "POST /v1/snapshot") ||
		name[0] == '/' && regexp.MustCompile(`^(get.*|list.*|summarize.*|.*snapshot|.*commits|locate|diagnose|execute|exchange)$`).MatchString(word):
		return security.Read
	case slices.Contains([]string{"begin", "prepare", "enlist", "try", "renew", "commit", "abort", "lock", "startsaga", "steersaga",
		"startworkflow", "steerworkflow", "pollworkflows", "renewworkflows", "recordworkflows", "finishtransaction", "setschedule", "removeschedule"}, word) ||
		name == "POST /v1/finish" || name == "POST /v1/schedule/set" || name == "POST /v1/schedule/remove" ||
		regexp.MustCompile(`^POST /v1/(saga|workflow)/(start|retry|cancel|signal|poll|record)$`).MatchString(name):
		return security.Write
	default:
		return security.Admin
	}
}

// servedMethods asks the node, so that none can be left out.
func servedMethods(ctx context.Context, t *testing.T, conn *grpc.ClientConn) (methods []string) {
	t.Helper()
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	must(t, err)
	must(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	reply, err := stream.Recv()
	must(t, err)
	for _, service := range reply.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.Replace(service.GetName(), "v1alpha", "v1", 1)))
		must(t, err)
		for all, i := found.(protoreflect.ServiceDescriptor).Methods(), 0; i < all.Len(); i++ {
			methods = append(methods, fmt.Sprintf("/%s/%s", service.GetName(), all.Get(i).Name()))
		}
	}
	return methods
}

// servedRoutes takes every path that the source of the node's HTTP side names.
func servedRoutes(t *testing.T) (routes []string) {
	t.Helper()
	paths := []string{"/v1/saga/retry", "/v1/saga/cancel", "/v1/saga/signal", "/v1/saga/resolve", "/v1/workflow/resolve", "/v1/workflow/end-completed", "/v1/unheard-of", "/"}
	for _, pattern := range []string{"../../api/routes.yaml", "../../internal/node/*.go", "../../internal/transport/server/*.go", "../../internal/observe/dashboard/*.go"} {
		files, err := filepath.Glob(pattern)
		must(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			must(t, err)
			for _, match := range regexp.MustCompile(`(?:: |"|"GET |"POST )(/(?:v1|metrics|health|live|ready|debug)[a-z/-]*[a-z]|/metrics|/health|/live|/ready)\b`).FindAllSubmatch(text, -1) {
				paths = append(paths, string(match[1]))
			}
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		routes = append(routes, "GET "+path, "POST "+path)
	}
	return routes
}

func TestEveryMethodAndRouteTakesItsRole(t *testing.T) {
	clustertest.Parallel(t)
	c := startLocked(t, 1)
	node := c.Nodes[0]
	conn := dial(t, node.Listen, grpc.WithTransportCredentials(credentials.NewTLS(c.Config().TLS)))
	methods, routes := servedMethods(withToken(t.Context(), c.Token(security.Read)), t, conn), servedRoutes(t)
	if len(methods) < 30 || len(routes) < 60 {
		t.Fatalf("found only %v and %v", methods, routes)
	}
	for role := security.Nobody; role <= security.Admin; role++ {
		token := c.Token(role)
		if role == security.Nobody {
			token = "one-that-is-not-in-the-file"
		}
		judge := func(how, name string, refused bool) {
			if want := expectedRole(name); refused != (role < want) {
				t.Errorf("%s %s is for the role %s; refused to %s: %t", how, name, want, role, refused)
			}
		}
		for _, method := range methods {
			judge("gRPC", method, isDenial(callEmpty(withToken(t.Context(), token), conn, method)))
			if name, shared := strings.CutPrefix(method, "/decree.v1.Decree/"); shared {
				judge("the shared stream's", method, isDenial(callShared(withToken(t.Context(), token), conn, name)))
			}
		}
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			request, err := http.NewRequestWithContext(t.Context(), method, node.URL(path), nil)
			must(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := c.Web().Do(request)
			must(t, err)
			must(t, response.Body.Close())
			judge("HTTP", route, response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
		}
	}
}

func isDenial(code codes.Code) bool {
	return code == codes.Unauthenticated || code == codes.PermissionDenied
}

// callEmpty sends one empty message, whatever kind of method it is.
func callEmpty(ctx context.Context, conn *grpc.ClientConn, method string) codes.Code {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err == nil {
		_ = errors.Join(stream.SendMsg(&emptypb.Empty{}), stream.CloseSend()) // RecvMsg tells why
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	return status.Code(err)
}

func callShared(ctx context.Context, conn *grpc.ClientConn, method string) codes.Code {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := api.NewMultiplexerClient(conn).Exchange(ctx)
	if err != nil {
		return status.Code(err)
	}
	_ = stream.Send(&api.Calls{Calls: []*api.Calls_Call{{Id: 1, Method: method, TimeoutNs: int64(time.Minute)}}}) // Recv tells why
	replies, err := stream.Recv()
	if err != nil {
		return status.Code(err)
	}
	return codes.Code(replies.GetReplies()[0].GetCode())
}

func connectAs(t *testing.T, c clustertest.Cluster, token string) *client.Client {
	t.Helper()
	config := c.Config(c.Endpoints()...)
	config.Token = token
	as, err := client.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, as.Close()) })
	return as
}

func TestRolesWithinAMethodAndTokensThatChange(t *testing.T) {
	clustertest.Parallel(t)
	c := startLocked(t, 1)
	reader, writer := connectAs(t, c, c.Token(security.Read)), connectAs(t, c, c.Token(security.Write))
	denied := func(_ client.Result, err error) {
		t.Helper()
		if !errors.Is(err, client.ErrDenied) {
			t.Errorf("got %v, want it denied", err)
		}
	}
	// By the end of this, both are on their shared streams.
	for range 100 {
		_, err := writer.Do(t.Context(), client.Add("alice", 1))
		must(t, err)
		_, err = reader.Get(t.Context(), "alice")
		must(t, err)
		denied(reader.Do(t.Context(), client.Get("alice"), client.Delete("alice")))
	}
	denied(reader.DoNamed(t.Context(), "a name stays consumed", client.Get("alice")))
	denied(connectAs(t, c, "").Do(t.Context(), client.Get("alice")))
	_, err := writer.ResolveSaga(t.Context(), "order", "", nil)
	denied(client.Result{}, err)
	_, err = writer.ResolveAsFailed(t.Context(), "order", "")
	denied(client.Result{}, err)
	for action := api.SteerWorkflowRequest_resolve; action <= api.SteerWorkflowRequest_end_compensated; action++ {
		_, err = writer.SteerWorkflow(t.Context(), &api.SteerWorkflowRequest{Name: "order", Action: action})
		denied(client.Result{}, err)
	}
	denied(reader.Do(t.Context(), client.SignalWorkflow("order", "approved", "")))
	c.Expect(t, "alice", "100")

	path := c.Set.Config("n1").Tokens
	must(t, os.WriteFile(path, []byte("admin short\n"), 0o600))
	awaitLog(t, c.Nodes[0], "line 1: a token is 16 to 512")
	c.Expect(t, "alice", "100")
	must(t, os.WriteFile(path, []byte("\ufeff\r\nREAD  "+c.Token(security.Write)+"  # demoted\r\n"), 0o600))
	clustertest.Eventually(t, func() error {
		if _, err := writer.Do(t.Context(), client.Put("bob", "1")); !errors.Is(err, client.ErrDenied) {
			return fmt.Errorf("a write gave %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	})
	denied(reader.Do(t.Context(), client.Get("alice")))
	if _, err := client.New(client.Config{Endpoints: []string{"node.invalid:7400"}, Token: "secret"}); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("a token without TLS, beyond loopback, gave %v", err)
	}
}

func TestCertificatesChangeWithoutARestart(t *testing.T) {
	clustertest.Parallel(t)
	c := startLocked(t, 3)
	n1, n2 := c.Nodes[0], c.Nodes[1]
	// A new authority: all trust both, then all change, and then the old one goes.
	next := security.Set(t.TempDir())
	copyFiles := func(to string, from ...string) {
		var text []byte
		for _, path := range from {
			part, err := os.ReadFile(path)
			must(t, err)
			text = append(text, part...)
		}
		must(t, os.WriteFile(to, text, 0o600))
	}
	for _, node := range c.Nodes {
		must(t, next.Issue(node.Name, nil, time.Hour))
		old, fresh := c.Set.Config(node.Name), next.Config(node.Name)
		copyFiles(old.CA, old.CA, fresh.CA)
		copyFiles(old.Cert, fresh.Cert)
		copyFiles(old.Key, fresh.Key)
	}
	copyFiles(c.Set.Config("n1").CA, next.Config("n1").CA)
	access, err := localcluster.OpenAccess(c.Set)
	must(t, err)
	for _, node := range c.Nodes {
		node.Access = access
		clustertest.Eventually(t, func() error { _, err := node.Digests(t.Context()); return err })
	}

	// The restarted node has only new connections, and is needed.
	localcluster.Kill(n1, n2)
	must(t, n2.Start())
	_, err = clustertest.Connect(t, c.Nodes[2]).Do(t.Context(), client.Put("alice", "1"), client.Put("bob", "1"))
	must(t, err)
	refuses(t, n1, "the peers of n1 would not accept it", "--tls-cert", c.Set.Config("n2").Cert, "--tls-key", c.Set.Config("n2").Key)
}

func TestThePeerPortTakesOnlyMembers(t *testing.T) {
	clustertest.Parallel(t)
	c := startLocked(t, 3)
	n1 := c.Nodes[0]
	cluster, err := c.Client.Status(t.Context())
	must(t, err)
	foreign := security.Set(t.TempDir())
	must(t, errors.Join(c.Set.Issue("n9", nil, time.Hour), foreign.Issue("n2", nil, time.Hour)))
	for _, each := range []struct {
		who   string
		files security.Config
		want  codes.Code
	}{
		{"a member", c.Set.Config("n2"), codes.OK},
		{"a stranger of the same authority", c.Set.Config("n9"), codes.PermissionDenied},
		{"a namesake of another authority", foreign.Config("n2"), codes.Unavailable},
		{"a client", security.Config{}, codes.Unavailable},
	} {
		config := c.Config().TLS.Clone()
		if pair, err := tls.LoadX509KeyPair(each.files.Cert, each.files.Key); err == nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		conn := dial(t, n1.Peer, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(
			func(ctx context.Context, address string) (net.Conn, error) {
				return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
			}))
		ctx := metadata.AppendToOutgoingContext(t.Context(), "decree-addressee", cluster.GetCluster()+"/n1")
		if _, err := wire.NewPeerClient(conn).Describe(ctx, &wire.DescribeRequest{}); status.Code(err) != each.want {
			t.Errorf("%s got %v, want %s", each.who, err, each.want)
		}
		if _, err := wire.NewFoundingClient(conn).Claim(ctx, &wire.Member{Node: "n4", Directory: "d", Address: n1.Peer}); err == nil {
			t.Errorf("%s could claim another's name", each.who)
		}
	}
	plain := dial(t, n1.Peer, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if _, err := wire.NewFoundingClient(plain).Introduce(t.Context(), &wire.IntroduceRequest{}); err == nil {
		t.Error("it answered without TLS")
	}
}

// These nodes stop before they listen.
func TestPortsBeyondLoopbackNeedLocks(t *testing.T) {
	clustertest.Parallel(t)
	open, locked := clustertest.New(t, 1).Nodes[0], clustertest.NewWith(t, localcluster.Options{Nodes: 1, Locked: true}).Nodes[0]
	for _, flag := range []string{"--listen", "--http", "--peer-listen"} {
		refuses(t, open, "or else --insecure", flag, ":0")
	}
	refuses(t, locked, "or else --insecure", "--http", "0.0.0.0:0", "--tokens", "")
	refuses(t, locked, "go together", "--tls-ca", "")
	refuses(t, open, "unknown flag", "--secure", "no")
}

func TestSlowAndSurplusCallersAreLetGo(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--slow-client", "1s", "--connections", "8")
	node := c.Nodes[0]
	open := func(text string) net.Conn {
		conn, err := net.Dial("tcp", node.HTTP)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() }) // the node has, most likely
		must(t, conn.SetDeadline(time.Now().Add(clustertest.Patience)))
		_, _ = io.WriteString(conn, text) // reading tells more
		return conn
	}
	for _, text := range []string{"GET /health HTTP/1.1\r\n", "POST /v1/txn HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"} {
		if _, err := io.ReadAll(open(text)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the node still waits for the rest of %q", text)
		}
	}
	stream, err := dial(t, node.Listen, grpc.WithTransportCredentials(insecure.NewCredentials())).
		NewStream(clustertest.Context(t), &grpc.StreamDesc{ClientStreams: true}, api.Decree_Execute_FullMethodName)
	must(t, err)
	if err := stream.RecvMsg(&api.Answer{}); err == nil || status.Code(err) == codes.DeadlineExceeded {
		t.Errorf("a call whose body never came gave %v", err)
	}
	// A call that has arrived may take longer than that.
	web{t, node.HTTP, http.Header{"Content-Type": {"application/json"}}}.
		call("POST /v1/saga/start?name=nap&wait=true", `{"steps": [{"name": "nap", "sleep": "2s"}]}`, 200, `"completed"`)
	_, err = c.Client.RunSaga(t.Context(), "doze", client.SagaText(`{"steps": [{"name": "nap", "sleep": "2s"}]}`))
	must(t, err)

	served := 0
	for range 12 {
		if n, _ := open("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").Read(make([]byte, 1)); n > 0 {
			served++
		}
	}
	if served == 0 || served > 8 {
		t.Errorf("%d connections were served together", served)
	}
}
