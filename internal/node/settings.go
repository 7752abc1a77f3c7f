package node

import (
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// settingsPoll is how soon a node goes by a change of the settings.
const settingsPoll = 500 * time.Millisecond

// followSettings keeps m.settings current. They stay nil at level 1.
func (m *member) followSettings() {
	for ok := true; ok; ok = pace.Pause(m.life, settingsPoll) {
		if m.router.Level() < fsm.Level2 {
			continue
		}
		asking, cancel := context.WithTimeout(m.life, introduceTimeout)
		result, _ := m.router.Call(asking, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Settings: true}}})
		cancel()
		if latest := result.GetCoordinator().GetSettings(); latest.GetVersion() > m.settings.Load().GetVersion() {
			m.adoptSettings(latest)
		}
	}
}

// adoptSettings returns once the node goes by them.
func (m *member) adoptSettings(latest *wire.Settings) {
	if m.settings.Load() == nil {
		for _, flag := range m.config.Shape.overruled(latest) {
			m.logger.Warn("a flag counts only at bootstrap, and the cluster has another value; see decree config", "flag", flag)
		}
	}
	m.settings.Store(latest)
}
