package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/batch"
	"github.com/decree/decree/internal/pace"
)

// maxUnanswered calls of one stream are twice what a node admits, so that the
// rest are refused quickly. A client that reads no replies is read no further.
const maxUnanswered = 1 << 13

// maxBacklogBytes of replies that a client has not read end its stream.
const maxBacklogBytes = 256 << 20

const decreeMethods = "/decree.v1.Decree/"

var errUnsayable = errors.New("the answer cannot be encoded")

// multiplexer implements api.MultiplexerServer.
type multiplexer struct {
	api.UnimplementedMultiplexerServer
	front *front
}

// Exchange implements api.MultiplexerServer.
func (m multiplexer) Exchange(stream api.Multiplexer_ExchangeServer) error {
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	header, _ := metadata.FromIncomingContext(ctx)
	e := &exchange{hangUp: cancel, front: m.front, out: batch.NewQueue[*api.Replies_Reply](),
		unanswered: make(chan struct{}, maxUnanswered), idle: make(chan func())}
	go func() {
		defer cancel()
		defer close(e.idle)
		for calls, err := stream.Recv(); err == nil; calls, err = stream.Recv() {
			// The token may have been withdrawn since the stream began.
			ctx := withRole(ctx, m.front.keys.RoleOf(authorization(header)))
			for _, call := range calls.GetCalls() {
				e.take(ctx, call)
			}
		}
	}()
	sent := make(chan error, 1)
	go func() {
		sent <- e.out.Drain(ctx, func(replies []*api.Replies_Reply) error { return e.send(stream, replies) })
	}()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done(): // only returning ends a Send that the client holds up
		return ctx.Err()
	case <-m.front.closing:
	}
	for alive := true; alive && len(e.unanswered) > 0; {
		alive = pace.Pause(ctx, time.Millisecond)
	}
	return errClosing
}

func (e *exchange) send(stream api.Multiplexer_ExchangeServer, replies []*api.Replies_Reply) error {
	defer time.AfterFunc(e.front.slowClient, e.hangUp).Stop()
	err := stream.Send(&api.Replies{Replies: replies})
	for _, reply := range replies {
		e.backlog.Add(-int64(len(reply.GetResponse())))
		<-e.unanswered
	}
	return err
}

// exchange is one client's stream.
type exchange struct {
	front      *front
	backlog    atomic.Int64 // bytes of replies that wait to be sent
	out        *batch.Queue[*api.Replies_Reply]
	running    batch.Running
	unanswered chan struct{}
	idle       chan func() // workers wait here, with stacks that are grown already
	workers    int
	hangUp     func()
}

func (e *exchange) take(ctx context.Context, call *api.Calls_Call) {
	if call.GetMethod() == "" {
		e.running.End(call.GetId())
		return
	}
	select {
	case e.unanswered <- struct{}{}:
	case <-ctx.Done():
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(call.GetTimeoutNs()))
	e.running.Add(call.GetId(), cancel)
	job := func() {
		response, err := e.answer(ctx, call)
		e.running.End(call.GetId())
		if errors.Is(err, errUnsayable) {
			return
		}
		if e.backlog.Add(int64(len(response))) > maxBacklogBytes {
			e.hangUp()
			return
		}
		failure := status.Convert(err)
		e.out.Put(&api.Replies_Reply{Id: call.GetId(), Response: response, Code: uint32(failure.Code()), Message: failure.Message()})
	}
	select {
	case e.idle <- job:
	default:
		e.workers++
		go e.work(job, e.workers <= streamWorkers)
	}
}

func (e *exchange) work(job func(), stay bool) {
	if job(); stay {
		for job := range e.idle {
			job()
		}
	}
}

func (e *exchange) answer(ctx context.Context, call *api.Calls_Call) ([]byte, error) {
	methods := api.Decree_ServiceDesc.Methods
	at := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == call.GetMethod() })
	if at < 0 {
		return nil, status.Errorf(codes.Unimplemented, "there is no method %.40q", call.GetMethod())
	}
	if err := cmp.Or(allow(roleOf(ctx), needed(decreeMethods+call.GetMethod())), e.front.shut()); err != nil {
		return nil, err
	}
	response, err := methods[at].Handler(e.front, ctx, func(request any) error {
		if err := proto.Unmarshal(call.GetRequest(), request.(proto.Message)); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		return nil
	}, nil)
	if err != nil {
		return nil, err
	}
	data, err := proto.Marshal(response.(proto.Message))
	if err != nil {
		e.hangUp() // a status would say that nothing changed
		return nil, errUnsayable
	}
	return data, nil
}
