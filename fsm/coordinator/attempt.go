package coordinator

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// attemptBytes is what a typical record counts toward the quota.
const attemptBytes = 512

// attempts is the part that runs Paxos Commit: one instance for each attempt.
type attempts struct {
	*common
	requests   *requests
	resources  *resources
	leaving    *sagaPart
	timestamps *timestamps

	commits uint64 // how many attempts have committed
	// Each attempt is in at most one of these. Records are replaced, never changed.
	open    records
	decided records // until the id expires
	overdue records // expired commits with members not known to be finished

	openNames openNames
	claims    claims
	sweeps    map[string]sweep // by participant
}

type records = fsm.Memory[fsm.ID, *wire.Attempt]

func newAttempts(c *common, r *requests, leaving *sagaPart) *attempts {
	none := fsm.NewMemory[fsm.ID, *wire.Attempt]
	return &attempts{common: c, requests: r, leaving: leaving, open: none(), decided: none(), overdue: none(), openNames: newOpenNames(), claims: newClaims(), sweeps: map[string]sweep{}}
}

func (a *attempts) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Vote:
		if err := checkVotes(kind.Vote); err != nil {
			return nil, err
		}
		return a.answer(a.applyVote(kind.Vote))
	case *wire.Command_Begin:
		return a.answer(&wire.CoordinatorAnswer{Attempts: []*wire.Attempt{a.begin(kind.Begin)}})
	case *wire.Command_Renew:
		return a.answer(&wire.CoordinatorAnswer{Attempts: []*wire.Attempt{a.renew(a.Attempt(fsm.IDOf(kind.Renew.GetAttempt())))}})
	case *wire.Command_Abort:
		return a.answer(a.applyAbort(kind.Abort))
	case *wire.Command_Stage:
		return a.answer(a.stage(kind.Stage))
	case *wire.Command_Conclude:
		var attempts []*wire.Attempt
		for _, outcome := range kind.Conclude.GetOutcomes() {
			attempts = append(attempts, a.concludeStaged(outcome))
		}
		return a.answer(&wire.CoordinatorAnswer{Attempts: attempts})
	case *wire.Command_Resolve:
		var attempts []*wire.Attempt
		for _, id := range kind.Resolve.GetAttempts() {
			attempts = append(attempts, a.presumeAbort(fsm.IDOf(id)))
		}
		return a.answer(&wire.CoordinatorAnswer{Attempts: attempts})
	case *wire.Command_Swept:
		a.swept(kind.Swept)
		return a.answer(&wire.CoordinatorAnswer{})
	default:
		return nil, nil
	}
}

func (a *attempts) tick() {
	a.abortLapsed()
	a.decided.Expire(a.now, a.retire)
}

func (a *attempts) bytes() int64 {
	return int64(a.open.Len()+a.decided.Len()+a.overdue.Len()) * attemptBytes
}

// Commits counts the attempts that have committed.
func (a *attempts) Commits() uint64 { return a.commits }

// Attempt returns what is known of an attempt.
func (a *attempts) Attempt(id fsm.ID) *wire.Attempt {
	for _, place := range [...]records{a.open, a.decided, a.overdue} {
		if record, found := place.Get(id); found {
			return record
		}
	}
	if id.Expired(a.now) {
		return &wire.Attempt{Id: id.Wire(), State: wire.Attempt_FORGOTTEN}
	}
	return &wire.Attempt{Id: id.Wire(), State: wire.Attempt_ABSENT}
}

// Undecided reports whether the attempt can still commit.
func Undecided(attempt *wire.Attempt) bool {
	return attempt.GetState() == wire.Attempt_ABSENT || attempt.GetState() == wire.Attempt_OPEN
}

func (a *attempts) begin(command *wire.Begin) *wire.Attempt {
	attempt := a.Attempt(fsm.IDOf(command.GetAttempt()))
	if attempt.GetStaged() != nil {
		attempt = editable(attempt)
		attempt.Lease = command.GetLease()
	}
	if attempt.GetState() != wire.Attempt_ABSENT {
		return a.renew(attempt)
	}
	attempt.State, attempt.Name, attempt.Age = wire.Attempt_OPEN, command.GetName(), command.GetAge()
	attempt.Deadline = min(int64(a.now)+command.GetTimeout(), attempt.GetId().GetExpires())
	attempt.Lease, attempt.LeaseEnds = command.GetLease(), int64(a.now)+command.GetLease()
	request := &wire.Request{Name: command.GetName()}
	request.NameElsewhere = a.barred(fsm.IDOf(attempt.GetId()), request)
	if attempt.NameElsewhere, attempt.SupersededBy = request.GetNameElsewhere(), a.requests.nameDecision(request, nil); attempt.GetSupersededBy() != nil {
		return a.seal(attempt, superseded)
	}
	if !a.roomForTransaction() || command.GetName() != "" && !attempt.GetNameElsewhere() && !a.roomForName() {
		attempt.NameElsewhere = false // or its driver would consume the name there
		return a.seal(attempt, a.fullRefusal())
	}
	a.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	a.openNames.add(attempt)
	return attempt
}

