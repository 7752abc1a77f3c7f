package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// maxOpenTimeout bounds the time-outs of spanning transactions.
const maxOpenTimeout = 4 * time.Second

// share is the operations that one process would bring to a spanning transaction.
// The shares of a transaction do not conflict.
type share []*api.Operation

// submit commits shares in one of the ways that the API offers, and notes which.
func (c *client) submit(op *history.Op, optimistic bool, shares ...share) *api.Answer {
	ops := slices.Concat(shares...)
	name := op.Name
	switch writes := slices.ContainsFunc(ops, (*api.Operation).Writes); {
	case !c.calm && c.oneIn(4):
		if writes && name == "" && c.oneIn(3) {
			name = fmt.Sprintf("once-%x", c.Uint64())
		}
		op.Via = "spanning " + name
		return c.span(name, shares)
	case !writes:
		op.Via = "read"
		return c.read(optimistic, ops...)
	case name == "" && c.oneIn(4):
		name = fmt.Sprintf("once-%x", c.Uint64())
	}
	op.Via = "one-shot " + name
	return c.execute(&api.ExecuteRequest{Operations: ops, Name: name, Optimistic: optimistic})
}

// begin returns a transaction's id, or else the answer that ends it.
func (c *client) begin(name string) (id string, ended *api.Answer) {
	begun, err := ask(c, (*service.Service).Begin, &api.BeginRequest{Name: name,
		TimeoutMs: uint32(c.between(200*time.Millisecond, maxOpenTimeout).Milliseconds()), LeaseMs: pick[uint32](c.luck, 0, 1000)})
	if err != nil {
		return "", notSent(err.Error())
	}
	return begun.GetTransaction(), begun.GetEnded()
}

// span plays the owner of a transaction, and the processes that take part in it.
func (c *client) span(name string, shares []share) *api.Answer {
	id, ended := c.begin(name)
	if ended != nil {
		return ended
	}
	commit := &api.CommitRequest{Transaction: id}
	var reads []*api.Read
	for i, ops := range shares {
		prepared := c.prepare(id, strconv.Itoa(i), ops)
		if prepared.GetReceipt() == "" {
			return c.abandon(id)
		}
		commit.Receipts, reads = append(commit.Receipts, prepared.GetReceipt()), append(reads, prepared.GetReads()...)
	}
	switch c.IntN(12) {
	case 0:
		return c.abandon(id)
	case 1, 2:
		// A participant whose receipt never reaches the owner. If its add applies, a checker sees it.
		if !slices.ContainsFunc(shares[0], func(op *api.Operation) bool { return op.GetAdd() == nil }) {
			c.prepare(id, "unlisted", shares[0])
		}
	case 3:
		time.Sleep(c.between(1, time.Second))
		_, _ = send(c, (*service.Service).Renew, &api.RenewRequest{Transaction: id}) // Commit finds out
	}
	answer := c.close(commit)
	if answer.GetOutcome() == api.Outcome_committed && !answer.GetReplayed() {
		answer.Reads = reads
		c.cluster.locked(func() { c.cluster.counts[Spanning]++ })
	}
	return answer
}

func (c *client) prepare(id, nonce string, ops share) *api.PrepareResponse {
	text, _, _ := strings.Cut(id, ".")
	attempt, _ := fsm.ParseID(text) // a wrong one would leave the branch unprepared at its commit point
	// An error leaves no receipt, which is all that the owner goes by.
	prepared, _ := ask(c, (*service.Service).Prepare, &api.PrepareRequest{Transaction: id, Nonce: nonce, Operations: ops,
		Branches: c.enlist(attempt), TimeoutMs: c.timeoutMs()})
	return prepared
}

// abandon aborts a transaction that was never closed, or dies without a word.
func (c *client) abandon(id string) *api.Answer {
	if !c.oneIn(3) {
		if answer, _ := send(c, (*service.Service).Abort, abortOf(id)); answer.GetOutcome() != api.Outcome_unknown {
			return answer
		}
	}
	return notSent("its owner never closed it")
}

// close commits. If it hears no outcome, it asks again in one of three ways.
func (c *client) close(commit *api.CommitRequest) *api.Answer {
	answer, _ := send(c, (*service.Service).Commit, commit)
	for sends := 1; sends < maxSends && answer.GetOutcome() == api.Outcome_unknown; sends++ {
		switch id := commit.GetTransaction(); c.IntN(3) {
		case 0:
			answer, _ = send(c, (*service.Service).Commit, commit)
		case 1:
			answer, _ = send(c, (*service.Service).Abort, abortOf(id))
		default:
			answer, _ = send(c, (*service.Service).GetOutcome, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Transaction{Transaction: id}})
		}
	}
	return answer
}

func abortOf(transaction string) *api.AbortRequest {
	return &api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: transaction}}
}
