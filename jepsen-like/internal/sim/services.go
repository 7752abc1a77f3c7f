package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/rm/tcc"
)

// services take the calls of sagas and TCC. They keep the rules of a barrier
// and no others, so whatever else the cluster does shows in their ledgers.
type services struct {
	cluster *cluster
	steps   map[stepID]*step
	ledgers map[string][]int64
}

// stepID is a saga's step or a reservation, by its URL's path and the gid.
type stepID struct {
	ledger string
	effect int64
	gid    string
}

type step struct {
	// requests counts the actions or tries that have left a node, and refusals those that were refused.
	requests, refusals        int
	opened, confirmed, undone bool
	acknowledged              map[api.CallOp]bool
}

// serviceURL has a host for each call, and so a lane: calls that must not overlap get no help from the lanes.
func serviceURL(op api.CallOp, ledger string, effect int64) string {
	return fmt.Sprintf("http://%s%d.%s%s/%[3]s/%[2]d", op, effect, ledger, domain)
}

func stepIDOf(url, gid string) stepID {
	parts := strings.Split(url, "/")
	effect, _ := strconv.ParseInt(parts[len(parts)-1], 10, 64) // serviceURL wrote it
	return stepID{parts[len(parts)-2], effect, gid}
}

func (s *services) stepOf(request *http.Request) (stepID, *step, api.CallOp) {
	query := request.URL.Query()
	id := stepIDOf(request.URL.Path, query.Get("gid"))
	if s.steps[id] == nil {
		s.steps[id] = &step{acknowledged: map[api.CallOp]bool{}}
	}
	return id, s.steps[id], api.CallOp(query.Get("op"))
}

func reservationOf(request *http.Request) branch {
	query := request.URL.Query()
	// Wrong ones would leave the branch unprepared at its commit point.
	attempt, _ := fsm.ParseID(query.Get("gid"))
	number, _ := strconv.ParseUint(query.Get("branch_id"), 16, 64)
	return branch{tcc.Name, fsm.BranchID{Attempt: attempt, Number: number}}
}

func (s *services) sent(from *process, request *http.Request) {
	id, st, op := s.stepOf(request)
	switch work := fmt.Sprintf("the %s of %s", op, id.ledger); op {
	case api.OpTry:
	case api.OpConfirm, api.OpCancel:
		from.checkLeads(route.Coordinator, work)
	default:
		// After a move, a try of the giver's may still leave.
		if places, place := s.cluster.audit.places, shard.RunPlace(api.SagaPrefix+id.ledger); !places.hasMoved(place) {
			from.checkLeads(places.owner(place), work)
		}
	}
	switch op {
	case api.OpAction, api.OpTry:
		st.requests++
	case api.OpConfirm, api.OpCancel:
		if err := s.cluster.audit.mayEnd(reservationOf(request), op == api.OpConfirm); err != nil {
			s.cluster.fail("%v", err)
		}
	default:
	}
}

func (s *services) serve(request *http.Request, l luck) int {
	id, st, op := s.stepOf(request)
	once := func(flag *bool, effect int64, event Event) {
		if !*flag {
			*flag, s.ledgers[id.ledger] = true, append(s.ledgers[id.ledger], effect)
			s.cluster.counts[event]++
		}
	}
	switch opens := op == api.OpAction || op == api.OpTry; {
	// A retry is often refused although an earlier request has taken effect, or will.
	case opens && (st.undone || l.oneIn(12) || op == api.OpAction && st.requests > 1 && l.oneIn(2)):
		st.refusals++
		return http.StatusConflict
	case opens:
		once(&st.opened, id.effect, ServiceActed)
	case op == api.OpConfirm:
		once(&st.confirmed, checker.Confirmed, Confirmed)
	case st.opened:
		once(&st.undone, -id.effect, Undone)
	default:
		st.undone = true
	}
	return http.StatusOK
}

func (s *services) acknowledged(request *http.Request) {
	_, st, op := s.stepOf(request)
	st.acknowledged[op] = true
	switch a := s.cluster.audit; op {
	case api.OpTry:
		if b := reservationOf(request); !a.finished[b] {
			a.prepared[b] = true
		}
	case api.OpConfirm, api.OpCancel:
		b := reservationOf(request)
		a.finished[b] = true
		delete(a.prepared, b)
	default:
	}
}

// checkReport requires a call that is reported as done to have been acknowledged.
func (s *services) checkReport(report *wire.SagaReport, saga *wire.Saga, forward, back api.CallOp) error {
	if report.GetOutcome() != wire.SagaReport_DONE || !sagas.Awaits(saga, report.GetTurn()) {
		return nil
	}
	start, p := saga.GetStart(), saga.GetProgress()
	plan := start.GetPlan().GetSteps()[p.GetStep()]
	url, op := plan.GetAction().GetUrl(), forward
	if p.GetPhase() == wire.SagaProgress_BACKWARD {
		url, op = plan.GetCompensation().GetUrl(), back
	}
	if url == "" {
		return fmt.Errorf("sagas end: a step of %s on the shards is reported as done outside its commit", start.GetName())
	}
	if st := s.steps[stepIDOf(url, start.GetId())]; st == nil || !st.acknowledged[op] {
		return fmt.Errorf("sagas end: %s is reported as done, and no node has read its acknowledgement", url)
	}
	return nil
}

// checkCompensated requires a compensation for every action that may have run, whether or not it did.
func (s *services) checkCompensated(ledger string) {
	for _, id := range slices.SortedFunc(maps.Keys(s.steps), func(a, b stepID) int { return cmp.Compare(a.effect, b.effect) }) {
		if st := s.steps[id]; id.ledger == ledger && st.requests > min(1, st.refusals) && !st.acknowledged[api.OpCompensate] {
			s.cluster.fail("sagas end: step %d of %s was sent %d times and refused %d times, and is not compensated", id.effect, ledger, st.requests, st.refusals)
		}
	}
}