func (a *attempts) renew(attempt *wire.Attempt) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_OPEN {
		attempt = proto.CloneOf(attempt)
		attempt.LeaseEnds = int64(a.now) + attempt.GetLease()
		a.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	}
	return attempt
}

// editable returns an undecided attempt's record in a form that may be changed.
func editable(attempt *wire.Attempt) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_ABSENT {
		return attempt
	}
	return proto.CloneOf(attempt)
}

// Cancelled is why an attempt aborts whose caller gives no reason.
var Cancelled = &wire.Refusal{Cause: api.Cause_cancelled, Reason: "the caller aborted the transaction"}

func (a *attempts) applyAbort(command *wire.Abort) *wire.CoordinatorAnswer {
	id, request := fsm.IDOf(command.GetAttempt()), command.GetRequest()
	if attempt := a.Attempt(id); attempt.GetStaged() != nil || a.barred(id, request) {
		return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}, Deferred: true}
	}
	open := a.openNames.under(request.GetName())
	aborted := []*wire.Attempt{a.abort(command)}
	for _, other := range open {
		aborted = append(aborted, a.Attempt(other))
	}
	return &wire.CoordinatorAnswer{Attempts: aborted, Decision: a.requests.names.withReply(request.GetName(), a.requests.decision(id, request))}
}

func (a *attempts) abort(command *wire.Abort) *wire.Attempt {
	refusal := command.GetRefusal()
	if refusal == nil {
		refusal = Cancelled
	}
	id := fsm.IDOf(command.GetAttempt())
	attempt := a.Attempt(id)
	if Undecided(attempt) {
		attempt = a.conclude(editable(attempt), command.GetRequest(), refusal)
	}
	if request := command.GetRequest(); request != nil && a.requests.decision(id, request) == nil {
		a.requests.record(id, request, &wire.Decision{Attempt: command.GetAttempt(), Refusal: refusal})
	}
	a.supersede(command.GetRequest())
	return attempt
}

// Silent is why recovery aborts an attempt.
var Silent = &wire.Refusal{Cause: api.Cause_abandoned, Reason: "its driver went silent"}

// presumeAbort is recovery's one move, which the log calls Resolve; an operator's resolve of a saga is unrelated.
// An open attempt is left to its lease and its time-out.
func (a *attempts) presumeAbort(id fsm.ID) *wire.Attempt {
	attempt := a.Attempt(id)
	if attempt.GetState() != wire.Attempt_ABSENT {
		return attempt
	}
	return a.conclude(attempt, nil, Silent)
}

func (a *attempts) abortLapsed() {
	for _, attempt := range a.open.Copy().All() {
		switch {
		case attempt.GetStaged() != nil:
		case a.now >= time.Duration(attempt.GetDeadline()):
			a.conclude(editable(attempt), nil, &wire.Refusal{
				Cause: api.Cause_timed_out, Reason: "the transaction was still open at its time-out"})
		case attempt.GetLease() > 0 && a.now >= time.Duration(attempt.GetLeaseEnds()):
			a.conclude(editable(attempt), nil, &wire.Refusal{
				Cause: api.Cause_abandoned, Reason: "its owner stopped renewing the lease"})
		}
	}
}

func (a *attempts) snapshot() []iter.Seq[*chunk] {
	var sweeps []*wire.Swept
	for _, participant := range slices.Sorted(maps.Keys(a.sweeps)) {
		sweeps = append(sweeps, a.sweeps[participant].Swept)
	}
	all := fsm.Batches(values(a.open.Copy(), a.decided.Copy(), a.overdue.Copy()), func(attempt *wire.Attempt) int { return proto.Size(attempt) })
	return []iter.Seq[*chunk]{oneChunk(&chunk{Sweeps: sweeps}), fsm.Map(all, func(b []*wire.Attempt) *chunk { return &chunk{Attempts: b} })}
}

func (a *attempts) restore(from *chunk) error {
	for _, attempt := range from.GetAttempts() {
		switch id, state := fsm.IDOf(attempt.GetId()), attempt.GetState(); {
		case state == wire.Attempt_OPEN:
			a.open.Set(id, attempt)
			a.openNames.add(attempt)
			a.claims.add(attempt)
		case state != wire.Attempt_COMMITTED && state != wire.Attempt_ABORTED:
			return fmt.Errorf("attempt state %d is %w", state, fsm.ErrUnreadable)
		case id.Expired(a.now):
			a.overdue.Set(id, attempt)
		default:
			a.decided.Set(id, attempt)
		}
	}
	for _, report := range from.GetSweeps() {
		a.noteSweep(report)
	}
	return nil
}
