package client

import (
	"strconv"

	"github.com/decree/decree/internal/sql/xa"
)

// guardQuery is standingQuery for a prepare that is sent right behind it. It fails unless all is as in
// the connection's memo, so that nothing is prepared where the nodes would not find it or could not finish it.
// A primary keeps its timeline for as long as it runs, so the memo's server holds too.
const guardQuery = `SELECT pg_current_xact_id_if_assigned(), pg_current_wal_insert_lsn() - '0/0', ` + xa.PostgresCertain + `, ` + xa.PostgresSynchronous + `,
	(CASE WHEN current_setting('decree.branch', true) = 'open' AND pg_current_xact_id_if_assigned() IS NOT NULL
		AND current_user = session_user AND current_user::text = $1::text AND ` + standing + ` = $2::text
	THEN '0' ELSE 'harmless: Decree checks this branch in a round trip of its own' END)::int`

// guardSavepoint keeps the branch's work if the guard fails.
const guardSavepoint = "SAVEPOINT decree_guard"

// prepareAtOnce checks and prepares a branch in one round trip. Unless it has tried the prepare, the branch is as it was.
func (b *Branch) prepareAtOnce() (tried bool, _ error) {
	pipeline, ok := b.conn.(xa.Pipeline)
	if !ok || !pipeline.Wrote() {
		return false, nil
	}
	memo := pipeline.Memo()
	if memo.Standing == "" || memo.Failed || xa.Admit(b.resource, memo.Identity, memo.Role) != nil {
		return false, nil
	}
	row, done, err := pipeline.Between(b.unit.ctx, guardSavepoint, guardQuery, []string{memo.Role, memo.Standing}, b.id.Prepare(b.database))
	// If a pooler's error hides a prepare that took place, the full check finds no transaction, and recovery rolls the branch back.
	switch state, _ := xa.ErrorCodes(err); {
	case state != "" && done == 0:
		return false, nil // the transaction has failed or ended, and the full check says how
	case state != "" && done == 1:
		memo.Failed = true
		return false, b.conn.Exec(b.unit.ctx, "ROLLBACK TO "+guardSavepoint)
	case err != nil:
		return true, err
	}
	b.vote.Identity, b.vote.Server, b.vote.Position, b.vote.Certain = memo.Identity, memo.Server, row[1], row[2] == "1"
	b.vote.Xid, err = strconv.ParseUint(row[0], 10, 64)
	return true, err
}
