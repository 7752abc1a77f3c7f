package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
)

// Diagnose implements database.Dialect.
func (d *Dialect) Diagnose(ctx context.Context, conn *sql.Conn, primary bool) []*api.Finding {
	var user, name, flush, syncBinlog string
	var binlog bool
	var others sql.NullString
	err := conn.QueryRowContext(ctx, `SELECT CURRENT_USER(), DATABASE(), @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog,
		(SELECT GROUP_CONCAT(table_name) FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB')`).
		Scan(&user, &name, &flush, &binlog, &syncBinlog, &others)
	if err != nil {
		return []*api.Finding{database.Finding("settings", false, err.Error(), "")}
	}
	account := "'" + strings.Replace(user, "@", "'@'", 1) + "'"
	findings := []*api.Finding{
		checkVersion(ctx, conn),
		checkDetach(ctx, conn),
		database.Finding("durability", (flush == "1" || flush == "3") && (!binlog || syncBinlog == "1"),
			fmt.Sprintf("innodb_flush_log_at_trx_commit: %s, log_bin: %t, sync_binlog: %s", flush, binlog, syncBinlog),
			"SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL sync_binlog = 1; and the same in the server's option file"),
		database.Finding("engines", !others.Valid, "tables that cannot roll back: "+cmp.Or(others.String, "none"),
			"ALTER TABLE ... ENGINE=InnoDB for each that a transaction writes"),
		checkPrivileges(ctx, conn, account),
	}
	use := "USE `" + strings.ReplaceAll(name, "`", "``") + "`; "
	allowHeartbeat := createHeartbeat + "; GRANT SELECT, INSERT, UPDATE ON decree_heartbeat TO " + account + ";"
	var identity, role string
	if err := conn.QueryRowContext(ctx, xa.IdentityQuery(api.Database_mysql)).Scan(&identity, &role); err != nil {
		fix := use + createIdentity + "; INSERT INTO decree_identity VALUES (1, UUID()); GRANT SELECT ON decree_identity TO " + account + ";"
		if binlog {
			fix += " " + allowHeartbeat
		}
		findings = append(findings, database.Finding("decree_identity", false, err.Error(), fix))
	}
	if binlog {
		findings = append(findings, checkPromotion(ctx, conn, account))
	}
	if !primary {
		return findings
	}
	findings = append(findings, checkReplication(ctx, conn, binlog))
	// This comes last, since a write that waits for ever ends the connection.
	heartbeat := database.Finding("heartbeat", true, "the node's writes are acknowledged", "")
	if _, err := d.Heartbeat(ctx, conn); missing(err) {
		heartbeat = database.Finding("heartbeat", false, "the node cannot write to decree_heartbeat, so no commit is forgotten, no event is relayed, and no vote counts that a node has to confirm",
			use+allowHeartbeat)
	} else if err != nil {
		heartbeat = database.Finding("heartbeat", false, "a write is not acknowledged: "+err.Error(), "see that the server takes writes, and that its replica is in reach")
	}
	return append(findings, heartbeat)
}

func checkPromotion(ctx context.Context, conn *sql.Conn, account string) *api.Finding {
	if err := checkApplied(ctx, conn); err != nil && !errors.Is(err, errApplying) {
		privilege := "REPLICATION CLIENT"
		if strings.Contains(err.Error(), "SLAVE MONITOR") {
			privilege = "SLAVE MONITOR"
		}
		return database.Finding("fail-over", false, err.Error(), "GRANT "+privilege+" ON *.* TO "+account+";")
	}
	return database.Finding("fail-over", true, "the node can tell when a promoted replica has applied its relay log", "")
}

