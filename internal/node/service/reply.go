package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/txnmgr"
)

func responseOf(request *api.ExecuteRequest) string {
	return request.GetResponse() + string(request.GetBinaryResponse())
}

func (s *transactions) checkResponse(ctx context.Context, request *api.ExecuteRequest) error {
	switch size := len(responseOf(request)); {
	case size == 0:
		return nil
	case size > api.MaxResponseBytes:
		return invalid(fmt.Errorf("the response has %d bytes; the limit is %d", size, api.MaxResponseBytes))
	case request.GetName() == "":
		return invalid(errors.New("a response is stored under a name, and the request has none"))
	case s.router.Level() < fsm.Level2:
		ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
		return s.tooEarly(ctx, "a stored response")
	default:
		return nil
	}
}

// reply is the part of a commit's answer that a replay repeats.
func (j *job) reply(request *api.ExecuteRequest) *api.Answer {
	reply := &api.Answer{}
	if !request.GetOmitReads() {
		reply.Reads, reply.Pages = j.findings.Reads, j.findings.Pages
	}
	switch response := responseOf(request); {
	case response == "":
	case utf8.ValidString(response):
		reply.Reply = &api.Answer_Response{Response: response}
	default:
		reply.Reply = &api.Answer_BinaryResponse{BinaryResponse: []byte(response)}
	}
	return reply
}

// named adds to a request for the coordinator what a name needs from level 2 on.
func (s *transactions) named(ctx context.Context, r txnmgr.Request, j *job, request *api.ExecuteRequest) txnmgr.Request {
	if r.Name == "" || s.router.Level() < fsm.Level2 {
		return r
	}
	r.Review = func() *wire.Refusal {
		if refusal := j.review(); refusal != nil {
			return refusal
		}
		return coverReply(ctx, kept(j.reply(request)))
	}
	r.Reply = func() []byte { return fsm.Pack(nil, kept(j.reply(request))) }
	r.Frees = frees(request.GetOperations())
	return r
}

// kept is what a name stores of a reply.
func kept(reply *api.Answer) *api.Answer {
	if proto.Size(&api.Answer{Reads: reply.GetReads(), Pages: reply.GetPages()}) > api.MaxKeptReadBytes {
		return &api.Answer{ReadsDropped: true, Reply: reply.GetReply()}
	}
	return reply
}

// frees reports whether operations only delete. They may read what they delete, and nothing else, since their name keeps that.
func frees(operations []*api.Operation) bool {
	deleted := map[string]bool{}
	for _, op := range operations {
		if op.GetDelete() != nil {
			deleted[op.GetDelete().GetKey()] = true
		} else if op.Writes() || op.GetScan() != nil {
			return false
		}
	}
	return len(deleted) > 0 && !slices.ContainsFunc(operations, func(op *api.Operation) bool { return op.GetGet() != nil && !deleted[op.GetGet().GetKey()] })
}

// coverReply charges the call for logging its reply, which may be far larger than the request.
func coverReply(ctx context.Context, reply *api.Answer) *wire.Refusal {
	if lease, size := budget.From(ctx), proto.Size(reply); lease != nil && size > budget.Slight {
		if err := lease.CoverPart("reply", budget.OfLogged(size)); err != nil {
			return rm.Unavailable(err)
		}
	}
	return nil
}

func (s *base) answerOf(result rm.Result, name string) *api.Answer {
	answer := &api.Answer{}
	_ = proto.Unmarshal(result.Reply, answer) // named has packed it
	answer.Outcome, answer.Name, answer.Replayed = result.Outcome, name, result.Replayed
	answer.At = s.timestamps.FormatAt(result.Timestamp)
	s.timestamps.Observe(result.Timestamp)
	answer.Cause, answer.Reason, answer.Operation = result.Refusal.GetCause(), result.Refusal.GetReason(), result.Refusal.GetOperation()
	return answer
}
