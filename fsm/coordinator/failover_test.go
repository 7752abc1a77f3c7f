package coordinator

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// The steps for databases are about the resource D, which is the database east unless one
// says in=west. Their number is the epoch in which they were made. A list is as 3,4.
const database = "D"

func (s step) identity() string { return cmp.Or(s.settings["in"], "east") }

func (s step) count(setting string) uint64 { return uint64(integer(s.settings[setting])) }

func (s step) branches(setting string) (ids []*wire.BranchId) {
	for number := range strings.FieldsFuncSeq(s.settings[setting], func(r rune) bool { return r == ',' }) {
		ids = append(ids, &wire.BranchId{Attempt: idOf(integer(number))})
	}
	return ids
}

// place says where the vote of D was prepared.
func (s step) place() {
	for _, vote := range s.votes {
		if vote.GetParticipant() == database && vote.GetValue() == wire.BranchVote_PREPARED {
			vote.Identity, vote.Server, vote.Position, vote.Xid = s.identity(), s.settings["on"], s.settings["at"], s.count("xid")
		}
	}
}

func (s step) databaseCommand() *wire.Command {
	switch s.verb {
	case "bind":
		return &wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: database, Identity: s.identity(), Url: s.settings["url"]}}}
	case "unbind":
		return &wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: database}}}
	case "dismiss":
		return &wire.Command{Kind: &wire.Command_Dismiss{Dismiss: &wire.Dismiss{Attempt: idOf(s.number)}}}
	case "failover", "restart":
		return &wire.Command{Kind: &wire.Command_Failover{Failover: &wire.Failover{Resource: database, Identity: s.identity(), Epoch: uint64(s.number),
			Server: s.settings["to"], Restart: s.verb == "restart", Fork: s.count("fork"), Recovered: s.count("recovered"), Prepared: s.branches("prepared"), Position: s.settings["at"]}}}
	default:
		report := &wire.Audited{Resource: database, Epoch: uint64(s.number), Heartbeat: s.count("heartbeat"), Window: seconds(integer(s.settings["window"]))}
		for _, id := range s.branches("ended") {
			report.Agreed = append(report.Agreed, &wire.Audit{Resource: database, Branch: id})
		}
		for _, id := range s.branches("lost") {
			report.Heuristics = append(report.Heuristics, &wire.Audit{Resource: database, Branch: id, Commit: true,
				Kind: api.Heuristic_Kind(api.Heuristic_Kind_value[cmp.Or(s.settings["as"], "lost")])})
		}
		return &wire.Command{Kind: &wire.Command_Audited{Audited: report}}
	}
}

func tellDatabase(s *State) string {
	primary, r := s.Primary(database), s.byName[database]
	parts := []string{fmt.Sprintf("epoch %d on %s", primary.GetEpoch(), cmp.Or(primary.GetServer(), "no server"))}
	for audit := range values(r.due) {
		text := fmt.Sprintf("%d due", audit.GetBranch().GetAttempt().GetExpires()/seconds(1))
		if audit.GetPosition() != "" {
			text += " at " + audit.GetPosition()
		}
		if audit.GetForked() {
			text += fmt.Sprintf(" against fork %d", audit.GetFork())
		}
		parts = append(parts, text)
	}
	for audit := range values(r.confirmed) {
		parts = append(parts, fmt.Sprintf("%d confirmed", audit.GetBranch().GetAttempt().GetExpires()/seconds(1)))
	}
	for audit := range values(s.heuristics) {
		parts = append(parts, fmt.Sprintf("%d %v", audit.GetBranch().GetAttempt().GetExpires()/seconds(1), audit.GetKind()))
	}
	if primary.GetForgotten() > 0 {
		parts = append(parts, fmt.Sprintf("forgotten up to %d", primary.GetForgotten()/seconds(1)))
	}
	return strings.Join(parts, "; ")
}

func tellVerdict(s *State, attempt int64) string {
	verdict := s.Verdict(database, fsm.BranchID{Attempt: fsm.IDOf(idOf(attempt))})
	return map[Verdict]string{Wait: "wait", Commit: "commit", RollBack: "roll back", Hold: "hold"}[verdict]
}

// tellRecalled is what those who ask hear of an attempt, and of its branches 0 and 1 in D.
func tellRecalled(s *State, number int64) string {
	attempt := s.Lookup(&wire.Lookup{Attempts: []*wire.Id{idOf(number)}}).GetAttempts()[0]
	text := tellAttempt(attempt)
	for branch := range uint64(2) {
		if Held(attempt, s.Primary(database), fsm.BranchID{Attempt: fsm.IDOf(idOf(number)), Number: branch}) {
			text += fmt.Sprintf("; branch %d is held", branch)
		}
	}
	return text
}

func TestOnlyARestartKeepsTheLastHeartbeat(t *testing.T) {
	for restart, want := range map[bool]uint64{true: 20, false: 0} {
		s := New()
		s.bind(&wire.Binding{Resource: database})
		s.failOver(&wire.Failover{Resource: database, Server: "s1"})
		s.audited(&wire.Audited{Resource: database, Epoch: 1, Heartbeat: 20})
		s.failOver(&wire.Failover{Resource: database, Epoch: 1, Server: "s2", Restart: restart})
		if got := s.Primary(database).GetHeartbeat(); got != want {
			t.Errorf("with restart=%t the heartbeat is %d, want %d", restart, got, want)
		}
	}
}

func TestAFormerPrimarySharesOnlyTheLogUpToTheFork(t *testing.T) {
	s := New()
	s.bind(&wire.Binding{Resource: database})
	s.failOver(&wire.Failover{Resource: database, Server: "s1", Now: &wire.Landmark{Heartbeat: 5, UnixMicros: 1}})
	s.failOver(&wire.Failover{Resource: database, Epoch: 1, Server: "s2", Fork: 10, Now: &wire.Landmark{Heartbeat: 30, UnixMicros: 2}})
	if since := s.Primary(database).GetSince(); since.GetHeartbeat() != 10 || since.GetUnixMicros() != 2 {
		t.Errorf("the landmark is %v, want the fork at the time of the first listing", since)
	}
}
