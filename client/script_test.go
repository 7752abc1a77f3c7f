package client_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

const (
	ownCluster, otherCluster = "0123456789abcdef", "fedcba9876543210"
	// epoch is cluster time at the start of a script.
	epoch = 1000 * time.Hour
	// openID is the transaction that a scripted Begin opens.
	openID = "7-ff-7477656c7665206279746573.2a"
)

// fault is a way for a call to fail.
type fault struct {
	Name string
	Code codes.Code
	// Unless it is unsent or refused, the call may have taken effect.
	Unsent, Refused bool
}

var (
	unreachable = fault{Name: "unreachable", Code: codes.Unavailable, Unsent: true}
	lost        = fault{Name: "lost", Code: codes.Unavailable}
	// late is a node's own time-out, and silence lasts until the caller leaves.
	late    = fault{Name: "late", Code: codes.DeadlineExceeded}
	silence = fault{Name: "silence", Code: codes.Canceled}
)

func refusal(code codes.Code) fault { return fault{Name: code.String(), Code: code, Refused: true} }

func (f fault) String() string { return f.Name }

var committed = &api.Answer{Outcome: api.Outcome_committed}

func aborted(cause api.Cause) *api.Answer {
	return &api.Answer{Outcome: api.Outcome_aborted, Cause: cause}
}

// call is one send, as the nodes saw it.
type call struct {
	endpoint, method string
	cluster          string // that it was addressed to
	request          proto.Message
	at, deadline     time.Time
	fault            fault
}

// script holds a method's replies in turn, of which the last repeats. Each is a message, a fault, or a func(*call) any that returns one.
type script []any

// nodes stands for all nodes of a client, which connects to nothing.
type nodes struct {
	*client.Client
	began time.Time
	// stranger is an endpoint that leads to another cluster.
	stranger string

	mu      sync.Mutex
	scripts map[string]script
	calls   []*call
}

// scripted runs a test on a fake clock. The endpoints are a:1 and so on.
func scripted(t *testing.T, endpoints int, test func(*nodes)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Helper()
		test(newNodes(t, endpoints))
	})
}

func newNodes(t *testing.T, endpoints int) *nodes {
	t.Helper()
	n := &nodes{began: time.Now(), scripts: map[string]script{}}
	n.on("GetClock", func(c *call) any {
		return &api.Clock{Cluster: n.clusterAt(c.endpoint), NowNs: int64(epoch + time.Since(n.began))}
	})
	n.on("Begin", &api.BeginResponse{Transaction: openID, AgeNs: 42})
	n.on("Renew", &api.RenewResponse{})
	var err error
	n.Client, err = client.New(client.Config{Endpoints: []string{"a:1", "b:1", "c:1"}[:endpoints],
		DialOptions: []grpc.DialOption{grpc.WithUnaryInterceptor(n.unary), grpc.WithStreamInterceptor(n.stream)}})
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func (n *nodes) clusterAt(endpoint string) string {
	if endpoint == n.stranger {
		return otherCluster
	}
	return ownCluster
}

// on sets a method's script, and forgets its calls so far.
func (n *nodes) on(method string, replies ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.scripts[method] = replies
	n.calls = slices.DeleteFunc(n.calls, func(c *call) bool { return c.method == method })
}

// got lists the calls of some methods.
func (n *nodes) got(methods ...string) []*call {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.calls), func(c *call) bool { return !slices.Contains(methods, c.method) })
}

// serve returns no message if the call has a fault.
func (n *nodes) serve(ctx context.Context, to *grpc.ClientConn, method string, request any) (*call, proto.Message) {
	header, _ := metadata.FromOutgoingContext(ctx)
	c := &call{endpoint: path.Base(to.Target()), method: path.Base(method), cluster: strings.Join(header.Get(api.ClusterHeader), ","),
		request: proto.Clone(request.(proto.Message)), at: time.Now()}
	c.deadline, _ = ctx.Deadline()
	var reply any = unreachable
	n.mu.Lock()
	n.calls = append(n.calls, c)
	if replies := n.scripts[c.method]; c.cluster != "" && c.cluster != n.clusterAt(c.endpoint) {
		reply = refusal(codes.Unavailable)
	} else if len(replies) > 0 && ctx.Err() == nil {
		reply, n.scripts[c.method] = replies[0], replies[min(1, len(replies)-1):]
	}
	n.mu.Unlock()
	if compute, ok := reply.(func(*call) any); ok {
		reply = compute(c)
	}
	c.fault, _ = reply.(fault)
	message, _ := reply.(proto.Message)
	return c, message
}

type connected struct{}

func (connected) Network() string { return "script" }
func (connected) String() string  { return "script" }

