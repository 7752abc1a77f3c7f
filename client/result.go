package client

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/decree/decree/api"
)

// Result is a request's outcome, and what it read.
type Result struct {
	Outcome api.Outcome
	Name    string
	// Cause and Reason say why the outcome is not committed.
	Cause  api.Cause
	Reason string
	// Operation is the one at fault, counted from 1, or 0.
	Operation int
	// Replayed means that an earlier send decided the outcome. That can happen
	// within one call too, if a node fails. Under a name, Reads, Pages and
	// Response are then that send's. Without one there are none.
	Replayed bool
	Shards   []string
	// Reads has one entry for each get, and one for each key of each scan.
	Reads []Read
	// Pages has one entry for each scan.
	Pages []Page
	// ReadsDropped means that a replay lacks its reads, since they were more than the 2 MiB that a name keeps.
	ReadsDropped bool
	// Response is what the function that committed has passed to [Tx.Respond] or [Unit.Respond].
	Response string
	// Unfinished is from [Client.AtomicWith], if a database may not show the commit yet. The cluster sees
	// to that; to wait for it, pass this to [Client.FinishTransaction].
	Unfinished string
	// LatestAttempt is from [Client.Outcome], for a name that is free: a transaction
	// that is open under it, or else the last attempt that aborted. It may be nil.
	LatestAttempt *api.Attempt
	// At is the timestamp of the commit, or of the snapshot that was read. Those of one cluster sort as text.
	At string
	// Outdated is from a snapshot: something that was read has changed since, or is about to.
	Outdated bool
}

// Read is a key as a request found it.
type Read struct {
	Key   string
	Found bool
	// Value may hold any bytes.
	Value string
	// Version is for [CheckVersion]. It is empty if the request itself wrote the key.
	Version string
	// Operation is the get or scan that read it, counted from 1.
	Operation int
}

// Page describes the keys that one scan returned.
type Page struct {
	Operation int
	// Version is for [CheckScanVersion].
	Version string
	// Next, unless it is empty, is the key after which more follow.
	Next string
}

func readsOf(reads []*api.Read, pages []*api.Page) ([]Read, []Page) {
	var r []Read
	var p []Page
	for _, read := range reads {
		r = append(r, Read{read.GetKey(), read.GetFound(), read.GetValue() + string(read.GetBinaryValue()),
			read.GetVersion(), int(read.GetOperation())})
	}
	for _, page := range pages {
		p = append(p, Page{int(page.GetOperation()), page.GetVersion(), page.GetNext()})
	}
	return r, p
}

// respond has a named request store a response.
func respond(request *api.ExecuteRequest, response string) {
	if request.GetName() != "" && response != "" {
		request.Reply = &api.ExecuteRequest_BinaryResponse{BinaryResponse: []byte(response)}
	}
}

func checkResponse(response string) error {
	if len(response) > api.MaxResponseBytes {
		return invalid(fmt.Errorf("the response has %d bytes; the limit is %d", len(response), api.MaxResponseBytes))
	}
	return nil
}

// responded gives a function's own commit its response, which only a name has stored.
func responded(result Result, response string) Result {
	if result.Outcome == api.Outcome_committed && (!result.Replayed || result.Name == "") {
		result.Response = response
	}
	return result
}

// withoutFiller hides the read that stood in for a function's empty work. A replay's reads are another call's, and stay.
func withoutFiller(result Result) Result {
	if result.Shards = nil; !result.Replayed {
		result.Reads = nil
	}
	return result
}

// conclude turns what came of a call into a result and its error.
func conclude(answer *api.Answer, name string, err error) (Result, error) {
	if errors.Is(err, errMaybeSent) {
		answer = &api.Answer{Outcome: api.Outcome_unknown, Cause: api.Cause_unavailable, Reason: err.Error()}
	} else if err != nil {
		return Result{}, err
	}
	result := Result{Outcome: answer.GetOutcome(), Name: cmp.Or(answer.GetName(), name), Cause: answer.GetCause(),
		Reason: answer.GetReason(), Operation: int(answer.GetOperation()), Replayed: answer.GetReplayed(), Shards: answer.GetShards(),
		ReadsDropped: answer.GetReadsDropped(), Response: answer.GetResponse() + string(answer.GetBinaryResponse()), LatestAttempt: answer.GetLatestAttempt(),
		At: answer.GetAt(), Outdated: answer.GetOutdated()}
	result.Reads, result.Pages = readsOf(answer.GetReads(), answer.GetPages())
	if result.Outcome != api.Outcome_committed {
		return result, &OutcomeError{Result: result}
	}
	return result, nil
}
