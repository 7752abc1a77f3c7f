package database

import (
	"context"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

func (a *Agent) diagnose(ctx context.Context, bound string, primary *wire.Primary) []*api.Finding {
	ctx, raw, giveBack, err := a.borrowAny(ctx)
	if err == nil {
		defer giveBack()
		err = raw.PingContext(ctx)
	}
	if err != nil {
		return []*api.Finding{Finding("reachable", false, strings.Join(strings.Fields(err.Error()), " "),
			"start the database, or have one of its servers take writes, or fix its password, or its URL with decree resource set")}
	}
	findings := []*api.Finding{a.checkConnecting(ctx)}
	writable := false
	if conn, err := a.inspect(ctx, raw); err != nil {
		findings = append(findings, Finding("identity", false, err.Error(), "mend the other checks"))
	} else {
		identity, server := a.checkIdentity(conn, bound), a.checkPrimary(ctx, conn, primary.GetServer())
		findings, writable = append(findings, identity, server), identity.GetOk() && server.GetOk()
	}
	findings = append(findings, a.reserve.check(ctx, raw)...)
	return append(findings, a.dialect.Diagnose(ctx, raw, writable)...)
}

// checkConnecting shows now what the connections in the pool hide until they end, such as a rotation gone wrong.
func (a *Agent) checkConnecting(ctx context.Context) *api.Finding {
	if a.reserve == nil || !a.reserve.poolIsFull() {
		fresh := a.db.Another()
		defer fresh.Close()
		if err := fresh.PingContext(ctx); err != nil {
			return Finding("reachable", false, "open connections work, but a new one fails: "+strings.Join(strings.Fields(err.Error()), " "),
				"fix its password, or its URL with decree resource set, or let the database take more connections")
		}
	}
	return Finding("reachable", true, a.db.Kind.String(), "")
}

func (a *Agent) checkIdentity(conn *Conn, bound string) *api.Finding {
	switch {
	case bound == "":
		return Finding("identity", false, "the name is not bound to a database yet", "mend the other checks; the node then binds it")
	case conn.identity != bound:
		return Finding("identity", false, conn.check(bound).Error(),
			"point the URL at that database, with decree resource set; if it was replaced for good, run decree resource forget --force "+a.name)
	default:
		return Finding("identity", true, bound, "")
	}
}

func (a *Agent) checkPrimary(ctx context.Context, conn *Conn, primary string) *api.Finding {
	const fix = "point the URL at the primary, or at a list of hosts that has it, with decree resource set"
	if conn.flaw.NotPrimary() {
		return Finding("primary", false, conn.flaw.Error(), fix)
	}
	if primary != "" && conn.server != primary {
		if _, err := a.dialect.Follow(ctx, conn.Conn, conn.server, primary); err != nil {
			return Finding("primary", false, err.Error(), fix)
		}
	}
	return Finding("primary", true, "server "+conn.server, "")
}
