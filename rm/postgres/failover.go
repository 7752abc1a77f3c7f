package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// Heartbeats, forks and positions are all places in the write-ahead log, as numbers.
//
// A branch's position lies behind a record with its xid, and before its commit. So if
// the fork is past the position, the new timeline has not given that xid out again, and
// its status there is the branch's. If not, the commit is lost, and so is the branch
// unless it is still prepared.
//
// A position from a listing is an upper bound. The prepare may lie before the fork though the
// position does not, and the branch's owner may then have committed it on the new timeline.

// A commit that has written nothing waits for no disk and no standby. A message is a write that needs no table or privilege.
// The standby need only have it on disk, so remote_apply is lowered too.
const heartbeatQuery = `SELECT (pg_logical_emit_message(true, 'decree', ''::text) - '0/0')::int8,
	set_config('client_min_messages', 'warning', true), set_config('synchronous_commit', 'on', true)`

// Heartbeat implements database.Dialect.
func (Dialect) Heartbeat(ctx context.Context, conn *sql.Conn) (heartbeat uint64, err error) {
	err = withDriver(conn, func(pg *pgconn.PgConn) error {
		delete(pg.CustomData(), dburl.LastWarning)
		results, err := pg.Exec(ctx, committing(pg, heartbeatQuery)).ReadAll()
		if err != nil {
			return err
		}
		// pg_cancel_backend ends the wait with a mere warning, and the commit succeeds.
		if warning, warned := pg.CustomData()[dburl.LastWarning].(*pgconn.Notice); warned {
			return fmt.Errorf("%w: %s", database.ErrUnacknowledged, warning.Message)
		}
		heartbeat, err = strconv.ParseUint(string(results[0].Rows[0][0]), 10, 64)
		return err
	})
	return heartbeat, err
}

// Progress implements database.Dialect. A prepare is flushed before it is listed.
func (Dialect) Progress(ctx context.Context, conn *sql.Conn) (_ *wire.Landmark, position string, _ error) {
	var now wire.Landmark
	err := conn.QueryRowContext(ctx, "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8, (extract(epoch FROM statement_timestamp()) * 1e6)::int8").
		Scan(&now.Heartbeat, &now.UnixMicros)
	return &now, coordinator.UpperBound + strconv.FormatUint(now.GetHeartbeat()-1, 10), err
}

// A server that was promoted keeps the end of its replay until it restarts. After that, only the history file has it.
// Recovery from a crash leaves one too, but never receives.
const promotionQuery = `SELECT coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::int8, pg_last_wal_receive_lsn() IS NOT NULL,
	coalesce(extract(epoch FROM pg_last_xact_replay_timestamp()) * 1e6, 0)::int8, ` + mayReadHistory

const (
	readFile       = "pg_read_file(text, bigint, bigint, boolean)"
	mayReadHistory = "has_function_privilege('" + readFile + "', 'execute')"
)

// Follow implements database.Dialect.
func (Dialect) Follow(ctx context.Context, conn *sql.Conn, server, previous string) (database.Succession, error) {
	timeline, before := timelineOf(server), timelineOf(previous)
	if timeline < before {
		return database.Succession{}, fmt.Errorf("the server is a former primary: it is on timeline %d, and the cluster has seen timeline %d", timeline, before)
	}
	var s database.Succession
	var replayed uint64
	var promoted, mayRead bool
	var forks map[uint64]uint64
	err := conn.QueryRowContext(ctx, promotionQuery).Scan(&replayed, &promoted, &s.LastCommit, &mayRead)
	if err == nil && mayRead {
		forks, err = readForks(ctx, conn, timeline)
		// A standby may have had nobody to receive from. Its timeline still begins where its replay ended.
		promoted = promoted || slices.Contains(slices.Collect(maps.Values(forks)), replayed)
	}
	switch {
	case timeline == before: // if it was promoted, then beside the last primary, to the same number
		s.Restart, s.Recovered = !promoted, replayed
	case mayRead:
		s.Fork = forks[before]
	case timeline == before+1 && promoted && s.LastCommit != 0: // without that time, nothing shows whose log it replayed
		s.Fork = replayed
	}
	return s, err
}

