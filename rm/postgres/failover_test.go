package postgres

import (
	"testing"

	"github.com/decree/decree/internal/wire"
)

func TestWhatAnXIDsStatusSaysOfItsBranch(t *testing.T) {
	const sound, byHand, lost, maybe = "", "by_hand", "lost", "maybe_lost"
	statuses := [...]string{committed, aborted, unused, "too old"}
	for what, c := range map[string]struct {
		audit *wire.Audit
		// By status, for a commit and for a rollback.
		commit, rollback [len(statuses)]string
	}{
		"on the same server": {&wire.Audit{Xid: 7, Position: "50"}, [...]string{sound, byHand, lost, sound}, [4]string{byHand}},
		"before the fork":    {&wire.Audit{Xid: 7, Position: "50", Forked: true, Fork: 51}, [...]string{sound, lost, lost, sound}, [4]string{byHand}},
		"at the fork":        {&wire.Audit{Xid: 7, Position: "50", Forked: true, Fork: 50}, [...]string{lost, lost, lost, lost}, [4]string{}},
		"listed before it":   {&wire.Audit{Xid: 7, Position: "<=50", Forked: true, Fork: 51}, [...]string{sound, lost, lost, sound}, [4]string{byHand}},
		"listed after it":    {&wire.Audit{Xid: 7, Position: "<=50", Forked: true, Fork: 50}, [...]string{maybe, lost, lost, maybe}, [4]string{}},
		"an unknown fork":    {&wire.Audit{Xid: 7, Position: "50", Forked: true}, [...]string{maybe, lost, lost, maybe}, [4]string{}},
		"no position":        {&wire.Audit{Xid: 7, Forked: true, Fork: 51}, [...]string{maybe, lost, lost, maybe}, [4]string{}},
	} {
		for i, status := range statuses {
			for commit, want := range map[bool]string{true: c.commit[i], false: c.rollback[i]} {
				c.audit.Commit = commit
				if got := verdict(c.audit, status); got != want {
					t.Errorf("%s, commit=%t, status %q: got %q, want %q", what, commit, status, got, want)
				}
			}
		}
	}
	// Without an xid there is no status.
	for audit, want := range map[*wire.Audit]string{
		{Commit: true}:               sound,
		{Commit: true, Forked: true}: maybe,
		{Commit: true, Forked: true, Position: "50", Fork: 51}: sound,
		{Commit: true, Forked: true, Position: "50", Fork: 50}: lost,
	} {
		if got := verdict(audit, unused); got != want {
			t.Errorf("%v: got %q, want %q", audit, got, want)
		}
	}
}

func verdict(audit *wire.Audit, status string) string {
	if kind, wrong := Judge(audit, status); wrong {
		return kind.String()
	}
	return ""
}
