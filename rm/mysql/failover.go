package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// Progress implements database.Dialect.
func (*Dialect) Progress(ctx context.Context, conn *sql.Conn) (_ *wire.Landmark, position string, err error) {
	var server string
	var now wire.Landmark
	if err = conn.QueryRowContext(ctx, "SELECT "+xa.MySQLServer+", "+xa.MySQLPosition).Scan(&server, &position); err == nil {
		now.Heartbeat, err = readHeartbeat(ctx, conn, server)
	}
	return &now, position, err
}

var errApplying = errors.New("the server takes writes, but is still applying its former source's")

// Follow implements database.Dialect. While the relay log is being applied, a write of a node's can
// stop the applier, and lose all behind it: by taking a GTID's number, or by finishing a branch first.
func (*Dialect) Follow(ctx context.Context, conn *sql.Conn, server, previous string) (database.Succession, error) {
	// A server that has gone back in time has given its heartbeats' numbers out again.
	if err := checkApplied(ctx, conn); err != nil || server == previous {
		return database.Succession{}, err
	}
	fork, err := readHeartbeat(ctx, conn, previous)
	if fork == noHeartbeat {
		fork = 0
	}
	return database.Succession{Fork: fork}, err
}

func checkApplied(ctx context.Context, conn *sql.Conn) error {
	query := "SHOW REPLICA STATUS"
	// Only MariaDB has this count, which needs no privilege.
	switch appliers, err := show(ctx, conn, "SHOW GLOBAL STATUS LIKE 'Slaves_running'"); {
	case err != nil:
		return err
	case len(appliers) > 0 && appliers[0]["Value"] == "0":
		return nil
	case len(appliers) > 0:
		query = "SHOW ALL SLAVES STATUS"
	}
	sources, err := show(ctx, conn, query)
	if err != nil {
		return fmt.Errorf("the node cannot see whether the server has applied its relay log: %w", err)
	}
	for _, s := range sources {
		if s["Replica_SQL_Running"] == "Yes" && (s["Source_Log_File"] != s["Relay_Source_Log_File"] || s["Read_Source_Log_Pos"] != s["Exec_Source_Log_Pos"]) {
			return errApplying
		}
	}
	return nil
}

var modernWords = strings.NewReplacer("Master", "Source", "Slave", "Replica", "master", "source", "slave", "replica")

// show returns a SHOW statement's rows, by column, in MySQL's present words.
func show(ctx context.Context, conn *sql.Conn, statement string) (all []map[string]string, _ error) {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	for err == nil && rows.Next() {
		values, into, row := make([]sql.NullString, len(columns)), make([]any, len(columns)), map[string]string{}
		for i := range values {
			into[i] = &values[i]
		}
		err = rows.Scan(into...)
		for i, column := range columns {
			row[modernWords.Replace(column)] = values[i].String
		}
		all = append(all, row)
	}
	return all, errors.Join(err, rows.Err())
}

// Audit implements database.Dialect. The server keeps no trace of how a branch
// ended. But one whose prepare it has, and that is not listed, has been finished.
func (*Dialect) Audit(ctx context.Context, conn *sql.Conn, audits []*wire.Audit) (map[*wire.Audit]api.Heuristic_Kind, error) {
	wrong := map[*wire.Audit]api.Heuristic_Kind{}
	var applied gtids
	for _, audit := range audits {
		if !audit.GetCommit() || !audit.GetForked() || audit.GetPosition() == xa.NothingLogged {
			continue
		}
		if applied == nil {
			var text string
			if err := conn.QueryRowContext(ctx, appliedQuery).Scan(&text); err != nil {
				return nil, err
			}
			applied, _ = parseGTIDs(text) // what does not parse only makes more look lost
		}
		if position, whole := parseGTIDs(audit.GetPosition()); !whole || !applied.include(position) {
			wrong[audit] = api.Heuristic_maybe_lost
		}
	}
	return wrong, nil
}

const appliedQuery = "SELECT CONCAT_WS(',', NULL /*M! , @@gtid_binlog_state, @@gtid_slave_pos */ /*!80000 , @@global.gtid_executed */)"
