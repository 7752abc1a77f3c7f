package barrier

import "github.com/decree/decree/internal/sql/xa"

// dialect is the barrier's statements for one kind of database.
type dialect struct {
	schema, claim, read, write, prune string
	// markPruned keeps, in a row of its own, the moment before which rows have been deleted, and mayBePruned holds an age against that.
	// The row has a gid that no call has, and the state that prune spares.
	markPruned, mayBePruned string
	// goesOn is set if a session takes more statements after its transaction has failed.
	goesOn bool
}

// Each prune deletes a batch, so that it holds few locks at a time.
var (
	postgres = dialect{
		// Without the lock, two that find no table at once would both make it. Creating an index
		// waits for every writer even if it exists, so that is left out where the table does.
		// The index has no name of ours, which a renamed table might still hold.
		schema: `DO $$ BEGIN
			PERFORM pg_advisory_xact_lock(hashtext('decree_barrier'));
			CREATE TABLE decree_barrier (
			gid varchar(128), branch_id varchar(128), state varchar(16) NOT NULL DEFAULT 'new',
			first_result bytea, second_result bytea, changed_at timestamptz NOT NULL DEFAULT now(),
			PRIMARY KEY (gid, branch_id));
			CREATE INDEX ON decree_barrier (changed_at);
			EXCEPTION WHEN duplicate_table THEN NULL; END $$`,
		claim: `INSERT INTO decree_barrier (gid, branch_id) VALUES ($1, $2) ON CONFLICT DO NOTHING`,
		read:  `SELECT state, first_result, second_result FROM decree_barrier WHERE gid = $1 AND branch_id = $2 FOR UPDATE`,
		// The caller never sends a call again once it is answered, so a crash must not take the commit back.
		write: `UPDATE decree_barrier SET state = $1, first_result = $2, second_result = $3, changed_at = now()
			WHERE gid = $4 AND branch_id = $5 RETURNING ` + xa.PostgresSynchronous,
		prune: `DELETE FROM decree_barrier WHERE (gid, branch_id) IN (SELECT gid, branch_id FROM decree_barrier
			WHERE changed_at < now() - $1::bigint * interval '1 microsecond' AND state <> 'reserved' LIMIT 1000 FOR UPDATE SKIP LOCKED)`,
		markPruned: `INSERT INTO decree_barrier AS old (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', now() - $1::bigint * interval '1 microsecond')
			ON CONFLICT (gid, branch_id) DO UPDATE SET changed_at = greatest(old.changed_at, excluded.changed_at)`,
		mayBePruned: `SELECT count(*) > 0 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > now() - $1::bigint * interval '1 microsecond'`,
	}
	mysql = dialect{
		goesOn: true,
		schema: `CREATE TABLE IF NOT EXISTS decree_barrier (
			gid varbinary(128), branch_id varbinary(128), state varchar(16) NOT NULL DEFAULT 'new',
			first_result mediumblob, second_result mediumblob, changed_at datetime(6) NOT NULL,
			PRIMARY KEY (gid, branch_id), KEY (changed_at)) ENGINE = InnoDB`,
		// INSERT IGNORE would take a shared lock, and two duplicates would deadlock on making theirs exclusive.
		claim: `INSERT INTO decree_barrier (gid, branch_id, changed_at) VALUES (?, ?, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE state = state`,
		read:  `SELECT state, first_result, second_result FROM decree_barrier WHERE gid = ? AND branch_id = ? FOR UPDATE`,
		write: `UPDATE decree_barrier SET state = ?, first_result = ?, second_result = ?, changed_at = UTC_TIMESTAMP(6)
			WHERE gid = ? AND branch_id = ?`,
		prune: `DELETE FROM decree_barrier WHERE changed_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND AND state <> 'reserved'
			ORDER BY changed_at LIMIT 1000`,
		markPruned: `INSERT INTO decree_barrier (gid, branch_id, state, changed_at) VALUES ('', 'pruned', 'reserved', UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND)
			ON DUPLICATE KEY UPDATE changed_at = GREATEST(changed_at, VALUES(changed_at))`,
		mayBePruned: `SELECT count(*) > 0 FROM decree_barrier WHERE gid = '' AND branch_id = 'pruned' AND changed_at > UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND`,
	}
)
