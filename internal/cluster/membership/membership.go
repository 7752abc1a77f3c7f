// Package membership carries changes of the roster out: it gets them into the
// coordinator's log, and has each group's leader move its group accordingly.
// Package fsm/roster decides where the groups belong.
//
// Nobody drives a change. Every leader holds its group against the roster, again
// and again, so one that is interrupted goes on under the next.
package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// Server serves the calls about the roster on a replica of the coordinator.
type Server struct {
	Log   replica.Log
	State *replica.State[coordinator.Machine]
}

// Takes implements route.Handler.
func (Server) Takes(call *wire.Call) bool {
	return call.GetRoster() != nil || call.GetCommand().GetMemberChange().GetKind() != nil
}

// Serve implements route.Server.
func (s Server) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if call.GetCommand().GetMemberChange().GetKind() != nil {
		return s.Log.Propose(ctx, call.GetCommand())
	}
	return replica.Query(ctx, s.Log, s.State, func(m coordinator.Machine) *wire.Result {
		latest, _ := m.Roster()
		return &wire.Result{Roster: &wire.RosterAnswer{Roster: latest}}
	})
}

// Latest returns the roster as it is now.
func Latest(ctx context.Context, router *route.Router) (*wire.Roster, error) {
	result, err := router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Roster{Roster: &wire.Call_Empty{}}})
	return result.GetRoster().GetRoster(), err
}

// Objection is why a change will not be made.
type Objection string

func (o Objection) Error() string { return string(o) }

// Change makes the change that choose asks for, given the latest roster, until
// it asks for none. A change counts only against the roster that it was chosen for.
func Change(ctx context.Context, router *route.Router, choose func(*wire.Roster) (*wire.MemberChange, error)) (*wire.Roster, error) {
	latest, err := Latest(ctx, router)
	var doubt error
	for err == nil {
		var change *wire.MemberChange
		if change, err = choose(latest); change == nil || err != nil {
			break
		}
		change.Version = latest.GetVersion()
		result, newDoubt, failure := router.Change(ctx, &wire.Call{Group: route.Coordinator,
			Kind: &wire.Call_Command{Command: &wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}}}})
		if failure != nil {
			return latest, failure
		}
		answer := result.GetRoster()
		doubt = cmp.Or(doubt, newDoubt)
		if latest = answer.GetRoster(); answer.GetObjection() == "" {
			break
		}
		if answer.GetObjection() != roster.Outdated {
			err = Objection(answer.GetObjection())
		}
	}
	if objection, refused := errors.AsType[Objection](err); refused && doubt != nil {
		return latest, fmt.Errorf("%w, and the next was refused: %s", doubt, string(objection))
	}
	return latest, err
}

func changeMembers(ctx context.Context, router *route.Router, change *wire.MemberChange) error {
	_, err := router.Command(ctx, route.Coordinator, &wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}})
	return err
}

// Moved has the layout show a move, unless it does.
func Moved(ctx context.Context, router *route.Router, move *wire.Move, doubt int64) error {
	return changeMembers(ctx, router, &wire.MemberChange{Kind: &wire.MemberChange_Moved_{Moved: &wire.MemberChange_Moved{Move: move, Doubt: doubt}}})
}

// Claim gives an invitation to a newcomer's directory. The answer's roster shows whether there was one.
func Claim(ctx context.Context, router *route.Router, newcomer *wire.Member) (*wire.RosterAnswer, error) {
	latest, err := Change(ctx, router, func(r *wire.Roster) (*wire.MemberChange, error) {
		if member := roster.Member(r, newcomer.GetNode()); member == nil || member.GetDirectory() != "" {
			return nil, nil
		}
		return &wire.MemberChange{Kind: &wire.MemberChange_Claim{Claim: newcomer}}, nil
	})
	if objection, ok := errors.AsType[Objection](err); ok {
		return &wire.RosterAnswer{Roster: latest, Objection: string(objection)}, nil
	}
	return &wire.RosterAnswer{Roster: latest}, err
}

// Announce tells the cluster a member's address, unless it knows.
func Announce(ctx context.Context, router *route.Router, self *wire.Member) (*wire.Roster, error) {
	return Change(ctx, router, func(r *wire.Roster) (*wire.MemberChange, error) {
		if member := roster.Member(r, self.GetNode()); member.GetDirectory() != self.GetDirectory() || member.GetAddress() == self.GetAddress() {
			return nil, nil
		}
		return &wire.MemberChange{Kind: &wire.MemberChange_Announce{Announce: self}}, nil
	})
}