func (n *nodes) unary(ctx context.Context, method string, request, response any, to *grpc.ClientConn, _ grpc.UnaryInvoker, options ...grpc.CallOption) error {
	c, reply := n.serve(ctx, to, method, request)
	trailer := metadata.MD{}
	// A token is refused before the call is read.
	if read := c.fault.Code != codes.Unauthenticated && c.fault.Code != codes.PermissionDenied; read && c.fault.Refused {
		trailer.Set(api.RefusedTrailer, "1")
	}
	if reply != nil && c.cluster == "" {
		trailer.Set(api.ClusterHeader, n.clusterAt(c.endpoint))
	}
	for _, option := range options {
		if peer, ok := option.(grpc.PeerCallOption); ok && !c.fault.Unsent {
			peer.PeerAddr.Addr = connected{}
		} else if into, ok := option.(grpc.TrailerCallOption); ok {
			*into.TrailerAddr = trailer
		}
	}
	if c.fault == silence {
		<-ctx.Done()
		return status.FromContextError(ctx.Err()).Err()
	}
	if reply != nil {
		proto.Merge(response.(proto.Message), reply)
	}
	return status.Error(c.fault.Code, c.fault.Name)
}

// scriptedStream is a backup, whose script holds its pieces, or a shared stream for calls of Execute and GetClock.
type scriptedStream struct {
	grpc.ClientStream
	ctx     context.Context
	nodes   *nodes
	to      *grpc.ClientConn
	replies chan *api.Replies_Reply
}

func (n *nodes) stream(ctx context.Context, _ *grpc.StreamDesc, to *grpc.ClientConn, _ string, _ grpc.Streamer, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &scriptedStream{ctx: ctx, nodes: n, to: to, replies: make(chan *api.Replies_Reply)}, nil
}

func (*scriptedStream) Header() (metadata.MD, error) { return metadata.MD{}, nil }
func (*scriptedStream) CloseSend() error             { return nil }

func (s *scriptedStream) SendMsg(message any) error {
	calls, _ := message.(*api.Calls)
	for _, each := range calls.GetCalls() {
		request := map[string]proto.Message{"Execute": &api.ExecuteRequest{}, "GetClock": &api.GetClockRequest{}}[each.GetMethod()]
		if request == nil {
			continue
		}
		if err := proto.Unmarshal(each.GetRequest(), request); err != nil {
			return err
		}
		c, reply := s.nodes.serve(s.ctx, s.to, each.GetMethod(), request)
		c.deadline = c.at.Add(time.Duration(each.GetTimeoutNs()))
		if c.fault == silence {
			continue
		}
		if reply == nil && !c.fault.Refused && c.fault != late {
			c.fault = lost // the client cannot tell how far it got
			return io.EOF
		}
		response, err := proto.Marshal(reply)
		if err != nil {
			return err
		}
		s.replies <- &api.Replies_Reply{Id: each.GetId(), Response: response, Code: uint32(c.fault.Code), Message: c.fault.Name}
	}
	return nil
}

func (s *scriptedStream) RecvMsg(into any) error {
	if piece, ok := into.(*api.BackupPiece); ok {
		c, reply := s.nodes.serve(s.ctx, s.to, "Backup", &api.BackupRequest{})
		if reply == nil {
			return cmp.Or(status.Error(c.fault.Code, c.fault.Name), io.EOF)
		}
		proto.Merge(piece, reply)
		return nil
	}
	select {
	case reply := <-s.replies:
		into.(*api.Replies).Replies = []*api.Replies_Reply{reply}
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// errOwn is an application's error.
var errOwn = errors.New("sold out")

// means reports whether an error says what want does of the outcome, and nothing else.
func means(err, want error) bool {
	for _, kind := range []error{client.ErrAborted, client.ErrUnknown, client.ErrInvalid, client.ErrUnavailable, client.ErrDenied,
		client.ErrNameReused, client.ErrNotFound, client.ErrWrongState, client.ErrAlreadyCommitted} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			return false
		}
	}
	return errors.Is(err, want)
}

// without returns a request less some fields.
func without(request proto.Message, names ...string) proto.Message {
	rest := proto.Clone(request).ProtoReflect()
	for i, fields := 0, rest.Descriptor().Fields(); i < fields.Len(); i++ {
		if slices.Contains(names, string(fields.Get(i).Name())) {
			rest.Clear(fields.Get(i))
		}
	}
	return rest.Interface()
}

// reads reports whether a request is as the text says, but for what differs from call to call.
func reads(request proto.Message, text string) bool {
	want := request.ProtoReflect().New().Interface()
	return prototext.Unmarshal([]byte(text), want) == nil && proto.Equal(without(request, "timeout_ms", "request_id", "nonce", "age_ns", "expires_ns"), want)
}

// sequences lists all that have from 1 to most elements.
func sequences[T any](elements []T, most int) (all [][]T) {
	for _, first := range elements {
		all = append(all, []T{first})
		if most > 1 {
			for _, rest := range sequences(elements, most-1) {
				all = append(all, append([]T{first}, rest...))
			}
		}
	}
	return all
}

// errorOf drops a result.
func errorOf[T any](_ T, err error) error { return err }
