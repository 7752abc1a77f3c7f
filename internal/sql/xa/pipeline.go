package xa

import "context"

// Pipeline is a PostgreSQL connection that can send several statements in one round trip.
type Pipeline interface {
	// Wrote is a guess that the transaction has written.
	Wrote() bool
	// Memo is kept with the connection, from one branch to the next.
	Memo() *Memo
	// Between runs a query between two statements, and returns its row as text. The server skips
	// all behind a failure. done counts those of the three that are known to have succeeded.
	Between(ctx context.Context, before, query string, args []string, after string) (row []string, done int, err error)
}

// Memo is what the last full check of a connection has found. It saves no check: the server compares it before each prepare.
type Memo struct {
	// Standing tells the running server and database from any other. It is empty before the first check.
	Standing, Role, Identity, Server string
	// Failed is set for good once the comparison has, since each failure is a line in the server's log.
	Failed bool
	// Named is unset if the application keeps its driver from naming statements, as behind PgBouncer.
	Named bool
}

// MemoKey is the Memo's place among the data that a driver keeps with a connection.
const MemoKey = "decree"
