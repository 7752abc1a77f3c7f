package resize

import (
	"cmp"
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const decidersPoll = 500 * time.Millisecond

// KeepDeciders has the names spread over as many deciding groups as the settings or the
// number of nodes ask for, whenever the coordinator's replica leads and until the context ends.
func KeepDeciders(ctx context.Context, log replica.Log, state *replica.State[coordinator.Machine], replicas int) {
	replica.WhileLeading(ctx, log, func(term context.Context) {
		for pace.Pause(term, decidersPoll) {
			var members *wire.Roster
			var settings *wire.Settings
			state.View(func(m coordinator.Machine) { members, _ = m.Roster(); settings = m.Settings() })
			own := roster.ReplicaSet(members, route.Coordinator)
			wanted := cmp.Or(uint32(settings.GetDeciders()), layout.DecidersFor(len(own.GetWanted()), replicas))
			if roster.Level(members) >= fsm.Level2 && own.GetChanging() == 0 && wanted != max(1, members.GetLayout().GetWantedDeciders()) {
				change := &wire.MemberChange{Version: members.GetVersion(), Kind: &wire.MemberChange_Resize_{Resize: &wire.MemberChange_Resize{Deciders: wanted}}}
				_, _ = log.Propose(term, &wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}}) // or else next time
			}
		}
	})
}

// CopySettings logs the coordinator's settings in another deciding group, whenever its replica leads and until the context ends.
func CopySettings(ctx context.Context, log replica.Log, state *replica.State[coordinator.Machine], clock *route.Clock, latest func() *wire.Settings) {
	replica.WhileLeading(ctx, log, func(term context.Context) {
		for pace.Pause(term, decidersPoll/2) {
			if settings := latest(); settings.GetVersion() > replica.Local(state, coordinator.Machine.Settings).GetVersion() {
				_, _ = log.Propose(term, &wire.Command{Now: int64(clock.Seen()), Kind: &wire.Command_Configure{Configure: settings}}) // or else next time
			}
		}
	})
}
