package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
)

type settings struct {
	version, role, standbyNames, commit string
	versionNumber, maxPrepared          int
	maxConnections, standbys            int
	fsync, mayReadHistory               bool
}

func readSettings(ctx context.Context, conn *sql.Conn) (s settings, err error) {
	err = conn.QueryRowContext(ctx, `SELECT current_setting('server_version'), current_user::text,
		current_setting('synchronous_standby_names'), current_setting('synchronous_commit'),
		current_setting('server_version_num')::int, current_setting('max_prepared_transactions')::int,
		current_setting('max_connections')::int, (SELECT count(*) FROM pg_stat_replication),
		current_setting('fsync')::bool, `+mayReadHistory).
		Scan(&s.version, &s.role, &s.standbyNames, &s.commit, &s.versionNumber, &s.maxPrepared, &s.maxConnections, &s.standbys, &s.fsync, &s.mayReadHistory)
	return s, err
}

// Diagnose implements database.Dialect.
func (d Dialect) Diagnose(ctx context.Context, conn *sql.Conn, primary bool) []*api.Finding {
	s, err := readSettings(ctx, conn)
	if err != nil {
		return []*api.Finding{database.Finding("settings", false, err.Error(), "")}
	}
	durability := fmt.Sprintf("fsync: %t, synchronous_commit: %s", s.fsync, s.commit)
	if s.commit != "on" && s.commit != "remote_apply" {
		durability += " (on for Decree's work)"
	}
	findings := []*api.Finding{
		database.Finding("version", s.versionNumber >= oldestVersion, "PostgreSQL "+s.version, "upgrade to 13 or later"),
		database.Finding("max_prepared_transactions", s.maxPrepared > 0, fmt.Sprint(s.maxPrepared),
			fmt.Sprintf("ALTER SYSTEM SET max_prepared_transactions = %d; then restart PostgreSQL", 2*s.maxConnections)),
		database.Finding("durability", s.fsync, durability, "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();"),
		d.checkRoles(ctx, conn, s.role),
		checkIdentityQuery(ctx, conn),
	}
	if !primary {
		return findings
	}
	if !s.mayReadHistory && s.standbys > 0 {
		findings = append(findings, &api.Finding{Check: "fail-over", Ok: true,
			Detail: "if a promoted standby restarts before a node reaches it, all recent commits are reported as maybe lost",
			Mend:   "for an exact report, though this allows reading the whole data directory: GRANT EXECUTE ON FUNCTION " + readFile + " TO " + xa.QuoteRole(s.role) + ";"})
	}
	return append(findings, d.checkReplication(ctx, conn, s))
}

func (d Dialect) checkRoles(ctx context.Context, conn *sql.Conn, own string) *api.Finding {
	roles, err := d.Roles(ctx, conn)
	switch {
	case err != nil:
		return database.Finding("privileges", false, err.Error(), "")
	case len(roles) == 0:
		return database.Finding("privileges", true, fmt.Sprintf("%q is a superuser", own), "")
	default:
		return &api.Finding{Check: "privileges", Ok: true, Detail: fmt.Sprintf("%q can finish the branches of %s", own, strings.Join(roles, ", ")),
			Mend: fmt.Sprintf("for another role: GRANT role TO %s;", xa.QuoteRole(own))}
	}
}

// The roles that an application could prepare branches as.
const barredQuery = `SELECT rolname::text FROM pg_roles WHERE (rolcanlogin OR rolname = current_user) AND pg_has_role(oid, ` + maySetRole + `)
	AND has_database_privilege(oid, current_database(), 'connect') AND NOT has_function_privilege(oid, 'pg_control_system()', 'execute') ORDER BY 1`

func checkIdentityQuery(ctx context.Context, conn *sql.Conn) *api.Finding {
	const check = "identity query"
	barred, err := database.Texts(ctx, conn, barredQuery)
	if err != nil {
		return database.Finding(check, false, err.Error(), "")
	}
	if len(barred) == 0 {
		return database.Finding(check, true, "allowed to every role whose branches the node can finish", "")
	}
	detail := "pg_control_system() is not allowed to " + strings.Join(barred, ", ")
	for i, role := range barred {
		barred[i] = xa.QuoteRole(role)
	}
	return database.Finding(check, false, detail, "GRANT EXECUTE ON FUNCTION pg_control_system() TO "+strings.Join(barred, ", ")+";")
}

// checkReplication comes last, since a write that waits for ever ends the connection.
func (d Dialect) checkReplication(ctx context.Context, conn *sql.Conn, s settings) *api.Finding {
	finding := &api.Finding{Check: "replication", Ok: true, Detail: "no standby is connected"}
	switch {
	case s.standbyNames != "":
		finding.Detail = fmt.Sprintf("synchronous to %s, with %d connected", s.standbyNames, s.standbys)
	case s.standbys > 0:
		finding.Detail = fmt.Sprintf("asynchronous, with %d connected; a fail-over can split transactions, which are then reported", s.standbys)
		finding.Mend = "to lose none, set synchronous_standby_names"
	}
	if _, err := d.Heartbeat(ctx, conn); ctx.Err() != nil {
		return database.Finding("replication", false, finding.GetDetail()+", but a commit is not acknowledged in time",
			"bring the standby back, or take it out of synchronous_standby_names")
	} else if err != nil {
		return database.Finding("replication", false, "the node cannot write a heartbeat: "+err.Error(),
			"allow "+xa.QuoteRole(s.role)+" to write, and to execute pg_logical_emit_message")
	}
	return finding
}
