// The barrier's statements. They are those of client/barrier, which explains them, so that services of any language can share the table.
import type { DatabaseKind } from './sql/database.js';
import { postgresSynchronous } from './sql/xa.js';

export const barrierSql: Record<DatabaseKind, Record<'schema' | 'claim' | 'read' | 'write' | 'prune' | 'markPruned' | 'mayBePruned', string>> = {
  postgres: {
    schema: `DO $$ BEGIN
      PERFORM pg_advisory_xact_lock(hashtext('decree_barrier'));
      CREATE TABLE decree_barrier (
        gid varchar(128), branch_id varchar(128), state varchar(16) NOT NULL DEFAULT 'new',
        first_result bytea, second_result bytea, changed_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (gid, branch_id));
      CREATE INDEX ON decree_barrier (changed_at);
      EXCEPTION WHEN duplicate_table THEN NULL; END $$`,
    claim: 'INSERT INTO decree_barrier (gid, branch_id) VALUES ($1, $2) ON CONFLICT DO NOTHING',
    read: 'SELECT state, first_result, second_result FROM decree_barrier WHERE gid = $1 AND branch_id = $2 FOR UPDATE',
    write: `UPDATE decree_barrier SET state = $1, first_result = $2, second_result = $3, changed_at = now()
      WHERE gid = $4 AND branch_id = $5 RETURNING ${postgresSynchronous}`,
    prune: `DELETE FROM decree_barrier WHERE (gid, branch_id) IN (SELECT gid, branch_id FROM decree_barrier
      WHERE changed_at < now() - $1::bigint * interval '1 microsecond' AND state <> 'reserved' LIMIT 1000 FOR UPDATE SKIP LOCKED)`,
    markPruned: `INSERT INTO decree_barrier AS old (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', now() - $1::bigint * interval '1 microsecond')
      ON CONFLICT (gid, branch_id) DO UPDATE SET changed_at = greatest(old.changed_at, excluded.changed_at)`,
    mayBePruned: "SELECT 1 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > now() - $1::bigint * interval '1 microsecond'",
  },
  mysql: {
    schema: `CREATE TABLE IF NOT EXISTS decree_barrier (
      gid varbinary(128), branch_id varbinary(128), state varchar(16) NOT NULL DEFAULT 'new',
      first_result mediumblob, second_result mediumblob, changed_at datetime(6) NOT NULL,
      PRIMARY KEY (gid, branch_id), KEY (changed_at)) ENGINE = InnoDB`,
    claim: 'INSERT INTO decree_barrier (gid, branch_id, changed_at) VALUES (?, ?, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE state = state',
    read: 'SELECT state, first_result, second_result FROM decree_barrier WHERE gid = ? AND branch_id = ? FOR UPDATE',
    write: 'UPDATE decree_barrier SET state = ?, first_result = ?, second_result = ?, changed_at = UTC_TIMESTAMP(6) WHERE gid = ? AND branch_id = ?',
    prune: "DELETE FROM decree_barrier WHERE changed_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND AND state <> 'reserved' ORDER BY changed_at LIMIT 1000",
    markPruned: `INSERT INTO decree_barrier (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND)
      ON DUPLICATE KEY UPDATE changed_at = GREATEST(changed_at, VALUES(changed_at))`,
    mayBePruned: "SELECT 1 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND",
  },
};
