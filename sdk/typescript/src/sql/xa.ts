// What the SDK and the nodes must agree on: how a branch is named and driven, and how a database is recognized.
// internal/sql/xa is the original, and has the reason for each part.
import type * as wire from '../wire.js';
import type { DatabaseKind } from './database.js';

export function attemptOf(expires: bigint, nonce: Buffer, coordinator: number): string {
  const attempt = Buffer.alloc(24);
  attempt.writeBigInt64BE(expires);
  nonce.copy(attempt, 8);
  attempt.writeUInt32BE(coordinator, 20);
  return attempt.toString('base64url');
}

/** A branch's id as it stands in a statement. Its parts are checked, and so need no escaping. */
export function literalOf(kind: DatabaseKind, cluster: string, attempt: string, resource: string, number: bigint): string {
  return `'decree1:${cluster}:${attempt}${kind === 'mysql' ? "','" : ':'}${resource}:${number.toString(16)}'`;
}

export const isResourceName = (name: string): boolean => /^(?!coordinator$|shard-)[a-z][a-z0-9_-]{0,23}$/.test(name);

/** MariaDB has to let go of the branch within the prepare, or a commit from elsewhere can report success and commit nothing. */
export const prepare = (kind: DatabaseKind, id: string): string => (
  kind === 'mysql' ? `/*M! SET STATEMENT pseudo_slave_mode = 1 FOR */ XA PREPARE ${id}` : `PREPARE TRANSACTION ${id}`);

export function finish(kind: DatabaseKind, id: string, commit: boolean): string {
  const verb = commit ? 'COMMIT' : 'ROLLBACK';
  return kind === 'mysql' ? `XA ${verb} ${id}` : `${verb} PREPARED ${id}`;
}

/** The codes with which a database says that it has no such branch. */
export const goneCodes = ['42704', '1397', '1402'];

const lost = 'a crash would lose prepared branches and commits';
const flaws = new Map([
  ['/standby', 'the server is a standby, and the primary is needed'],
  ['/read_only', 'the server is read-only, and the primary is needed'],
  ['/fsync=off', `${lost}, since fsync is off; run: ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();`],
  ['/innodb_flush_log_at_trx_commit', `${lost}; run: SET GLOBAL innodb_flush_log_at_trx_commit = 1;`],
  ['/sync_binlog', `${lost}; run: SET GLOBAL sync_binlog = 1;`],
  ['/xa_detach_on_prepare=OFF', 'a prepared branch would stay with its connection; run: SET PERSIST xa_detach_on_prepare = ON;'],
]);

/** Why the cluster could not finish a branch on a connection, if it could not. */
export function objection(resource: wire.Resource, identity: string, role: string): { why: string; flaw?: string } | undefined {
  const flaw = identity.startsWith(resource.identity) ? identity.slice(resource.identity.length) : '';
  const reason = flaws.get(flaw);
  if (reason !== undefined) return { why: `${resource.name}: ${reason}`, flaw };
  if (identity !== resource.identity) {
    return { why: `the connection is to another database (${identity.slice(0, 80)}) than the nodes know as ${resource.name} (${resource.identity})` };
  }
  if (resource.role === '' || resource.role === role || resource.roles.includes(role)) return undefined;
  const [theirs, ours] = [resource.role, role].map((name) => `"${name.replaceAll('"', '""')}"`) as [string, string];
  return { why: `the nodes reach ${resource.name} as the role ${theirs}, which cannot finish what ${ours} prepares; run: GRANT ${ours} TO ${theirs};` };
}

const postgresFlaw = "CASE WHEN pg_is_in_recovery() THEN '/standby' WHEN current_setting('fsync') = 'off' THEN '/fsync=off' ELSE '' END";
const postgresServer = "CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), '/', "
  + '(extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8) END';
/** Has this transaction's end wait for the disk and the synchronous standbys, whatever the session has chosen. */
export const postgresSynchronous = "CASE WHEN current_setting('synchronous_commit') = 'remote_apply' THEN '' ELSE set_config('synchronous_commit', 'on', true) END";

const mysqlFlaw = "CASE WHEN CONCAT(@@read_only) NOT IN ('0', 'OFF') THEN '/read_only' WHEN @@innodb_flush_log_at_trx_commit NOT IN (1, 3) THEN '/innodb_flush_log_at_trx_commit' "
  + "/*!80029 WHEN @@log_bin AND @@sync_binlog <> 1 THEN '/sync_binlog' WHEN NOT @@xa_detach_on_prepare THEN '/xa_detach_on_prepare=OFF' */ ELSE '' END";
const mysqlServer = "CONCAT('' /*M! , @@global.server_id */ /*!80000 , @@server_uuid */)";
const mysqlPosition = "CONCAT('' /*M! , COALESCE(NULLIF(@@last_gtid, ''), 'none') */ /*!80000 , IF(@@gtid_mode = 'ON', "
  + "COALESCE(REGEXP_SUBSTR(@@global.gtid_executed, CONCAT(@@server_uuid, '[^,]*')), ''), '') */)";

/** The identity, the flaw, the role, the server, whether that may have replicas, and MySQL's lock time-outs. */
export const serverQuery: Record<DatabaseKind, string> = {
  postgres: `SELECT concat(system_identifier, '/', d.oid), ${postgresFlaw}, current_user::text, ${postgresServer}, '1'
    FROM pg_control_system(), pg_database d WHERE d.datname = current_database()`,
  mysql: `SELECT CONCAT(identity, '/', DATABASE()), ${mysqlFlaw}, CURRENT_USER(), ${mysqlServer}, IF(@@log_bin, '1', '0'),
    CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout) FROM decree_identity`,
};

// A cancel can end a prepare's wait for a replica with no error, so where there is such a wait a node has to confirm the vote.
const postgresCertain = "(current_setting('synchronous_standby_names') = '')::int::text";
const mysqlCertain = "IF(0 /*M! OR @@rpl_semi_sync_master_enabled */, '0', '1')";

/** The flaw, the position and the vote's certainty, just after a prepare. */
export const mysqlPreparedQuery = `SELECT ${mysqlFlaw}, ${mysqlPosition}, ${mysqlCertain}`;
export const maxPositionBytes = 256;

/** The role, whether the transaction is still the branch, whether the role is the session's, the xid, the running server and database, and the vote's server, position and certainty. */
export const postgresStandingQuery = `SELECT current_user::text, concat(current_setting('decree.branch', true)), concat(current_user = session_user),
  concat(pg_current_xact_id_if_assigned()),
  concat(pg_postmaster_start_time(), inet_server_port(), pg_relation_filepath('pg_catalog.pg_class'), ${postgresFlaw}),
  ${postgresServer}, CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(pg_current_wal_insert_lsn() - '0/0') END, ${postgresCertain}, ${postgresSynchronous}`;

/** A write to a foreign table takes no xid, but does take a lock. */
export const postgresWriteLocksQuery = "SELECT count(*)::text FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode <> 'AccessShareLock'";
