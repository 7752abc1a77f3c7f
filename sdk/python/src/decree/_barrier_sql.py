"""The barrier's statements. Its table is the same in every SDK."""

from dataclasses import dataclass

from ._xa import PG_SYNCHRONOUS

_ROW = "WHERE gid = %s AND branch_id = %s"
READ = f"SELECT state, first_result, second_result FROM decree_barrier {_ROW} FOR UPDATE"
_WRITE = "UPDATE decree_barrier SET state = %s, first_result = %s, second_result = %s, changed_at ="
_MARK = "(gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved',"
_MARKED = "SELECT count(*) FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at >"
_PG_AGO = "now() - %s::bigint * interval '1 microsecond'"
_MY_AGO = "UTC_TIMESTAMP(6) - INTERVAL %s MICROSECOND"


@dataclass(frozen=True)
class Statements:
    schema: str
    claim: str
    write: str
    prune: str
    """Deletes a batch, so that it holds few locks at a time."""
    mark_pruned: str
    """Keeps, in a row of its own, the moment before which rows have been deleted."""
    may_be_pruned: str


DIALECTS = {
    "postgres": Statements(
        # Without the lock, two that find no table at once would both make it.
        schema="""DO $$ BEGIN
            PERFORM pg_advisory_xact_lock(hashtext('decree_barrier'));
            CREATE TABLE decree_barrier (
                gid varchar(128), branch_id varchar(128), state varchar(16) NOT NULL DEFAULT 'new',
                first_result bytea, second_result bytea,
                changed_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (gid, branch_id));
            CREATE INDEX ON decree_barrier (changed_at);
            EXCEPTION WHEN duplicate_table THEN NULL; END $$""",
        claim="INSERT INTO decree_barrier (gid, branch_id) VALUES (%s, %s) ON CONFLICT DO NOTHING",
        # An answered call is never sent again, so a crash must not take the commit back.
        write=f"{_WRITE} now() {_ROW} RETURNING {PG_SYNCHRONOUS}",
        prune="DELETE FROM decree_barrier WHERE (gid, branch_id) IN (SELECT gid, branch_id "
        f"FROM decree_barrier WHERE changed_at < {_PG_AGO} AND state <> 'reserved' "
        "LIMIT 1000 FOR UPDATE SKIP LOCKED)",
        mark_pruned=f"INSERT INTO decree_barrier AS old {_MARK} {_PG_AGO}) ON CONFLICT "
        "(gid, branch_id) DO UPDATE SET changed_at = greatest(old.changed_at, excluded.changed_at)",
        may_be_pruned=f"{_MARKED} {_PG_AGO}",
    ),
    "mysql": Statements(
        schema="""CREATE TABLE IF NOT EXISTS decree_barrier (
            gid varbinary(128), branch_id varbinary(128), state varchar(16) NOT NULL DEFAULT 'new',
            first_result mediumblob, second_result mediumblob, changed_at datetime(6) NOT NULL,
            PRIMARY KEY (gid, branch_id), KEY (changed_at)) ENGINE = InnoDB""",
        # INSERT IGNORE would take a shared lock, on which two duplicates would deadlock.
        claim="INSERT INTO decree_barrier (gid, branch_id, changed_at) "
        "VALUES (%s, %s, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE state = state",
        write=f"{_WRITE} UTC_TIMESTAMP(6) {_ROW}",
        prune=f"DELETE FROM decree_barrier WHERE changed_at < {_MY_AGO} AND state <> 'reserved' "
        "ORDER BY changed_at LIMIT 1000",
        mark_pruned=f"INSERT INTO decree_barrier {_MARK} {_MY_AGO}) "
        "ON DUPLICATE KEY UPDATE changed_at = GREATEST(changed_at, VALUES(changed_at))",
        may_be_pruned=f"{_MARKED} {_MY_AGO}",
    ),
}
