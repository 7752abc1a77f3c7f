package xa

import "github.com/decree/decree/api"

// Begin is the statement that starts the branch.
func (id ID) Begin(database api.Database) string {
	if database == api.Database_mysql {
		return "XA START " + id.Literal(database)
	}
	return "BEGIN"
}

// End is the statement that MySQL wants behind the last of the caller's.
func (id ID) End() string { return "XA END " + id.Literal(api.Database_mysql) }

// detach has MariaDB take a branch from its connection within the prepare, as
// MySQL does, and as its own replay of a binary log does. MySQL skips the comment.
//
// Otherwise a frozen client would keep its branch from recovery. Worse, MariaDB
// lets go of a closing connection's branch in two steps. An XA COMMIT between
// them reports success, commits nothing, and hides the branch until a restart.
const detach = "/*M! SET STATEMENT pseudo_slave_mode = 1 FOR */ "

// Prepare is the statement after which any connection can finish the branch.
func (id ID) Prepare(database api.Database) string {
	if database == api.Database_mysql {
		return detach + "XA PREPARE " + id.Literal(database)
	}
	return "PREPARE TRANSACTION " + id.Literal(database)
}

// Finish is the statement that commits the prepared branch, or rolls it back.
func (id ID) Finish(database api.Database, commit bool) string {
	verb := "ROLLBACK"
	if commit {
		verb = "COMMIT"
	}
	if database == api.Database_mysql {
		return "XA " + verb + " " + id.Literal(database)
	}
	return verb + " PREPARED " + id.Literal(database)
}

// Gone reports whether Finish failed because the database has no such branch for this connection.
func Gone(err error) bool {
	const (
		postgresUnknown = "42704"
		mysqlUnknown    = "1397"
		wroteNothing    = "1402" // MariaDB has rolled it back, which changes nothing
	)
	state, number := ErrorCodes(err)
	return state == postgresUnknown || number == mysqlUnknown || number == wroteNothing
}
