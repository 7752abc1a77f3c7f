package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// transactions is the part that commits, aborts and looks up transactions.
type transactions struct {
	*base
	manager  *txnmgr.Manager
	store    *kv.Store
	catalog  *database.Catalog
	services tcc.Services
}

// job is a list of operations on its way through the node.
type job struct {
	*kv.Plan
	optimistic bool
	voted      []*wire.BranchVote
	unprepared *wire.Refusal // if one of those is not
	findings   kv.Findings
	outdated   bool
}

func (s *transactions) plan(operations []*api.Operation, branches []*api.Branch, validations int) (*job, error) {
	voted, err := votesOf(branches)
	plan := &kv.Plan{}
	if err == nil && (len(operations) > 0 || len(branches) == 0) {
		plan, err = s.store.Plan(operations, validations)
	}
	if err != nil {
		return nil, badInput(err)
	}
	return &job{Plan: plan, optimistic: validations > 0, voted: voted}, nil
}

// review collects the reads, or refuses them as too large.
func (j *job) review() (refusal *wire.Refusal) {
	j.findings, refusal = j.Findings()
	return cmp.Or(j.unprepared, refusal)
}

func (j *job) work() txnmgr.Work {
	return txnmgr.Work{Parts: j.Parts, Voted: j.voted, Optimistic: j.optimistic, Review: j.review}
}

// Execute implements api.DecreeServer.
func (s *transactions) Execute(ctx context.Context, request *api.ExecuteRequest) (answer *api.Answer, err error) {
	call := metrics.CallRead
	writes := request.GetName() != "" || len(request.GetBranches()) > 0 || slices.ContainsFunc(request.GetOperations(), (*api.Operation).Writes)
	if writes {
		call = metrics.CallWrite
	}
	ctx, o := observe(ctx, call, spanPrefix+"Execute")
	defer func() { o.end(answer, err, writes) }()

	if err := cmp.Or(api.ValidateName(request.GetName()), checkFingerprint(request.GetFingerprint())); err != nil {
		return nil, invalid(err)
	}
	if err := cmp.Or(s.checkResponse(ctx, request), s.observeAfter(request), checkSnapshotRead(request, writes), s.admitRunOperations(ctx, request.GetOperations())); err != nil {
		return nil, err
	}
	validations := 0
	if request.GetOptimistic() {
		validations = len(request.GetOperations()) - int(request.GetOwnOperations())
	}
	j, err := s.plan(request.GetOperations(), request.GetBranches(), validations)
	if err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, request.GetTimeoutMs(), proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()

	var result rm.Result
	var verdict *api.Verdict
	switch {
	case len(j.voted) > 0:
		verdict = new(api.Verdict)
		result, *verdict, err = s.commitVoted(ctx, j, request)
	case j.Writes() || request.GetName() != "":
		result, err = s.commit(ctx, j, request)
	case request.GetAt() != "" || request.GetSnapshot():
		result, err = s.readSnapshot(ctx, j, request)
	default:
		result, err = s.read(ctx, j, s.age(request.GetAgeNs()))
	}
	if err != nil {
		return nil, err
	}
	if result.Refusal.GetCause() == api.Cause_name_reused {
		return nil, nameReused(request.GetName())
	}
	answer = s.answerOf(result, request.GetName())
	answer.Shards, answer.Verdict, answer.Outdated = j.Shards(), verdict, j.outdated
	if result.Outcome == api.Outcome_committed && !result.Replayed {
		own := j.reply(request)
		answer.Reads, answer.Pages, answer.Reply, answer.ReadsDropped = own.GetReads(), own.GetPages(), own.GetReply(), false
	}
	return answer, nil
}

func nameReused(name string) error {
	return status.Errorf(codes.AlreadyExists, "the name %q was already used with other operations", name)
}

// commit has the request decided: by its shard if it has only one and no name,
// and otherwise by a deciding group. Every send of a request comes to the same record.
func (s *transactions) commit(ctx context.Context, j *job, request *api.ExecuteRequest) (rm.Result, error) {
	id, err := s.requestID(ctx, request.GetRequestId())
	if err != nil {
		return rm.Result{}, err
	}
	age := s.age(request.GetAgeNs())
	if request.GetName() == "" {
		return s.commitUnnamed(ctx, j, id, age), nil
	}
	body := request.GetFingerprint()
	if !request.GetOptimistic() {
		body = kv.BodyHash(request.GetOperations())
	}
	return s.manager.Commit(ctx, s.named(ctx, txnmgr.Request{Work: j.work(), ID: id, Name: request.GetName(), Body: body, Age: age,
		Blind: !j.Reads() || request.GetOmitReads()}, j, request)), nil
}

func (s *transactions) commitUnnamed(ctx context.Context, j *job, id fsm.ID, age time.Duration) rm.Result {
	start := time.Now()
	result, decided := j.CommitAlone(ctx, id, age)
	if !decided {
		return s.manager.Commit(ctx, txnmgr.Request{Work: j.work(), ID: id, Age: age, Blind: true})
	}
	metrics.PhaseOneShard.Since(start)
	j.review() // the shard has held the reads to the same limit
	return result
}

// read tries without locks first. With them it finishes under any load of writes.
func (s *transactions) read(ctx context.Context, j *job, age time.Duration) (rm.Result, error) {
	refusal, stable := j.Read(ctx, age)
	if stable && refusal == nil {
		refusal = j.review()
	}
	result := rm.Decided(&wire.Decision{Refusal: refusal}, false)
	if !stable {
		// The id is this send's own: a replay would have no reads.
		id, err := s.requestID(ctx, nil)
		if err != nil {
			return rm.Result{}, err
		}
		result = s.manager.Commit(ctx, txnmgr.Request{Work: j.work(), ID: id, Age: age})
	}
	result.Timestamp = 0 // a read has one only if it asks for a snapshot
	return readResult(result)
}

// readResult makes an error of an outage, since a read leaves nothing behind to be unknown.
func readResult(result rm.Result) (rm.Result, error) {
	if result.Outcome == api.Outcome_unknown || result.Refusal.GetCause() == api.Cause_unavailable {
		return rm.Result{}, status.Error(codes.Unavailable, result.Refusal.GetReason())
	}
	return result, nil
}
