package xa

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/decree/decree/api"
)

// Flaw is a state of a server, or of a connection, in which no branch may be prepared.
// The identity query gives it behind the identity, so that every caller is refused.
type Flaw string

// The flaws. Of several, a query gives the first.
const (
	Standby    Flaw = "/standby"
	ReadOnly   Flaw = "/read_only"
	NoFsync    Flaw = "/fsync=off"
	LazyRedo   Flaw = "/innodb_flush_log_at_trx_commit"
	LazyBinlog Flaw = "/sync_binlog"
	NoDetach   Flaw = "/xa_detach_on_prepare=OFF"
)

var flawReasons = map[Flaw]string{
	Standby:    "the server is a standby, and the primary is needed",
	ReadOnly:   "the server is read-only, and the primary is needed",
	NoFsync:    "a crash would lose prepared branches and commits, since fsync is off; run: ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();",
	LazyRedo:   "a crash would lose prepared branches and commits; run: SET GLOBAL innodb_flush_log_at_trx_commit = 1;",
	LazyBinlog: "a crash would lose prepared branches and commits; run: SET GLOBAL sync_binlog = 1;",
	NoDetach:   "a prepared branch would stay with its connection; run: SET PERSIST xa_detach_on_prepare = ON;",
}

func (f Flaw) Error() string { return flawReasons[f] }

// NotPrimary reports whether the server takes no writes.
func (f Flaw) NotPrimary() bool { return f == Standby || f == ReadOnly }

// Volatile reports whether the server may lose what it has acknowledged.
func (f Flaw) Volatile() bool { return f == NoFsync || f == LazyRedo || f == LazyBinlog }

// The parts of the queries. MariaDB skips a comment for MySQL 8, and MySQL one with an M.
const (
	postgresIdentity = "concat(system_identifier, '/', d.oid)"
	postgresFrom     = " FROM pg_control_system(), pg_database d WHERE d.datname = current_database()"
	// PostgresFlaw is an expression.
	PostgresFlaw = "CASE WHEN pg_is_in_recovery() THEN '" + string(Standby) +
		"' WHEN current_setting('fsync') = 'off' THEN '" + string(NoFsync) + "' ELSE '' END"
	// PostgresServer is the timeline and the moment of the start. Every promotion changes the one, and every copy of the files the other.
	PostgresServer = "CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), '/', " +
		"(extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8) END"
	// PostgresSynchronous has this transaction's end wait for the disk and for the synchronous standbys, whatever the session has chosen.
	PostgresSynchronous = "CASE WHEN current_setting('synchronous_commit') = 'remote_apply' THEN '' ELSE set_config('synchronous_commit', 'on', true) END"
	// PostgresCertain is 1 if a prepare's success can be taken at its word. With a synchronous standby it cannot:
	// anybody's pg_cancel_backend ends the wait with a mere warning, which many drivers hide. A node then confirms the vote.
	PostgresCertain = "(current_setting('synchronous_standby_names') = '')::int::text"

	mysqlIdentity = "CONCAT(identity, '/', DATABASE())"
	mysqlFrom     = " FROM decree_identity"
	// MySQLReadOnly is a condition. The setting is a number, a word, or one of several words.
	MySQLReadOnly = "CONCAT(@@read_only) NOT IN ('0', 'OFF')"
	// MariaDB's prepare does not rest on the binary log, so sync_binlog matters only to MySQL.
	mysqlFlaw = "CASE WHEN " + MySQLReadOnly + " THEN '" + string(ReadOnly) +
		"' WHEN @@innodb_flush_log_at_trx_commit NOT IN (1, 3) THEN '" + string(LazyRedo) +
		"' /*!80029 WHEN @@log_bin AND @@sync_binlog <> 1 THEN '" + string(LazyBinlog) +
		"' WHEN NOT @@xa_detach_on_prepare THEN '" + string(NoDetach) + "' */ ELSE '' END"
	// MySQLServer is an id that no two servers of one topology share.
	MySQLServer = "CONCAT('' /*M! , @@global.server_id */ /*!80000 , @@server_uuid */)"
	// MySQLPosition is the GTIDs that the server has logged: MariaDB's last of each domain, or MySQL's of its own making.
	MySQLPosition = "CONCAT('' /*M! , @@gtid_binlog_pos */ " + mysqlOwnGTIDs + ")"
	mysqlOwnGTIDs = "/*!80000 , IF(@@gtid_mode = 'ON', COALESCE(REGEXP_SUBSTR(@@global.gtid_executed, CONCAT(@@server_uuid, '[^,]*')), ''), '') */"
	// NothingLogged is the position of a MariaDB branch whose connection has written nothing to the binary log.
	// No fail-over can lose such a branch.
	NothingLogged = "none"
)

