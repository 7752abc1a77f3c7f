package mysql

import (
	"context"
	"database/sql"
	"slices"
	"strings"
)

// MariaDB waits for a semi-synchronous replica on the thread that leads a group commit. A KILL of that
// session ends the wait of the whole group, and every commit in it reports success. The only trace
// is the count of commits that went unacknowledged. MySQL's wait cannot be killed.
const (
	unacknowledgedQuery = `SELECT CONCAT('' /*M! , (SELECT variable_value FROM information_schema.session_status
		WHERE variable_name = 'Rpl_semi_sync_master_no_tx') */)`
	// A server that has turned asynchronous, as its settings allow, counts every commit.
	waitsQuery = `SELECT MAX(variable_value = 'ON') AND (@@rpl_semi_sync_master_wait_no_slave OR MAX(variable_value NOT IN ('ON', '0')))
		FROM information_schema.session_status WHERE variable_name IN ('Rpl_semi_sync_master_status', 'Rpl_semi_sync_master_clients')`
)

// countsKilledWaits is false for a MariaDB that may count a killed wait as acknowledged, which leaves no trace at all.
func countsKilledWaits(text string) bool {
	version := parseVersion(text)
	since := func(first ...int) bool { return slices.Compare(version, first) >= 0 }
	return !strings.Contains(text, "MariaDB") || since(11, 4, 2) || since(10, 11, 8) && !since(11) || since(10, 6, 18) && !since(10, 7)
}

// untilAcknowledged repeats a write until no wait for a replica was cut short meanwhile.
func untilAcknowledged(ctx context.Context, conn *sql.Conn, write func() error) error {
	var before, after string
	if err := conn.QueryRowContext(ctx, unacknowledgedQuery).Scan(&before); err != nil {
		return err
	}
	for ; ; before = after {
		if err := write(); err != nil {
			return err
		}
		if err := conn.QueryRowContext(ctx, unacknowledgedQuery).Scan(&after); err != nil || after == before {
			return err
		}
		var waits bool
		if err := conn.QueryRowContext(ctx, waitsQuery).Scan(&waits); err != nil || !waits {
			return err
		}
	}
}
