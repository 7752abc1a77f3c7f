package coordinator

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

// A step is a verb, an attempt's number, and settings such as name=x. Capital
// letters are participants: A=yes, B=conflict, or C for a member with no vote.
// The step "quota" starts another cluster on the state, as a restore from a backup does.
// An attempt expires after as many seconds as its number, and so does a request.
type step struct {
	verb     string
	number   int64
	settings map[string]string
	votes    []*wire.BranchVote
	refusal  *wire.Refusal
}

func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // 0 if not given
	return n
}

func seconds(n int64) int64 { return n * int64(time.Second) }

func idOf(n int64) *wire.Id { return &wire.Id{Expires: seconds(n)} }

func parseStep(words []string) step {
	s := step{verb: words[0], number: integer(words[1]), settings: map[string]string{}}
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		if s.settings[key] = value; key != strings.ToUpper(key) {
			continue
		}
		vote := &wire.BranchVote{Participant: key, Member: true,
			Value: map[string]wire.BranchVote_Value{"yes": wire.BranchVote_PREPARED, "read-only": wire.BranchVote_READ_ONLY}[value]}
		if cause, refuses := api.Cause_value[value]; refuses {
			vote.Value, s.refusal = wire.BranchVote_REFUSED, &wire.Refusal{Cause: api.Cause(cause)}
		}
		s.votes = append(s.votes, vote)
	}
	s.place()
	return s
}

func (s step) command() *wire.Command {
	id := idOf(s.number)
	var request *wire.Request
	if text := s.settings["request"]; text != "" {
		request = &wire.Request{Id: idOf(integer(text)), Name: s.settings["name"], Body: []byte(s.settings["body"]), Frees: s.settings["frees"] != ""}
		if text := s.settings["reply"]; text != "" {
			request.Reply = fsm.Pack(nil, &api.Answer{Reason: text})
		}
	}
	switch s.verb {
	case "begin":
		return &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: id, Name: s.settings["name"],
			Timeout: seconds(integer(s.settings["timeout"])), Lease: seconds(integer(s.settings["lease"]))}}}
	case "renew":
		return &wire.Command{Kind: &wire.Command_Renew{Renew: &wire.Renew{Attempt: id}}}
	case "vote", "close":
		return &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{
			Attempt: id, Votes: s.votes, Refusal: s.refusal, Close: s.verb == "close", Request: request}}}
	case "abort":
		return &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Request: request}}}
	case "give-up":
		return &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Request: request, Refusal: &wire.Refusal{Cause: api.Cause_refused}}}}
	case "resolve":
		return &wire.Command{Kind: &wire.Command_Resolve{Resolve: &wire.Resolve{Attempts: []*wire.Id{id}}}}
	case "swept":
		report := &wire.Swept{Participant: s.votes[0].GetParticipant(), Commits: uint64(s.number)}
		if report.GetParticipant() == database {
			report.Identity = s.identity()
		}
		if text := s.settings["unfinished"]; text != "" {
			report.Unfinished = []*wire.Id{idOf(integer(text))}
		}
		return &wire.Command{Kind: &wire.Command_Swept{Swept: report}}
	case "configure":
		settings := &wire.Settings{Version: uint64(s.number), Quota: integer(s.settings["quota"]), NameRetention: seconds(integer(s.settings["retention"]))}
		if url := s.settings["url"]; url != "" {
			settings.Resources = []*wire.ResourceUrl{{Name: database, Url: url}}
		}
		return &wire.Command{Kind: &wire.Command_Configure{Configure: settings}}
	case "short":
		return &wire.Command{Kind: &wire.Command_Limit{Limit: &wire.Limits{ShortOfDisk: s.number != 0}}}
	case "quota":
		return &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Cluster: "smaller", Plan: &wire.Plan{Quota: s.number, NameRetention: seconds(20)}}}}
	default:
		return &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: seconds(s.number)}}}
	}
}

