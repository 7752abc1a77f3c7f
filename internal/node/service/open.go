package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// A transaction's id, to a client, is its attempt's id, a dot, and its age.

func formatOpen(t txnmgr.Open) string {
	return t.ID.String() + "." + strconv.FormatInt(int64(t.Age), 16)
}

var errNotBegun = status.Error(codes.InvalidArgument, "the transaction id is not one that Begin returned")

func parseOpen(text string) (txnmgr.Open, error) {
	idText, ageText, _ := strings.Cut(text, ".")
	id, ok := fsm.ParseID(idText)
	age, err := strconv.ParseInt(ageText, 16, 64)
	if !ok || err != nil || id.Coordinator >= layout.MaxDeciders {
		return txnmgr.Open{}, errNotBegun
	}
	return txnmgr.Open{ID: id, Age: time.Duration(age)}, nil
}

// ParseListed reads a transaction's id. It does without the age, which a heuristic outcome's id lacks.
func ParseListed(text string) (fsm.ID, error) {
	text, _, _ = strings.Cut(text, ".")
	id, ok := fsm.ParseID(text)
	if !ok || id.Coordinator >= layout.MaxDeciders {
		return id, invalid(errors.New("this needs a transaction's id, as Begin returned it or the list of transactions shows it, and not its name"))
	}
	return id, nil
}

// Begin implements api.DecreeServer.
// It may leave a transaction open after an error. But nobody has its id, so
// it holds nothing and times out.
func (s *transactions) Begin(ctx context.Context, request *api.BeginRequest) (response *api.BeginResponse, err error) {
	ctx, o := observe(ctx, metrics.CallBegin, spanPrefix+"Begin")
	defer func() {
		o.Set("decree.transaction", response.GetTransaction())
		o.end(response.GetEnded(), err, true)
	}()

	if err := api.ValidateName(request.GetName()); err != nil {
		return nil, invalid(err)
	}
	timeout, err := duration("timeout_ms", request.GetTimeoutMs(), api.DefaultTransactionTimeout)
	if err != nil {
		return nil, err
	}
	lease := time.Duration(request.GetLeaseMs()) * time.Millisecond
	if lease != 0 && lease < api.MinLease {
		return nil, invalid(fmt.Errorf("lease_ms is %d; the least is %d", request.GetLeaseMs(), api.MinLease.Milliseconds()))
	}
	ctx, done, err := s.admitID(ctx, fsm.ID{}, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	t, ended, err := s.manager.Begin(ctx, request.GetName(), s.age(request.GetAgeNs()), timeout, lease)
	switch {
	case err != nil:
		return nil, unavailable(err)
	case ended == nil:
		return &api.BeginResponse{Transaction: formatOpen(t), AgeNs: int64(t.Age)}, nil
	case ended.Replayed:
		return &api.BeginResponse{Ended: s.answerOf(*ended, request.GetName())}, nil
	case ended.Refusal.GetCause() == api.Cause_quota:
		return nil, status.Error(codes.ResourceExhausted, ended.Refusal.GetReason())
	default:
		return nil, status.Error(codes.Unavailable, ended.Refusal.GetReason())
	}
}

// Prepare implements api.DecreeServer.
func (s *transactions) Prepare(ctx context.Context, request *api.PrepareRequest) (response *api.PrepareResponse, err error) {
	ctx, o := observe(ctx, metrics.CallPrepare, spanPrefix+"Prepare")
	defer func() { o.end(response.GetEnded(), err, false) }()

	if err := s.admitRunOperations(ctx, request.GetOperations()); err != nil {
		return nil, err
	}
	j, err := s.plan(request.GetOperations(), request.GetBranches(), 0)
	if err != nil {
		return nil, err
	}
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), request.GetTimeoutMs(), proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	number := s.branchNumber(request.GetNonce(), func() []byte { return kv.BodyHash(request.GetOperations()) })
	s.verify(ctx, j, t.ID, request.GetBranches())
	j.unprepared = s.sparingName(ctx, t, j.unprepared)
	if ended := s.manager.Prepare(ctx, t, number, j.work()); ended != nil {
		return &api.PrepareResponse{Ended: s.answerOf(*ended, "")}, nil
	}
	branches := j.Branches()
	for _, vote := range j.voted {
		branches = append(branches, &wire.BranchVote{Participant: vote.GetParticipant(), Number: vote.GetNumber()})
	}
	receipt, err := proto.Marshal(&wire.Receipt{Attempt: t.ID.Wire(), Branches: branches})
	return &api.PrepareResponse{Receipt: base64.RawURLEncoding.EncodeToString(receipt),
		Shards: j.Shards(), Reads: j.findings.Reads, Pages: j.findings.Pages}, err
}