// MySQLPreparedQuery gives the flaw, the position, and the like of [PostgresCertain], just after a prepare.
// MariaDB knows the prepare's own GTID, which no other connection's can be mistaken for. A KILL of any
// session in the same group commit can end its wait for a semi-synchronous replica, with no error.
const MySQLPreparedQuery = "SELECT " + mysqlFlaw + ", CONCAT('' /*M! , COALESCE(NULLIF(@@last_gtid, ''), '" + NothingLogged + "') */ " + mysqlOwnGTIDs + "), " +
	"IF(0 /*M! OR @@rpl_semi_sync_master_enabled */, '0', '1')"

// MaxPositionBytes bounds what a vote has logged. A longer position is left out.
const MaxPositionBytes = 256

// IdentityQuery returns the query of api.Resource.identity_query.
//
// MariaDB has no id that stays with its data, so for it and for MySQL a node
// stores a random one in the database. A standby or replica has its primary's.
func IdentityQuery(database api.Database) string {
	if database == api.Database_mysql {
		return "SELECT CONCAT(" + mysqlIdentity + ", " + mysqlFlaw + "), CURRENT_USER()" + mysqlFrom
	}
	return "SELECT concat(" + postgresIdentity + ", " + PostgresFlaw + "), current_user::text" + postgresFrom
}

const mysqlServerSelect = "SELECT " + mysqlIdentity + ", " + mysqlFlaw + ", CURRENT_USER(), " + MySQLServer + ", IF(@@log_bin, '1', '0')"

// MySQLSessionQuery gives the columns of [ServerQuery], and then one with the session's time-outs for row and table locks.
const MySQLSessionQuery = mysqlServerSelect + ", CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout)" + mysqlFrom

// ServerQuery gives a connection's identity, its flaw, its role, its server, and 1 if that may have replicas.
func ServerQuery(database api.Database) string {
	if database == api.Database_mysql {
		return mysqlServerSelect + mysqlFrom
	}
	return "SELECT " + postgresIdentity + ", " + PostgresFlaw + ", current_user::text, " + PostgresServer + ", '1'" + postgresFrom
}

// Admit tells why the cluster could not finish a branch on a connection, given
// the two columns of the identity query there. The error may wrap a Flaw.
func Admit(resource *api.Resource, identity, role string) error {
	if rest, same := strings.CutPrefix(identity, resource.GetIdentity()); same && flawReasons[Flaw(rest)] != "" {
		return fmt.Errorf("%s: %w", resource.GetName(), Flaw(rest))
	}
	if identity != resource.GetIdentity() {
		return fmt.Errorf("the connection is to another database (%.80s) than the nodes know as %s (%s)",
			identity, resource.GetName(), resource.GetIdentity())
	}
	if own := resource.GetRole(); own != "" && own != role && !slices.Contains(resource.GetRoles(), role) {
		return fmt.Errorf("the nodes reach %s as the role %q, which cannot finish what %.80q prepares; run: GRANT %s TO %s;",
			resource.GetName(), own, role, QuoteRole(role), QuoteRole(own))
	}
	return nil
}

// QuoteRole makes an identifier of a PostgreSQL role's name.
func QuoteRole(role string) string { return `"` + strings.ReplaceAll(role, `"`, `""`) + `"` }

var mysqlError = regexp.MustCompile(`\bError (\d+) \((\w{5})\): `)

// ErrorCodes returns the SQLSTATE of a database's error, and MySQL's number for
// it. Both are empty for an error that is not the server's. MySQL's driver
// tells them only through its own type or its text, and the SDK links no driver.
func ErrorCodes(err error) (state, number string) {
	type stateError interface {
		error
		SQLState() string
	}
	if server, ok := errors.AsType[stateError](err); ok {
		return server.SQLState(), ""
	}
	if match := mysqlError.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return match[2], match[1]
	}
	return "", ""
}
