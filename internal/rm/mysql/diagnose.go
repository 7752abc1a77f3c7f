package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/rm/database"
	"github.com/decree/decree/internal/xa"
)

// Diagnose implements database.Dialect.
func (*Dialect) Diagnose(ctx context.Context, conn *sql.Conn) []*api.Finding {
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
	var identity, role string
	if err := conn.QueryRowContext(ctx, xa.IdentityQuery(api.Database_mysql)).Scan(&identity, &role); err != nil {
		findings = append(findings, database.Finding("decree_identity", false, err.Error(),
			"USE `"+strings.ReplaceAll(name, "`", "``")+"`; "+createIdentity+"; INSERT INTO decree_identity VALUES (1, UUID()); GRANT SELECT ON decree_identity TO "+account+";"))
	}
	return findings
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
	version := make([]int, 3)
	_, err := fmt.Sscanf(text, "%d.%d.%d", &version[0], &version[1], &version[2])
	return database.Finding("version", err == nil && slices.Compare(version, oldest) >= 0,
		fmt.Sprintf("%s %d.%d.%d", product, version[0], version[1], version[2]),
		fmt.Sprintf("upgrade to %d.%d.%d or later", oldest[0], oldest[1], oldest[2]))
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
