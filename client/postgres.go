package client

import (
	"errors"
	"strconv"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// standingQuery gives the role, whether the transaction is still the
// branch, whether the role is the session's own, the xid, and the running server
// and database. Those two have one identity, which costs more to read. A file's path
// holds the database's oid, and so tells it from an earlier one of the same name.
//
// Then come the vote's server, position and certainty. The position is behind the branch's
// writes and before its prepare, so that after a fail-over the nodes can tell whether its xid still means it.
const standingQuery = `SELECT current_user::text, concat(current_setting('decree.branch', true)), concat(current_user = session_user),
	concat(pg_current_xact_id_if_assigned()),
	` + standing + `, ` + xa.PostgresServer + `, CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(pg_current_wal_insert_lsn() - '0/0') END,
	` + xa.PostgresCertain + `, ` + xa.PostgresSynchronous

const standing = `concat(pg_postmaster_start_time(), inet_server_port(), pg_relation_filepath('pg_catalog.pg_class'), ` + xa.PostgresFlaw + `)`

// A write to a foreign table takes no xid, but does take a lock.
const writeLocksQuery = `SELECT count(*)::text FROM pg_locks
	WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode <> 'AccessShareLock'`

// wrapUpPostgres fills the vote in. In a failed transaction, PREPARE TRANSACTION
// and COMMIT roll back and report no error; a query does report one.
func (b *Branch) wrapUpPostgres() *failure {
	ctx := b.unit.ctx
	var role, marker, sameRole, xid, server, certain string
	err := b.conn.QueryRow(ctx, standingQuery, &role, &marker, &sameRole, &xid, &server, &b.vote.Server, &b.vote.Position, &certain, new(string))
	if err != nil && b.lastErr != nil {
		err = b.lastErr
	}
	switch {
	case err != nil:
		return b.unit.diagnose(b.id.Resource, err)
	case marker != "open":
		err := errors.New(b.id.Resource + ": a statement ended the transaction; what came before it is outside Decree's control")
		return newFailure(api.Cause_refused, err, err.Error())
	}
	b.vote.Certain = certain == "1"
	ownRole := sameRole == "t"
	if xid != "" {
		b.vote.Xid, err = strconv.ParseUint(xid, 10, 64)
	} else {
		var locks string
		err = b.conn.QueryRow(ctx, writeLocksQuery, &locks)
		b.vote.ReadOnly = locks == "0"
	}
	if err == nil && !ownRole {
		// The branch belongs to the role that prepares it. Deferred triggers still run as the caller's choice.
		err = b.conn.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT")
	}
	if err != nil {
		return b.unit.diagnose(b.id.Resource, err)
	}
	f := b.recognize(server, role, ownRole)
	if pipeline, ok := b.conn.(xa.Pipeline); ok && f == nil && ownRole {
		memo := pipeline.Memo()
		memo.Standing, memo.Role, memo.Identity, memo.Server = server, role, b.vote.GetIdentity(), b.vote.GetServer()
	}
	return f
}

// recognize reads the identity only of a server that is new to the client.
func (b *Branch) recognize(server, role string, ownRole bool) *failure {
	known, _ := b.unit.client.identities.Load(server)
	if identity, ok := known.(string); ok && ownRole && identity == b.resource.GetIdentity() {
		return b.admit(identity, role)
	}
	f := b.identify()
	if f == nil {
		b.unit.client.identities.Store(server, b.vote.GetIdentity())
	}
	return f
}
