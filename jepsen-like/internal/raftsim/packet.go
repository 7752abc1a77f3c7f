package raftsim

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// packet is one message on its way, or a piece of a snapshot, or a connection's greeting or end.
type packet struct {
	from, to string
	call     *wire.RaftCall  // that it is, answers or belongs to; nil for a greeting or an end
	reply    *wire.RaftReply // nil unless it is one
	data     []byte
	due      time.Time
	last     bool // the stream ends behind its data
}

func (p *packet) isCall(kind wire.RaftCall_Kind) bool {
	return p.call != nil && p.reply == nil && p.call.GetKind() == kind
}

func (p *packet) isHeartbeat() bool {
	return p.isCall(wire.RaftCall_APPEND) && p.call.GetLastIndex() == 0 && len(p.call.GetEntries()) == 0
}

// term is its sender's.
func (p *packet) term() uint64 {
	if p.reply != nil {
		return p.reply.GetTerm()
	}
	return p.call.GetTerm()
}

// match picks the packets that a fault hits.
type match func(*packet) bool

// around matches what passes between the nodes and all others.
func around(nodes ...string) match {
	return func(p *packet) bool { return slices.Contains(nodes, p.from) != slices.Contains(nodes, p.to) }
}

// toward matches one way only.
func toward(from string, to ...string) match {
	return func(p *packet) bool { return p.from == from && slices.Contains(to, p.to) }
}

// splitter cuts both streams of a connection into packets.
type splitter struct {
	greeted  bool
	snapshot *wire.RaftCall // once set, the rest of the dialer's stream is its body
	asked    map[uint64]*wire.RaftCall
}

// next returns the packet with which data begins, or nil if that is not whole yet.
func (s *splitter) next(data []byte, dialer bool) (*packet, error) {
	if len(data) == 0 {
		return nil, nil
	}
	if dialer && s.snapshot != nil {
		return &packet{call: s.snapshot, data: data}, nil
	}
	size, head := binary.Uvarint(data)
	if head <= 0 || uint64(len(data)-head) < size {
		return nil, nil
	}
	p := &packet{data: data[:head+int(size)]}
	switch {
	case !dialer:
		p.reply = &wire.RaftReply{}
		err := proto.Unmarshal(p.data[head:], p.reply)
		p.call = s.asked[p.reply.GetId()]
		delete(s.asked, p.reply.GetId())
		return p, err
	case !s.greeted:
		s.greeted = true
		return p, nil
	default:
		p.call = &wire.RaftCall{}
		err := proto.Unmarshal(p.data[head:], p.call)
		if s.asked[p.call.GetId()] = p.call; p.isCall(wire.RaftCall_SNAPSHOT) {
			s.snapshot = p.call
		}
		return p, err
	}
}
