package coordinator

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// resources is the part that knows the SQL databases: which one has each name, which server
// is its primary (failover.go), and how its branches have ended (audit.go).
type resources struct {
	*common
	attempts *attempts

	bindings   map[string]*wire.Binding
	byName     map[string]*resource // every name that is or was bound
	heuristics fsm.Memory[auditKey, *wire.Audit]
}

func newResources(c *common) *resources {
	return &resources{common: c, bindings: map[string]*wire.Binding{}, byName: map[string]*resource{}, heuristics: fsm.NewMemory[auditKey, *wire.Audit]()}
}

func (rs *resources) apply(command *wire.Command) (*wire.Result, error) {
	answer := &wire.CoordinatorAnswer{}
	switch kind := command.GetKind().(type) {
	case *wire.Command_Bind:
		// A node that has not heard of an Unbind would bind the name to a database that no node will reach.
		if name := kind.Bind.GetResource(); kind.Bind.GetUrl() != LoggedURL(rs.settings, name).GetUrl() {
			answer.Objection = "this node has not heard of the latest change to the resource " + name
		} else {
			answer.Bindings = []*wire.Binding{rs.bind(&wire.Binding{Resource: name, Database: kind.Bind.GetDatabase(), Identity: kind.Bind.GetIdentity()})}
		}
	case *wire.Command_Unbind:
		answer.Objection = rs.unbind(kind.Unbind.GetResource())
	case *wire.Command_Audited:
		rs.audited(kind.Audited)
	case *wire.Command_Failover:
		rs.failOver(kind.Failover)
	case *wire.Command_Dismiss:
		answer.Objection = rs.dismiss(fsm.IDOf(kind.Dismiss.GetAttempt()))
	default:
		return nil, nil
	}
	return rs.answer(answer)
}

// bind ties a name to one database. Otherwise recovery might look in
// another, find nothing prepared there, and forget a commit.
func (rs *resources) bind(binding *wire.Binding) *wire.Binding {
	if rs.bindings[binding.GetResource()] == nil {
		rs.bindings[binding.GetResource()] = binding
		rs.resource(binding.GetResource())
	}
	return rs.bindings[binding.GetResource()]
}

// Bindings lists the resources by name.
func (rs *resources) Bindings() []*wire.Binding {
	return slices.SortedFunc(maps.Values(rs.bindings), func(a, b *wire.Binding) int { return cmp.Compare(a.GetResource(), b.GetResource()) })
}

// misplaced refuses a branch that recovery would not find.
func (rs *resources) misplaced(attempt *wire.Attempt, votes []*wire.BranchVote) *wire.Refusal {
	for _, vote := range votes {
		name := vote.GetParticipant()
		if identity := vote.GetIdentity(); identity != "" && identity != rs.bindings[name].GetIdentity() {
			return &wire.Refusal{Cause: api.Cause_wrong_resource, Reason: fmt.Sprintf(
				"the branch is in the database %s, which the cluster does not know as %s", identity, name)}
		}
		// What a former primary prepares may never reach its successor. A vote that
		// stands already has been held against each fail-over since.
		counted := findVote(attempt, name, vote.GetNumber()).GetValue() != wire.BranchVote_NONE
		if server, primary := vote.GetServer(), rs.Primary(name).GetServer(); server != "" && server != primary && !counted {
			return &wire.Refusal{Cause: api.Cause_unavailable, Reason: fmt.Sprintf(
				"%s: the branch is on the server %s, but the nodes last found the primary to be %s; the database may be failing over",
				name, server, cmp.Or(primary, "out of reach"))}
		}
	}
	return nil
}

// LoggedURL is nil for a resource that has none.
func LoggedURL(settings *wire.Settings, name string) *wire.ResourceUrl {
	for _, each := range settings.GetResources() {
		if each.GetName() == name {
			return each
		}
	}
	return nil
}

// unbind drops the URL in the same step, so that recovery has it for as long as the name is bound.
func (rs *resources) unbind(resource string) (objection string) {
	logged := LoggedURL(rs.settings, resource)
	if rs.bindings[resource] == nil && logged == nil {
		return fmt.Sprintf("the cluster knows no resource %q", resource)
	}
	for attempt := range values(rs.attempts.open, rs.attempts.decided, rs.attempts.overdue) {
		for _, vote := range attempt.GetVotes() {
			if vote.GetParticipant() == resource && (Undecided(attempt) || rs.attempts.owed(attempt, vote)) {
				return fmt.Sprintf("transaction %s may still be prepared in %s; a node has to reach that database first",
					fsm.IDOf(attempt.GetId()), resource)
			}
		}
	}
	if logged != nil {
		rs.settings = proto.CloneOf(rs.settings)
		rs.settings.Resources = slices.DeleteFunc(rs.settings.Resources, func(each *wire.ResourceUrl) bool { return each.GetName() == resource })
		rs.settings.Version++
	}
	if rs.bindings[resource] != nil {
		// Its last sweep stays: that is how the commits so far are known to be finished.
		delete(rs.bindings, resource)
		rs.byName[resource].abandon()
	}
	return ""
}

func (rs *resources) describe(answer *wire.CoordinatorAnswer, withHeuristics bool) {
	answer.Bindings = rs.Bindings()
	for _, binding := range answer.GetBindings() {
		answer.Primaries = append(answer.Primaries, rs.Primary(binding.GetResource()))
	}
	if withHeuristics {
		answer.Heuristics = first(maxListedHeuristics, values(rs.heuristics))
		answer.MoreHeuristics = uint32(rs.heuristics.Len() - len(answer.GetHeuristics()))
	}
}

func (rs *resources) bytes() int64 {
	count := rs.heuristics.Len()
	for _, r := range rs.byName {
		count += r.due.Len() + r.confirmed.Len()
	}
	return int64(count) * auditBytes
}

func (rs *resources) snapshot() []iter.Seq[*chunk] {
	head := &chunk{Bindings: rs.Bindings()}
	var due, confirmed []audits
	for _, name := range slices.Sorted(maps.Keys(rs.byName)) {
		r := rs.byName[name]
		head.Primaries, due, confirmed = append(head.Primaries, r.primary), append(due, r.due.Copy()), append(confirmed, r.confirmed.Copy())
	}
	size := func(*wire.Audit) int { return auditBytes }
	return []iter.Seq[*chunk]{oneChunk(head),
		fsm.Map(fsm.Batches(values(due...), size), func(b []*wire.Audit) *chunk { return &chunk{Audits: b} }),
		fsm.Map(fsm.Batches(values(confirmed...), size), func(b []*wire.Audit) *chunk { return &chunk{Confirmed: b} }),
		fsm.Map(fsm.Batches(values(rs.heuristics.Copy()), size), func(b []*wire.Audit) *chunk { return &chunk{Heuristics: b} })}
}

func (rs *resources) restore(from *chunk) error {
	for _, binding := range from.GetBindings() {
		rs.bind(binding)
	}
	for _, primary := range from.GetPrimaries() {
		rs.resource(primary.GetResource()).primary = primary
	}
	for _, audit := range from.GetAudits() {
		rs.resource(audit.GetResource()).due.Set(branchOf(audit), audit)
	}
	for _, audit := range from.GetConfirmed() {
		rs.resource(audit.GetResource()).confirmed.Set(branchOf(audit), audit)
	}
	for _, audit := range from.GetHeuristics() {
		rs.heuristics.Set(keyOf(audit), audit)
	}
	return nil
}