func TestScenarios(t *testing.T) {
	fsmtest.Scenarios(t, func(t *testing.T) func([]string) string {
		t.Helper()
		twin := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20, NameRetention: seconds(20)})
		return func(words []string) string {
			switch s := parseStep(words); s.verb {
			case "look":
				return tellAttempt(twin.Machine.Attempt(fsm.IDOf(idOf(s.number))))
			case "name":
				return tellName(twin.Machine.Lookup(&wire.Lookup{Name: words[1]}))
			case "verdict":
				return tellVerdict(twin.Machine, s.number)
			case "recall":
				return tellRecalled(twin.Machine, s.number)
			case "unfinished":
				return cmp.Or(tell(twin.Machine.Lookup(&wire.Lookup{Open: true})), "none")
			case "audits":
				return tellDatabase(twin.Machine)
			case "bind", "unbind", "failover", "restart", "audited", "dismiss":
				if objection := twin.Apply(s.databaseCommand()).GetCoordinator().GetObjection(); objection != "" {
					return objection
				}
				return tellDatabase(twin.Machine)
			case "configure":
				now := twin.Apply(s.command()).GetCoordinator().GetSettings()
				return fmt.Sprintf("version %d: %d bytes, %v", now.GetVersion(), now.GetQuota(), time.Duration(now.GetNameRetention()))
			case "url":
				now := twin.Machine.Settings()
				return fmt.Sprintf("version %d: %q", now.GetVersion(), LoggedURL(now, database).GetUrl())
			case "rows":
				tables := ""
				for key := range twin.Machine.rows.Ascend("", "\xff") {
					tables += key[:1]
				}
				return fmt.Sprintf("%d names of %d bytes; rows %q", twin.Machine.Survey().GetNames(), twin.Machine.requests.names.bytes, tables)
			case "tick":
				return time.Duration(twin.Apply(s.command()).GetCoordinator().GetNow()).String()
			case "until":
				for int64(twin.Machine.Now()) < seconds(s.number) {
					twin.Apply(s.command())
				}
				return ""
			default:
				return tell(twin.Apply(s.command()).GetCoordinator())
			}
		}
	})
}

func tellName(reply *wire.CoordinatorAnswer) string {
	switch latest := reply.GetLatest(); {
	case reply.GetDecision() != nil:
		return tellDecision(reply.GetDecision())
	case latest != nil:
		return fmt.Sprintf("free; %d is %s", latest.GetId().GetExpires()/seconds(1), tellAttempt(latest))
	default:
		return "free"
	}
}

func tell(reply *wire.CoordinatorAnswer) (text string) {
	for i, attempt := range reply.GetAttempts() {
		if i > 0 {
			text += fmt.Sprintf("; %d is ", attempt.GetId().GetExpires()/seconds(1))
		}
		text += tellAttempt(attempt)
	}
	if reply.GetDecision() != nil {
		text += "; the client hears " + tellDecision(reply.GetDecision())
	}
	return text
}

func tellAttempt(attempt *wire.Attempt) string {
	text := strings.ToLower(attempt.GetState().String())
	if attempt.GetSupersededBy() != nil {
		return text + " for " + tellDecision(attempt.GetSupersededBy())
	}
	if attempt.GetRefusal() != nil {
		return text + " (" + attempt.GetRefusal().GetCause().String() + ")"
	}
	for _, vote := range attempt.GetVotes() {
		if VerdictOn(attempt, vote.GetParticipant(), 0) == Commit {
			text += " " + vote.GetParticipant()
		}
	}
	return text
}

func tellDecision(decision *wire.Decision) string {
	outcome := "committed"
	if decision.GetRefusal() != nil {
		outcome = decision.GetRefusal().GetCause().String()
	}
	if len(decision.GetReply()) > 0 {
		var reply api.Answer
		_ = proto.Unmarshal(decision.GetReply(), &reply)
		outcome += " with " + reply.GetReason()
	}
	if decision.GetAttempt().GetExpires() == 0 {
		return outcome + " before" // a name does not keep its attempt
	}
	return fmt.Sprintf("%s of %d", outcome, decision.GetAttempt().GetExpires()/seconds(1))
}
