package server

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/transport/security"
)

// callBytes is what any call costs: its goroutine, and a slight request and reply.
const callBytes = 8 << 10

var (
	errFull = status.Error(codes.ResourceExhausted, budget.ErrFull.Error())
	// errReplyLost is no refusal: the caller has to send again, as after a lost connection.
	errReplyLost = status.Error(codes.DeadlineExceeded, "the node has no room for the reply; the request may have taken effect")
)

// call is one request's use of the memory budget, whichever port it came by.
type call struct {
	*budget.Lease
	// changes is false only while it is certain that the request changes nothing.
	changes bool
}

type callKey struct{}

// newCall takes the least role for the call's method, and the function that cancels its context.
func (s *Server) newCall(ctx context.Context, cancel func(), needs security.Role) (context.Context, *call) {
	c := &call{Lease: s.budget.Lease(cancel), changes: needs > security.Read}
	return context.WithValue(budget.With(ctx, c.Lease), callKey{}, c), c
}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// readBody counts a body as it arrives, so that merely announcing a long one takes no room. Its length is -1 if unknown.
func (c *call) readBody(body io.Reader, length int) (data []byte, _ error) {
	for len(data) != length {
		if len(data) == cap(data) {
			size := max(budget.Slight, 4*len(data))
			if size = min(size, api.MaxMessageBytes+1); length >= 0 {
				size = min(size, length)
			}
			if size > budget.Slight && c.Cover(callBytes+size) != nil {
				return nil, errFull
			}
			data = append(make([]byte, 0, size), data...)
		}
		if len(data) > 0 {
			c.Progress()
		}
		n, err := body.Read(data[len(data):cap(data)])
		switch data = data[:len(data)+n]; {
		case len(data) > api.MaxMessageBytes:
			return nil, errTooLong
		case errors.Is(err, io.EOF) && (length < 0 || length == len(data)):
			return data, nil
		case err != nil:
			return nil, err
		}
	}
	return data, nil
}

var errTooLong = status.Errorf(codes.InvalidArgument, "the body is too large; the limit is %d MiB", api.MaxMessageBytes>>20)

// afford takes the room for a request's cost, as package budget has reckoned it.
func (c *call) afford(cost int, malformed error) error {
	if malformed != nil {
		return status.Error(codes.InvalidArgument, malformed.Error())
	}
	if c.Cover(callBytes+cost) != nil {
		return errFull
	}
	return nil
}

func (c *call) decode(data []byte, request proto.Message) error {
	if len(data) > budget.Slight {
		if err := c.afford(budget.OfProto(data, request.ProtoReflect().Descriptor())); err != nil {
			return err
		}
	}
	if err := proto.Unmarshal(data, request); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

// explain replaces the outcome of a call that was cut short for want of room, since that blames
// whichever group it was asking. One that changes things has said itself how far it got.
func (c *call) explain(err error) error {
	if !c.changes && c.Refused() {
		return errFull
	}
	return err
}

// makeRoom is for a reply of this length, and its encoding.
func (c *call) makeRoom(length int) error {
	if length > budget.Slight && c.Cover(2*length) != nil {
		return c.explain(errReplyLost)
	}
	return nil
}

// encode leaves the lease at the size of the result, which is then all that is left of the call.
func (c *call) encode(response proto.Message) ([]byte, error) {
	length := proto.Size(response)
	if err := c.makeRoom(length); err != nil {
		return nil, err
	}
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(slices.Grow([]byte(nil), length), response)
	if err != nil {
		return nil, errUnsayable
	}
	_ = c.Resize(length + budget.Slight) // it shrinks
	return data, nil
}

// errUnsayable is no refusal either.
var errUnsayable = status.Error(codes.DeadlineExceeded, "the reply cannot be encoded; the request may have taken effect")

// parse takes the room for the documents in a request.
func parse(ctx context.Context, request proto.Message) error {
	if callOf(ctx).Grow(budget.OfDocuments(request)) != nil {
		return errFull
	}
	return nil
}

// StartSaga counts the parsing of a definition.
func (s *Server) StartSaga(ctx context.Context, request *api.StartSagaRequest) (*api.Saga, error) {
	if err := parse(ctx, request); err != nil {
		return nil, err
	}
	return s.DecreeServer.StartSaga(ctx, request)
}

// StartWorkflow counts the parsing of an input.
func (s *Server) StartWorkflow(ctx context.Context, request *api.StartWorkflowRequest) (*api.Workflow, error) {
	if err := parse(ctx, request); err != nil {
		return nil, err
	}
	return s.DecreeServer.StartWorkflow(ctx, request)
}

// Try counts the parsing of a payload.
func (s *Server) Try(ctx context.Context, request *api.TryRequest) (*api.TryResponse, error) {
	if err := parse(ctx, request); err != nil {
		return nil, err
	}
	return s.DecreeServer.Try(ctx, request)
}
