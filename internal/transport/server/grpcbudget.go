package server

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/budget"
)

// gRPC buffers a whole request before any hook sees it, and queues a reply after the last hook
// has returned. So the node reads requests off the stream itself, and hands gRPC its replies
// encoded, in buffers that tell when they have left.

// counted returns a service whose unary calls count toward the budget.
func (s *Server) counted(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		needs := needed("/" + service.ServiceName + "/" + method.MethodName)
		service.Methods[i].Handler = func(server any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			ctx, c := s.newCall(ctx, arrivalOf(ctx).cancel, needs)
			from := connOf(ctx)
			response, err := method.Handler(server, ctx, func(request any) error { return c.receiveOnly(ctx, from, request.(proto.Message)) }, intercept)
			var data []byte
			if err = c.explain(err); err == nil {
				data, err = c.encode(response.(proto.Message))
			}
			if err != nil {
				c.Close()
				return nil, markRefusal(ctx, err)
			}
			return outgoing(ctx, from, data, c.Lease), nil
		}
	}
	return &service
}

func connOf(ctx context.Context) *countedConn {
	from, _ := grpcpeer.FromContext(ctx)
	return from.Addr.(connAddress).conn
}

// rawStream is what gRPC's own parser reads from. The type behind it is internal to gRPC,
// so every test of a call also checks that a new version still has these methods.
type rawStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// nextMessage waits for a message to begin. It returns io.EOF if the caller has no more.
func nextMessage(ctx context.Context) (*message, error) {
	m := &message{stream: grpc.ServerTransportStreamFromContext(ctx).(rawStream)}
	err := m.stream.ReadMessageHeader(m.header[:])
	m.left = int(binary.BigEndian.Uint32(m.header[1:]))
	return m, err
}

// message is an io.Reader of one message's bytes.
type message struct {
	stream rawStream
	header [5]byte // whether it is compressed, and its length
	left   int
}

func (m *message) Read(p []byte) (int, error) {
	const most = 16 << 10 // a frame, so that each counts as progress
	if m.left == 0 {
		return 0, io.EOF
	}
	data, err := m.stream.Read(min(len(p), m.left, most))
	defer data.Free()
	if m.left -= data.Len(); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return data.CopyTo(p), err
}

func (c *call) receive(m *message, request proto.Message) (err error) {
	if m.left > api.MaxMessageBytes {
		return errTooLong
	}
	body, length := io.Reader(m), m.left
	if compressor := encoding.GetCompressor(m.stream.RecvCompress()); m.header[0] != 0 && compressor != nil {
		if body, err = compressor.Decompress(m); err != nil {
			return err
		}
		length = -1
	}
	data, err := c.readBody(body, length)
	if err != nil {
		return err
	}
	c.Resume() // decoding is the node's own time
	return c.decode(data, request)
}

// receiveOnly reads a unary call's one message.
func (c *call) receiveOnly(ctx context.Context, from *countedConn, request proto.Message) error {
	if c.Resize(callBytes) != nil {
		return errFull
	}
	c.Await(from.caller)
	defer c.Resume()
	m, err := nextMessage(ctx)
	if err == nil {
		err = c.receive(m, request)
	}
	if err != nil {
		return err
	}
	c.Await(from.caller)
	switch err := m.stream.ReadMessageHeader(m.header[:]); {
	case err == nil:
		return status.Error(codes.InvalidArgument, "the call did not end after its one message")
	case errors.Is(err, io.EOF):
		return nil
	default: // as at the deadline; the request is sound, and its caller must be free to send it again
		return err
	}
}

// encoded is a message that codec passes on as it is.
type encoded struct{ mem.Buffer }

type codec struct{ encoding.CodecV2 }

// Marshal implements encoding.CodecV2.
func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if ready, ok := v.(encoded); ok {
		return mem.BufferSlice{ready.Buffer}, nil
	}
	return c.CodecV2.Marshal(v)
}

// outgoing keeps leases until gRPC has written the data, or the connection has closed.
func outgoing(ctx context.Context, to *countedConn, data []byte, leases ...*budget.Lease) encoded {
	if mem.IsBelowBufferPoolingThreshold(cap(data)) { // gRPC does not tell of these, and any window takes them
		sent(leases).Put(nil)
		return encoded{mem.SliceBuffer(data)}
	}
	_ = grpc.SetSendCompressor(ctx, encoding.Identity) // or gRPC would queue a copy; a stream has asked for this at its start
	for _, lease := range leases {
		lease.Await(to.caller)
	}
	return encoded{mem.NewBuffer(&data, sent(leases))}
}

// sent is the mem.BufferPool of one buffer.
type sent []*budget.Lease

func (sent) Get(length int) *[]byte { return new(make([]byte, length)) }

func (s sent) Put(*[]byte) {
	for _, lease := range s {
		lease.Close()
	}
}

// Backup counts a backup's pieces.
func (d *clusterServer) Backup(request *api.BackupRequest, stream api.Cluster_BackupServer) error {
	lease := d.budget.Lease(func() {})
	defer lease.Close()
	if lease.Resize(3*backup.PieceBytes) != nil { // as it is read, framed and encoded
		return errFull
	}
	return d.ClusterServer.Backup(request, countedBackup{stream, d.budget})
}

type countedBackup struct {
	api.Cluster_BackupServer
	budget *budget.Budget
}

// Send waits for room: a backup that is under way has paid for the piece that it holds.
func (b countedBackup) Send(piece *api.BackupPiece) error {
	data, err := proto.Marshal(piece)
	for ctx := b.Context(); err == nil; err = ctx.Err() {
		if lease := b.budget.Lease(func() {}); lease.Resize(len(data)) == nil {
			return b.SendMsg(outgoing(ctx, connOf(ctx), data, lease))
		}
		pace.Pause(ctx, healthPoll)
	}
	return err
}