func checkReplication(ctx context.Context, conn *sql.Conn, binlog bool) *api.Finding {
	if !binlog {
		return database.Finding("replication", true, "none: the binary log is off", "")
	}
	values := map[string]string{}
	for _, what := range []string{"VARIABLES", "STATUS"} {
		rows, err := show(ctx, conn, "SHOW GLOBAL "+what+" WHERE Variable_name LIKE 'rpl_semi_sync%' OR Variable_name IN ('gtid_mode', 'version')")
		if err != nil {
			return database.Finding("replication", false, err.Error(), "try again")
		}
		for _, row := range rows {
			values[strings.TrimPrefix(modernWords.Replace(strings.ToLower(row["Variable_name"])), "rpl_semi_sync_source_")] = row["Value"]
		}
	}
	return judgeReplication(values)
}

func judgeReplication(values map[string]string) *api.Finding {
	finding := &api.Finding{Check: "replication", Ok: true, Mend: "to lose none, use semi-synchronous replication with AFTER_SYNC and a long time-out",
		Detail: "asynchronous, if there is a replica; a fail-over can split transactions, which are then reported"}
	if values["enabled"] == "ON" {
		finding = database.Finding("replication", values["status"] == "ON", fmt.Sprintf("semi-synchronous (%s) with %s connected, and asynchronous after %s ms without an answer",
			values["wait_point"], values["clients"], values["timeout"]), "it has turned asynchronous; bring a replica back")
		if finding.GetOk() && values["wait_no_replica"] == "OFF" { // MariaDB's status stays ON
			finding = database.Finding("replication", values["clients"] != "0", finding.GetDetail()+", or at once with no replica",
				"it has turned asynchronous; bring a replica back")
		}
		if version := values["version"]; finding.GetOk() && !countsKilledWaits(version) {
			finding = database.Finding("replication", false, finding.GetDetail()+"; after a KILL, "+version+" may pass a prepare off as acknowledged",
				"upgrade to 10.6.18, 10.11.8, 11.4.2 or later")
		}
	}
	if mode, mysql := values["gtid_mode"]; mysql && mode != "ON" {
		finding.Detail += "; without gtid_mode, every fail-over reports its last commits as maybe lost"
	}
	return finding
}

// Older servers lose a prepared branch at a disconnect (MariaDB), or in a crash
// with the binary log on (MySQL).
func checkVersion(ctx context.Context, conn *sql.Conn) *api.Finding {
	var text string
	if err := conn.QueryRowContext(ctx, "SELECT VERSION()").Scan(&text); err != nil {
		return database.Finding("version", false, err.Error(), "try again")
	}
	product, oldest := "MySQL", []int{8, 0, 30}
	if strings.Contains(text, "MariaDB") {
		product, oldest = "MariaDB", []int{10, 5, 2}
	}
	version := parseVersion(text)
	return database.Finding("version", slices.Compare(version, oldest) >= 0,
		fmt.Sprintf("%s %d.%d.%d", product, version[0], version[1], version[2]),
		fmt.Sprintf("upgrade to %d.%d.%d or later", oldest[0], oldest[1], oldest[2]))
}

// parseVersion has 0 for each number that it cannot read.
func parseVersion(text string) []int {
	version := make([]int, 3)
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &version[0], &version[1], &version[2])
	return version
}

func checkDetach(ctx context.Context, conn *sql.Conn) *api.Finding {
	var on bool // MariaDB skips the comment; there the prepare itself asks for it
	if err := conn.QueryRowContext(ctx, "SELECT /*!80029 @@xa_detach_on_prepare AND */ TRUE").Scan(&on); err != nil {
		return database.Finding("detach", false, err.Error(), "try again")
	}
	return database.Finding("detach", on, fmt.Sprint("a prepared branch leaves its connection: ", on), "SET PERSIST xa_detach_on_prepare = ON;")
}

func checkPrivileges(ctx context.Context, conn *sql.Conn, account string) *api.Finding {
	if _, err := recoverIDs(ctx, conn); err != nil {
		return database.Finding("privileges", false, err.Error(), "GRANT XA_RECOVER_ADMIN ON *.* TO "+account+";")
	}
	return database.Finding("privileges", true, account+" can finish branches", "")
}
