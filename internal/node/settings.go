package node

import (
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// settingsPoll is how soon a node goes by a change of the settings.
	settingsPoll = 500 * time.Millisecond
	// firstSettingsPoll is short, since calls to services and databases wait for the first answer.
	firstSettingsPoll = 10 * time.Millisecond
)

// followSettings keeps m.settings current. They stay nil at level 1.
func (m *member) followSettings() {
	pause := func() time.Duration {
		if m.hasHeard() {
			return settingsPoll
		}
		return firstSettingsPoll
	}
	for ok := true; ok; ok = pace.Pause(m.life, pause()) {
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
	if m.settings.Load() != nil {
		m.logger.Info("the settings have changed", "settings", latest) // they hold no secret
	}
	m.useSettings(latest)
	m.settings.Store(latest)
}

// useSettings takes nil for a level that has none. The databases come first, since relays wait only for the rules.
func (m *member) useSettings(settings *wire.Settings) {
	m.useResources(settings.GetResources())
	m.caller.SetRules(settings.GetServices())
	if !m.hasHeard() {
		close(m.heard)
	}
}

func (m *member) hasHeard() bool {
	select {
	case <-m.heard:
		return true
	default:
		return false
	}
}

// connected reports whether the node has from the coordinator what it needs to serve.
func (m *member) connected() bool { return m.hasHeard() && m.router.Clock().Fresh() }
