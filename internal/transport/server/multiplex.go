package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/transport/budget"
)

// maxUnanswered calls of one stream are twice what a node admits, so that the
// rest are refused quickly. A client that reads no replies is read no further.
const maxUnanswered = 1 << 13

const decreeMethods = "/decree.v1.Decree/"

// multiplexer implements api.MultiplexerServer.
type multiplexer struct {
	api.UnimplementedMultiplexerServer
	server *Server
}

// Exchange implements api.MultiplexerServer.
func (m multiplexer) Exchange(stream api.Multiplexer_ExchangeServer) error {
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	conn := connOf(ctx)
	e := &exchange{server: m.server, conn: conn, caller: m.server.budget.Caller(conn.hangUp), out: batch.NewQueue[leasedReply](),
		unanswered: make(chan struct{}, maxUnanswered), idle: make(chan func())}
	defer e.caller.Close()
	go func() {
		defer close(e.idle)
		header, _ := metadata.FromIncomingContext(ctx)
		for ctx.Err() == nil {
			if err := e.receive(ctx, authorization(header)); err != nil {
				cancel(err)
			}
		}
	}()
	sent := make(chan error, 1)
	go func() {
		sent <- e.out.Drain(ctx, func(replies []leasedReply) error { return e.send(stream, replies) })
	}()
	select {
	case err := <-sent:
		return cmp.Or(context.Cause(ctx), err)
	case <-ctx.Done(): // only returning ends a Send that the client holds up
		return context.Cause(ctx)
	case <-m.server.closing:
	}
	for alive := true; alive && len(e.unanswered) > 0; {
		alive = pace.Pause(ctx, time.Millisecond)
	}
	return errClosing
}

// exchange is one client's stream.
type exchange struct {
	server     *Server
	conn       *countedConn
	caller     *budget.Caller // of the replies in out
	out        *batch.Queue[leasedReply]
	running    batch.Running
	unanswered chan struct{}
	idle       chan func() // workers wait here, with stacks that are grown already
	workers    int
}

type leasedReply struct {
	*api.Replies_Reply
	lease *budget.Lease
}

// receive starts the calls of the next message. One that has no room ends the stream, since its calls' ids are unread.
func (e *exchange) receive(ctx context.Context, authorization string) error {
	m, err := nextMessage(ctx)
	if errors.Is(err, io.EOF) {
		return context.Canceled
	} else if err != nil {
		return err
	}
	c, calls := call{Lease: e.server.budget.Lease(func() {})}, &api.Calls{}
	defer c.Close()
	c.Await(e.caller)
	if err := c.receive(m, calls); err != nil {
		return err
	}
	c.Await(e.caller) // take may wait for the client to read
	// The token may have been withdrawn since the stream began.
	ctx = withRole(ctx, e.server.keys.RoleOf(authorization))
	for _, call := range calls.GetCalls() {
		e.take(ctx, call)
	}
	return nil
}

func (e *exchange) send(stream api.Multiplexer_ExchangeServer, replies []leasedReply) error {
	defer time.AfterFunc(e.server.slowClient, e.conn.hangUp).Stop()
	message, leases := &api.Replies{Replies: make([]*api.Replies_Reply, len(replies))}, make([]*budget.Lease, len(replies))
	for i, reply := range replies {
		message.Replies[i], leases[i] = reply.Replies_Reply, reply.lease
	}
	data, err := proto.Marshal(message)
	for _, reply := range replies {
		reply.Response = nil // its lease is for the copy now
	}
	if err == nil {
		err = stream.SendMsg(outgoing(stream.Context(), e.conn, data, leases...))
	}
	for range replies {
		<-e.unanswered
	}
	return err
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
	id, needs := call.GetId(), needed(decreeMethods+call.GetMethod())
	ctx, c := e.server.newCall(ctx, cancel, needs)
	finish := func(response []byte, err error) {
		e.running.End(id)
		failure := status.Convert(err)
		if err != nil {
			_ = c.Resize(budget.Slight) // there is nothing left to refuse
		}
		c.Await(e.caller)
		e.out.Put(leasedReply{&api.Replies_Reply{Id: id, Response: response, Code: uint32(failure.Code()), Message: failure.Message()}, c.Lease})
	}
	// From here on the message's lease no longer covers the request.
	if err := cmp.Or(allow(RoleOf(ctx), needs), c.afford(len(call.GetRequest()), nil)); err != nil {
		finish(nil, err)
		return
	}
	job := func() { finish(e.answer(ctx, c, call)) }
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

func (e *exchange) answer(ctx context.Context, c *call, call *api.Calls_Call) ([]byte, error) {
	methods := api.Decree_ServiceDesc.Methods
	at := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == call.GetMethod() })
	if at < 0 {
		return nil, status.Errorf(codes.Unimplemented, "there is no method %.40q", call.GetMethod())
	}
	if err := e.server.shut(); err != nil {
		return nil, err
	}
	response, err := methods[at].Handler(e.server, ctx, func(request any) error { return c.decode(call.GetRequest(), request.(proto.Message)) }, nil)
	if err := c.explain(err); err != nil {
		return nil, err
	}
	return c.encode(response.(proto.Message))
}