// branchNumber is the same for every send with one nonce. The work's digest goes
// into it, so that a nonce used twice cannot pass one branch off as another.
func (s *transactions) branchNumber(nonce string, digest func() []byte) uint64 {
	if nonce == "" {
		return s.clock.NewID(0).High
	}
	sum := sha256.Sum256(append(digest(), nonce...))
	return binary.BigEndian.Uint64(sum[:])
}

// Renew implements api.DecreeServer.
func (s *transactions) Renew(ctx context.Context, request *api.RenewRequest) (*api.RenewResponse, error) {
	if request.GetRequestId() != nil {
		return s.leaseRequest(ctx, request)
	}
	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.renewal(s.manager.Renew(ctx, t))
}

func (s *transactions) leaseRequest(ctx context.Context, request *api.RenewRequest) (*api.RenewResponse, error) {
	if request.GetTransaction() != "" {
		return nil, invalid(errors.New("give a transaction or a request_id, not both"))
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	id, err := s.requestID(ctx, request.GetRequestId())
	if err != nil {
		return nil, err
	}
	return s.renewal(s.manager.Lease(ctx, txnmgr.Open{ID: id, Age: s.age(0)}))
}

func (s *transactions) renewal(ended *rm.Result, err error) (*api.RenewResponse, error) {
	switch {
	case err != nil:
		return nil, unavailable(err)
	case ended != nil:
		return &api.RenewResponse{Ended: s.answerOf(*ended, "")}, nil
	}
	return &api.RenewResponse{}, nil
}

// Commit implements api.DecreeServer.
func (s *transactions) Commit(ctx context.Context, request *api.CommitRequest) (answer *api.Answer, err error) {
	ctx, o := observe(ctx, metrics.CallCommit, spanPrefix+"Commit")
	defer func() { o.end(answer, err, true) }()

	ctx, t, done, err := s.admitOpen(ctx, request.GetTransaction(), 0, proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	members, err := membersOf(t, request.GetReceipts())
	if err != nil {
		return nil, invalid(err)
	}
	result, err := s.manager.Close(ctx, t, members)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return s.answerOf(result, ""), nil
}

// misnamed keeps a caller's own text from swelling the coordinator's records.
func misnamed(branch *wire.BranchVote) bool {
	const maxParticipantBytes = 64
	return len(branch.GetParticipant()) > maxParticipantBytes
}

func membersOf(t txnmgr.Open, receipts []string) ([]*wire.BranchVote, error) {
	var members []*wire.BranchVote
	for i, text := range receipts {
		var receipt wire.Receipt
		data, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || proto.Unmarshal(data, &receipt) != nil ||
			fsm.IDOf(receipt.GetAttempt()) != t.ID || len(receipt.GetBranches()) == 0 || slices.ContainsFunc(receipt.GetBranches(), misnamed) {
			return nil, fmt.Errorf("receipt %d is not one that Prepare returned for this transaction", i+1)
		}
		for _, branch := range receipt.GetBranches() {
			members = append(members, &wire.BranchVote{Participant: branch.GetParticipant(), Number: branch.GetNumber(), Member: true})
		}
		if len(members) > coordinator.MaxBranches {
			return nil, fmt.Errorf("the receipts pass the limit of %d branches", coordinator.MaxBranches)
		}
	}
	if len(members) == 0 {
		return nil, errors.New("no receipt is listed, so nothing would commit; list the receipt of each Prepare")
	}
	return members, nil
}

// Abort implements api.DecreeServer.
func (s *transactions) Abort(ctx context.Context, request *api.AbortRequest) (answer *api.Answer, err error) {
	ctx, o := observe(ctx, metrics.CallAbort, spanPrefix+"Abort")
	// Callers defer an Abort, so one follows most commits.
	defer func() { o.end(answer, err, answer.GetOutcome() == api.Outcome_aborted) }()

	refusal, err := refusalOf(request)
	if err != nil {
		return nil, invalid(err)
	}
	if request.GetName() != "" {
		return s.giveUpName(ctx, request, refusal)
	}
	t, err := parseOpen(request.GetTransaction()) // an operator may have it from the list, of any deciding group
	if err != nil {
		return nil, err
	}
	ctx, done, err := s.admitID(ctx, t.ID, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	if refusal.GetCause() == api.Cause_wrong_resource {
		refusal = s.sparingName(ctx, t, refusal)
	}
	return s.answerOf(s.manager.Abort(ctx, t, refusal), ""), nil
}

// sparingName is spare for a transaction, unless the log says that it has no name.
func (s *transactions) sparingName(ctx context.Context, t txnmgr.Open, refusal *wire.Refusal) *wire.Refusal {
	if !coordinator.ConsumesName(refusal.GetCause()) {
		return refusal
	}
	attempt, err := s.manager.Attempt(ctx, t.ID)
	return spare(refusal, err != nil || attempt.GetName() != "")
}

// spare keeps a refusal that does not lie in the work, or may not, from consuming a name. The
// coordinator goes by the cause alone. The refusal may be nil.
func spare(refusal *wire.Refusal, named bool) *wire.Refusal {
	if !named || !coordinator.ConsumesName(refusal.GetCause()) {
		return refusal
	}
	return &wire.Refusal{Cause: api.Cause_unavailable, Reason: refusal.GetReason()}
}

func refusalOf(request *api.AbortRequest) (*wire.Refusal, error) {
	cause := cmp.Or(request.GetCause(), api.Cause_cancelled)
	if _, known := api.Cause_name[int32(cause)]; !known || cause == api.Cause_name_reused {
		return nil, fmt.Errorf("%v is no cause to abort with", cause)
	}
	if len(request.GetReason()) > api.MaxReasonBytes || strings.ContainsFunc(request.GetReason(), unicode.IsControl) {
		return nil, fmt.Errorf("the reason must be one line of at most %d bytes", api.MaxReasonBytes)
	}
	// The causes about runs are the shards' to give, and level 1 does not know them.
	if cause == api.Cause_fenced || cause == api.Cause_no_run || request.GetName() != "" && !coordinator.ConsumesName(cause) {
		cause = api.Cause_refused
	}
	return &wire.Refusal{Cause: cause, Reason: cmp.Or(request.GetReason(), "the caller aborted it")},
		cmp.Or(api.ValidateName(request.GetName()), checkFingerprint(request.GetFingerprint()))
}

func (s *transactions) giveUpName(ctx context.Context, request *api.AbortRequest, refusal *wire.Refusal) (*api.Answer, error) {
	ctx, done, err := s.admitID(ctx, fsm.ID{}, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	result := s.manager.GiveUpName(ctx, request.GetName(), request.GetFingerprint(), refusal)
	if result.Refusal.GetCause() == api.Cause_name_reused {
		return nil, nameReused(request.GetName())
	}
	return s.answerOf(result, request.GetName()), nil
}
