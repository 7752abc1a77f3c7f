package server

import (
	"encoding/binary"
	"io"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/budget"
)

// arriving is a stream that has some bytes, and then ends with an error.
type arriving struct {
	grpc.ServerTransportStream
	data []byte
	end  error
}

func (a *arriving) Read(n int) (mem.BufferSlice, error) {
	if n > len(a.data) {
		return nil, a.end
	}
	next := a.data[:n]
	a.data = a.data[n:]
	return mem.BufferSlice{mem.SliceBuffer(next)}, nil
}

func (a *arriving) ReadMessageHeader(header []byte) error {
	data, err := a.Read(len(header))
	data.CopyTo(header)
	return err
}

func (*arriving) RecvCompress() string { return "" }

func TestACallThatIsCutShortAsItArrivesIsNotInvalid(t *testing.T) {
	body, err := proto.Marshal(&api.ExecuteRequest{Name: "order"})
	if err != nil {
		t.Fatal(err)
	}
	whole := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	expect := func(data []byte, end error, want codes.Code) {
		room := budget.New()
		ctx := grpc.NewContextWithServerTransportStream(t.Context(), &arriving{data: data, end: end})
		c := &call{Lease: room.Lease(func() {})}
		defer c.Close()
		if err := c.receiveOnly(ctx, &countedConn{caller: room.Caller(func() {})}, &api.ExecuteRequest{}); status.Code(err) != want {
			t.Errorf("%d bytes, and then %q: got %v, want %v", len(data), end, err, want)
		}
	}
	for _, code := range []codes.Code{codes.DeadlineExceeded, codes.Canceled} {
		for length := range len(whole) + 1 {
			expect(whole[:length], status.Error(code, "it is over"), code)
		}
	}
	expect(whole, io.EOF, codes.OK)
	expect(append(whole, whole...), io.EOF, codes.InvalidArgument)
}
