"""What the SDK and the nodes agree on: how a branch is named, and a database recognized."""

import base64
import re
import struct

from ._wire import Json
from .errors import Invalid

_PG_IDENTITY = "concat(system_identifier, '/', d.oid)"
_PG_FLAW = (
    "CASE WHEN pg_is_in_recovery() THEN '/standby' "
    "WHEN current_setting('fsync') = 'off' THEN '/fsync=off' ELSE '' END"
)
_PG_SERVER = (
    "CASE WHEN pg_is_in_recovery() THEN '' ELSE "
    "concat(left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), '/', "
    "(extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8) END"
)
# Has the transaction's end wait for the disk and the standbys, whatever the session has chosen.
PG_SYNCHRONOUS = (
    "CASE WHEN current_setting('synchronous_commit') = 'remote_apply' THEN '' "
    "ELSE set_config('synchronous_commit', 'on', true) END"
)
PG_IDENTIFY = (
    f"SELECT {_PG_IDENTITY}, {_PG_FLAW}, current_user::text, {_PG_SERVER}, '1' "
    "FROM pg_control_system(), pg_database d WHERE d.datname = current_database()"
)
# A cancel can end a prepare's wait for a replica with no error, so where there is such a wait a
# node has to confirm the vote.
_PG_CERTAIN = "(current_setting('synchronous_standby_names') = '')::int::text"
_MY_CERTAIN = "IF(0 /*M! OR @@rpl_semi_sync_master_enabled */, '0', '1')"
# The position is behind the branch's writes and before its prepare, so that after a fail-over the
# nodes can tell whether its xid still means it.
PG_STANDING = (
    "SELECT current_user::text, concat(current_setting('decree.branch', true)), "
    "concat(current_user = session_user), concat(pg_current_xact_id_if_assigned()), "
    "concat(pg_postmaster_start_time(), inet_server_port(), "
    f"pg_relation_filepath('pg_catalog.pg_class'), {_PG_FLAW}), {_PG_SERVER}, "
    "CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(pg_current_wal_insert_lsn() - '0/0') END, "
    f"{_PG_CERTAIN}, {PG_SYNCHRONOUS}"
)
# A write to a foreign table takes no xid, but does take a lock.
PG_WRITE_LOCKS = (
    "SELECT count(*)::text FROM pg_locks "
    "WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode <> 'AccessShareLock'"
)

# MariaDB skips a comment for MySQL 8, and MySQL one with an M.
_MY_FLAW = (
    "CASE WHEN CONCAT(@@read_only) NOT IN ('0', 'OFF') THEN '/read_only' "
    "WHEN @@innodb_flush_log_at_trx_commit NOT IN (1, 3) THEN '/innodb_flush_log_at_trx_commit' "
    "/*!80029 WHEN @@log_bin AND @@sync_binlog <> 1 THEN '/sync_binlog' "
    "WHEN NOT @@xa_detach_on_prepare THEN '/xa_detach_on_prepare=OFF' */ ELSE '' END"
)
MY_IDENTIFY = (
    f"SELECT CONCAT(identity, '/', DATABASE()), {_MY_FLAW}, CURRENT_USER(), "
    "CONCAT('' /*M! , @@global.server_id */ /*!80000 , @@server_uuid */), IF(@@log_bin, '1', '0'), "
    "CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout) FROM decree_identity"
)
MY_PREPARED = (
    f"SELECT {_MY_FLAW}, CONCAT('' /*M! , COALESCE(NULLIF(@@last_gtid, ''), 'none') */ "
    "/*!80000 , IF(@@gtid_mode = 'ON', "
    "COALESCE(REGEXP_SUBSTR(@@global.gtid_executed, CONCAT(@@server_uuid, '[^,]*')), ''), '') */), "
    + _MY_CERTAIN
)
# Has MariaDB take a branch from its connection within the prepare, as MySQL does. Otherwise a
# commit that races the connection's end reports success and commits nothing.
MY_DETACH = "/*M! SET STATEMENT pseudo_slave_mode = 1 FOR */ "
MAX_POSITION_BYTES = 256

_VOLATILE = "a crash would lose prepared branches and commits; run: "
_FLAWS = {
    "/standby": "the server is a standby, and the primary is needed",
    "/read_only": "the server is read-only, and the primary is needed",
    "/fsync=off": _VOLATILE + "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();",
    "/innodb_flush_log_at_trx_commit": _VOLATILE + "SET GLOBAL innodb_flush_log_at_trx_commit = 1;",
    "/sync_binlog": _VOLATILE + "SET GLOBAL sync_binlog = 1;",
    "/xa_detach_on_prepare=OFF": "a prepared branch would stay with its connection; "
    "run: SET PERSIST xa_detach_on_prepare = ON;",
}


def check_resource(name: str) -> str:
    """A name that passes needs no escaping in a branch's id."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name):
        raise Invalid(
            f"{name!r:.30} is no resource name: use up to 24 lower-case letters, digits, - and _, "
            "starting with a letter"
        )
    if name == "coordinator" or name.startswith("shard-"):
        raise Invalid(f"{name!r} is the name of a group; give the resource another")
    return name


def gtrid(cluster: str, expires_ns: int, nonce: bytes, coordinator: int = 0) -> str:
    attempt = struct.pack(">Q12sI", expires_ns, nonce, coordinator)
    return f"decree1:{cluster}:{base64.urlsafe_b64encode(attempt).decode()}"


def parse_transaction(transaction: str) -> tuple[int, bytes, int]:
    """Returns an open transaction's expiry, nonce and coordinator."""
    pattern = r"([0-9]{1,9})-([0-9a-f]{1,16})-([0-9a-f]{24})\.[0-9a-f]{1,16}"
    if not isinstance(transaction, str) or not (match := re.fullmatch(pattern, transaction)):
        raise Invalid("the transaction id is not one that begin returned")
    return int(match[2], 16), bytes.fromhex(match[3]), int(match[1])


def objection(resource: Json, identity: str, role: str) -> tuple[str, str] | None:
    """Gives the cause and the reason if the cluster could not finish a connection's branch."""
    name, known, own = resource["name"], resource["identity"], resource.get("role")
    if identity.startswith(known) and (flaw := identity[len(known) :]) in _FLAWS:
        cause = "unavailable" if flaw in ("/standby", "/read_only") else "wrong_resource"
        return cause, f"{name}: {_FLAWS[flaw]}"
    if identity != known:
        return "wrong_resource", (
            f"the connection is to another database ({identity:.80}) than the nodes know as {name} ({known})"
        )
    if own and own != role and role not in resource.get("roles", ()):
        theirs, ours = ('"' + each.replace('"', '""') + '"' for each in (role, own))
        return "wrong_resource", (
            f"the nodes reach {name} as the role {ours}, which cannot finish what {theirs} "
            f"prepares; run: GRANT {theirs} TO {ours};"
        )
    return None