func timelineOf(server string) uint64 {
	text, _, _ := strings.Cut(server, "/")
	timeline, _ := strconv.ParseUint(text, 16, 32) // xa.PostgresServer wrote it
	return timeline
}

// readForks returns where a timeline's history leaves each of its ancestors.
func readForks(ctx context.Context, conn *sql.Conn, timeline uint64) (map[uint64]uint64, error) {
	const maxBytes = 1 << 20
	var history sql.NullString
	err := conn.QueryRowContext(ctx, "SELECT pg_read_file($1, 0, $2, true)", fmt.Sprintf("pg_wal/%08X.history", timeline), maxBytes).Scan(&history)
	forks := map[uint64]uint64{}
	for line := range strings.Lines(history.String) {
		var parent, high, low uint64
		if _, err := fmt.Sscanf(line, "%d %X/%X", &parent, &high, &low); err == nil {
			forks[parent] = high<<32 | low
		}
	}
	return forks, err
}

// Audit implements database.Dialect.
func (Dialect) Audit(ctx context.Context, conn *sql.Conn, audits []*wire.Audit) (map[*wire.Audit]api.Heuristic_Kind, error) {
	statuses, err := readStatuses(ctx, conn, audits)
	if err != nil {
		return nil, err
	}
	wrong := map[*wire.Audit]api.Heuristic_Kind{}
	for _, audit := range audits {
		if kind, found := Judge(audit, statuses[audit.GetXid()]); found {
			wrong[audit] = kind
		}
	}
	return wrong, nil
}

// What pg_xact_status says, and what stands for an xid that no transaction has ended under.
const (
	committed = "committed"
	aborted   = "aborted"
	unused    = ""
)

// Judge tells what is wrong with a branch that is no longer prepared, from the status of its xid.
func Judge(audit *wire.Audit, status string) (_ api.Heuristic_Kind, wrong bool) {
	position, bound, ok := coordinator.ParsePosition(audit.GetPosition())
	placed := ok && audit.GetFork() != 0
	ownStatus := !audit.GetForked() || placed && position < audit.GetFork()
	switch {
	case !audit.GetCommit():
		return api.Heuristic_by_hand, ownStatus && status == committed
	case !audit.GetForked() && audit.GetXid() != 0 && status == unused: // the server has started from an older copy of its files
		return api.Heuristic_lost, true
	case !audit.GetForked():
		return api.Heuristic_by_hand, status == aborted
	case placed && !ownStatus && !bound:
		return api.Heuristic_lost, true
	case audit.GetXid() != 0 && (status == aborted || status == unused):
		return api.Heuristic_lost, true
	default:
		return api.Heuristic_maybe_lost, !ownStatus
	}
}

// An xid from the future would fail the whole query, but a prepared one may be past the last that has ended. The status is NULL once it is too old.
const statusQuery = `SELECT xid::text, coalesce(pg_xact_status(xid), 'too old') FROM unnest($1::text::xid8[]) AS xid
	WHERE xid < pg_snapshot_xmax(pg_current_snapshot()) OR xid::xid IN (SELECT transaction FROM pg_prepared_xacts)`

func readStatuses(ctx context.Context, conn *sql.Conn, audits []*wire.Audit) (map[uint64]string, error) {
	var xids []string
	for _, audit := range audits {
		if audit.GetXid() != 0 {
			xids = append(xids, strconv.FormatUint(audit.GetXid(), 10))
		}
	}
	var xid uint64
	var status string
	statuses := map[uint64]string{}
	err := database.EachRow(ctx, conn, statusQuery, []any{"{" + strings.Join(xids, ",") + "}"}, []any{&xid, &status}, func() { statuses[xid] = status })
	return statuses, err
}
