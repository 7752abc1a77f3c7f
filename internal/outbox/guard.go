package outbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// guardBackoff is the pause between two looks at a table's guard.
var guardBackoff = pace.Backoff{First: time.Second, Max: 5 * time.Minute}

// admit is diagnose for a relay that is being added. If only the table's guard is missing, it tries to create that.
func (m Dependencies) admit(ctx context.Context, plan *wire.RelayPlan, existing []*wire.RelayPlan) []*api.Finding {
	findings := m.diagnose(ctx, plan, existing)
	others := slices.DeleteFunc(slices.Clone(findings), func(f *api.Finding) bool { return f.GetCheck() == source.GuardCheck && !f.GetOk() })
	if len(others) == len(findings) || failures(others) != "" {
		return findings
	}
	if slices.ContainsFunc(existing, func(other *wire.RelayPlan) bool { return proto.Equal(other, plan) }) {
		return others // it runs already, and nothing changes
	}
	table, err := source.OpenTable(plan, m.Catalog)
	if err != nil {
		return findings
	}
	defer table.Close()
	if guard(ctx, table) != nil {
		return findings // their fix is for an account that may
	}
	return others
}

func guard(ctx context.Context, table *source.Table) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return table.Guard(ctx)
}

// keepGuarded gives a guard to a table that has none: one that was added by force or by an earlier release, or made anew.
// The relay delivers either way, since stopping would save none of the events that it cannot see.
func keepGuarded(ctx context.Context, table *source.Table, logger *slog.Logger) {
	warned := false
	for look := 0; ctx.Err() == nil; look++ {
		err := guard(ctx, table)
		if errors.Is(err, source.ErrUnguarded) && !warned && ctx.Err() == nil {
			warned = true
			logger.Warn("an outbox table has no guard; see decree doctor", "error", line(err.Error()))
		}
		pace.Pause(ctx, guardBackoff.Delay(look))
	}
}
