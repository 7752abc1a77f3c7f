// Package level1 is the coordinator of the first release. It runs until a cluster
// is raised, beside nodes of that release, and replays the logs that they wrote.
//
// Do not change what it does, not even to fix a bug: every result, stored reason
// and byte counted toward the quota has to come out as on those nodes. The same
// goes for the machines of the roster and the shards, which the levels
// share so far. Copy one here before changing its rules.
package level1

import (
	"fmt"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/upgrade/level1/sagas"
	"github.com/decree/decree/internal/wire"
)

// maxTick bounds one step of cluster time, so that a leader whose clock jumps
// or whose process paused does not expire everything at once.
const maxTick = time.Second

// State is one replica of the coordinator. Its readers may run together, but
// not beside Apply, Snapshot or Restore.
type State struct {
	now           time.Duration
	clusterConfig *wire.ClusterConfig
	roster        *wire.Roster
	commits       uint64 // how many attempts have committed

	// Each attempt is in at most one of these. Records are replaced, never changed.
	open    records
	decided records // until the id expires
	overdue records // expired commits with members not known to be finished

	sweeps   map[string]sweep // by participant
	requests fsm.Requests
	names    names

	bindings   map[string]*wire.Binding // by resource
	audits     audits                   // SQL branches whose end is still to be checked
	heuristics audits                   // those that ended against their outcome

	sagas  *sagas.State
	relays []*wire.RelayPlan // by name
}

type records = fsm.Memory[fsm.ID, *wire.Attempt]

// New returns a coordinator that waits for its cluster configuration.
func New() *State {
	return &State{
		open:     fsm.NewMemory[fsm.ID, *wire.Attempt](),
		decided:  fsm.NewMemory[fsm.ID, *wire.Attempt](),
		overdue:  fsm.NewMemory[fsm.ID, *wire.Attempt](),
		sweeps:   map[string]sweep{},
		requests: fsm.NewRequests(),
		names:    newNames(),

		bindings: map[string]*wire.Binding{}, audits: audits{}, heuristics: audits{},

		sagas: sagas.New(),
	}
}

// Apply runs one command from the log.
func (s *State) Apply(command *wire.Command) (*wire.Result, error) {
	reply := &wire.CoordinatorAnswer{}
	switch kind := command.GetKind().(type) {
	case *wire.Command_Bootstrap:
		s.bootstrap(kind.Bootstrap)
		return &wire.Result{}, nil
	case *wire.Command_MemberChange:
		return s.changeMembers(kind.MemberChange)
	case *wire.Command_Saga:
		return s.applySaga(kind.Saga)
	case *wire.Command_Tick:
		s.tick(time.Duration(kind.Tick.GetTo()))
	case *wire.Command_Begin:
		reply.Attempts = []*wire.Attempt{s.begin(kind.Begin)}
	case *wire.Command_Renew:
		reply.Attempts = []*wire.Attempt{s.renew(s.Attempt(fsm.IDOf(kind.Renew.GetAttempt())))}
	case *wire.Command_Vote:
		if err := checkVotes(kind.Vote); err != nil {
			return nil, err
		}
		attempt := s.Attempt(fsm.IDOf(kind.Vote.GetAttempt()))
		if reply.Late = !Undecided(attempt); !reply.GetLate() {
			attempt = s.voteWithSaga(editable(attempt), kind.Vote)
		}
		reply.Attempts = []*wire.Attempt{attempt}
		reply.Decision = s.decision(kind.Vote.GetRequest())
	case *wire.Command_Abort:
		reply.Attempts = []*wire.Attempt{s.abort(kind.Abort)}
		reply.Decision = s.decision(kind.Abort.GetRequest())
	case *wire.Command_Resolve:
		for _, id := range kind.Resolve.GetAttempts() {
			reply.Attempts = append(reply.Attempts, s.resolve(fsm.IDOf(id)))
		}
	case *wire.Command_Swept:
		s.swept(kind.Swept)
	case *wire.Command_Bind:
		reply.Bindings = []*wire.Binding{s.bind(kind.Bind)}
	case *wire.Command_Unbind:
		reply.Objection = s.unbind(kind.Unbind.GetResource())
	case *wire.Command_Audited:
		s.audited(kind.Audited)
	case *wire.Command_Dismiss:
		reply.Objection = s.dismiss(fsm.IDOf(kind.Dismiss.GetAttempt()))
	case *wire.Command_AddRelay:
		reply.Objection = s.addRelay(kind.AddRelay)
	case *wire.Command_RemoveRelay:
		reply.Objection = s.removeRelay(kind.RemoveRelay)
	default:
		return nil, fmt.Errorf("the coordinator's command %T is %w", kind, fsm.ErrUnreadable)
	}
	reply.Now = int64(s.now)
	return &wire.Result{Coordinator: reply}, nil
}

func (s *State) tick(to time.Duration) {
	s.now = max(s.now, min(to, s.now+maxTick))
	s.abortLapsed()
	s.decided.Expire(s.now, s.retire)
	s.requests.Expire(s.now)
	s.names.expire(s.now)
	s.sagas.Tick(s.sagaTerms())
}

// Now returns cluster time.
func (s *State) Now() time.Duration { return s.now }

// Commits counts the attempts that have committed.
func (s *State) Commits() uint64 { return s.commits }

// Attempt returns what is known of an attempt.
func (s *State) Attempt(id fsm.ID) *wire.Attempt {
	for _, place := range [...]records{s.open, s.decided, s.overdue} {
		if record, found := place.Get(id); found {
			return record
		}
	}
	if id.Expired(s.now) {
		return &wire.Attempt{Id: id.Wire(), State: wire.Attempt_FORGOTTEN}
	}
	return &wire.Attempt{Id: id.Wire(), State: wire.Attempt_ABSENT}
}

// Lookup reads records.
func (s *State) Lookup(lookup *wire.Lookup) *wire.CoordinatorAnswer {
	reply := &wire.CoordinatorAnswer{Now: int64(s.now), Decision: s.names.decision(lookup.GetName(), lookup.GetBody())}
	for _, id := range lookup.GetAttempts() {
		reply.Attempts = append(reply.Attempts, s.Attempt(fsm.IDOf(id)))
	}
	if lookup.GetOpen() {
		for _, record := range s.open.All() {
			reply.Attempts = append(reply.Attempts, record)
		}
		for _, record := range s.overdue.All() {
			reply.Attempts = append(reply.Attempts, s.unfinishedPart(record))
		}
	}
	if lookup.GetResources() {
		reply.Bindings, reply.Heuristics = s.Bindings(), s.heuristics.sorted()
	}
	return reply
}

// Survey tells how full the coordinator is.
func (s *State) Survey() *wire.Survey {
	return &wire.Survey{Used: s.used(), Quota: s.clusterConfig.GetPlan().GetQuota()}
}

// attemptBytes is what a typical attempt's record counts toward the quota.
const attemptBytes = 512

func (s *State) used() int64 {
	attempts := s.open.Len() + s.decided.Len() + s.overdue.Len() + len(s.audits) + len(s.heuristics)
	return int64(attempts)*attemptBytes + s.requests.Bytes() + s.names.bytes + s.sagas.Bytes()
}

func (s *State) full() bool { return s.used() >= s.clusterConfig.GetPlan().GetQuota() }
