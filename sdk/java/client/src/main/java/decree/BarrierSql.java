package decree;

/** The barrier's statements. They are those of client/barrier, which explains them, so that services of any language can share the table. */
record BarrierSql(boolean postgres, String schema, String claim, String write, String prune, String markPruned, String mayBePruned) {
  static final String READ = "SELECT state, first_result, second_result FROM decree_barrier WHERE gid = ? AND branch_id = ? FOR UPDATE";

  static final BarrierSql POSTGRES = new BarrierSql(true, """
      DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('decree_barrier'));
        CREATE TABLE decree_barrier (
          gid varchar(128), branch_id varchar(128), state varchar(16) NOT NULL DEFAULT 'new',
          first_result bytea, second_result bytea, changed_at timestamptz NOT NULL DEFAULT now(),
          PRIMARY KEY (gid, branch_id));
        CREATE INDEX ON decree_barrier (changed_at);
      EXCEPTION WHEN duplicate_table THEN NULL; END $$""",
      "INSERT INTO decree_barrier (gid, branch_id) VALUES (?, ?) ON CONFLICT DO NOTHING",
      "UPDATE decree_barrier SET state = ?, first_result = ?, second_result = ?, changed_at = now() WHERE gid = ? AND branch_id = ? RETURNING "
          + PostgresBranch.SYNCHRONOUS, """
      DELETE FROM decree_barrier WHERE (gid, branch_id) IN (SELECT gid, branch_id FROM decree_barrier
      WHERE changed_at < now() - ? * interval '1 microsecond' AND state <> 'reserved' LIMIT 1000 FOR UPDATE SKIP LOCKED)""", """
      INSERT INTO decree_barrier AS old (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', now() - ? * interval '1 microsecond')
      ON CONFLICT (gid, branch_id) DO UPDATE SET changed_at = greatest(old.changed_at, excluded.changed_at)""",
      "SELECT 1 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > now() - ? * interval '1 microsecond'");

  static final BarrierSql MYSQL = new BarrierSql(false, """
      CREATE TABLE IF NOT EXISTS decree_barrier (
        gid varbinary(128), branch_id varbinary(128), state varchar(16) NOT NULL DEFAULT 'new',
        first_result mediumblob, second_result mediumblob, changed_at datetime(6) NOT NULL,
        PRIMARY KEY (gid, branch_id), KEY (changed_at)) ENGINE = InnoDB""",
      "INSERT INTO decree_barrier (gid, branch_id, changed_at) VALUES (?, ?, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE state = state",
      "UPDATE decree_barrier SET state = ?, first_result = ?, second_result = ?, changed_at = UTC_TIMESTAMP(6) WHERE gid = ? AND branch_id = ?",
      "DELETE FROM decree_barrier WHERE changed_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND AND state <> 'reserved' "
          + "ORDER BY changed_at LIMIT 1000", """
      INSERT INTO decree_barrier (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND)
      ON DUPLICATE KEY UPDATE changed_at = GREATEST(changed_at, VALUES(changed_at))""",
      "SELECT 1 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND");
}
