package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// failure is why a unit cannot commit.
type failure struct {
	cause  api.Cause
	reason string
	err    error
}

// newFailure makes the reason one line of UTF-8, as the protocol wants it. A database words its
// errors in the connection's encoding, which is the application's choice.
func newFailure(cause api.Cause, err error, reason string) *failure {
	reason = strings.ToValidUTF8(reason, string(unicode.ReplacementChar))
	reason = strings.Join(strings.FieldsFunc(reason, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	return &failure{cause, strings.ToValidUTF8(reason[:min(len(reason), api.MaxReasonBytes)], ""), err}
}

// inWork reports whether the failure is the data's answer to the work, and so consumes a name.
// Anything else may lie in the moment or the set-up. A name that is wrongly left free costs a
// retry; one that is wrongly consumed refuses good work for a day.
func (f *failure) inWork() bool {
	if f.cause != api.Cause_refused {
		return slices.Contains(operationCauses, f.cause)
	}
	state, number := xa.ErrorCodes(f.err)
	// With no state the SDK itself refused, as when a statement ended the transaction. Part of that
	// work may have committed, so it must not run again.
	return state == "" || refusesWork(state, number) && !strings.Contains(f.err.Error(), noPartition)
}

// operationCauses are the refusals that lie in operations on the shards, or in a count of rows.
var operationCauses = []api.Cause{api.Cause_check_failed, api.Cause_out_of_bounds, api.Cause_not_a_number,
	api.Cause_overflow, api.Cause_too_large, api.Cause_quota, api.Cause_no_run}

// noPartition is all that tells PostgreSQL's missing partition from a violated check.
const noPartition = "no partition of relation"

// Errors by PostgreSQL's SQLSTATE or MySQL's number, or by a state's class.
var (
	// No row, too many rows, a bad value, a constraint, a trigger's change, a view's check, RAISE and ASSERT.
	workClasses = strings.Fields("02 21 22 23 27 44 P0")
	// MySQL files these under general states: too many rows for INTO, a cut value, four kinds of bad
	// value, a view's check, SIGNAL, a check constraint.
	workCodes = strings.Fields("1172 1265 1300 1366 1411 1525 1369 1644 3819")
	// These have a class of the work, but come from the schema: an exhausted sequence or counter, a bad
	// setting or role, a parameter encoded for a column's old type, an ambiguous column, three counts of columns.
	schemaCodes = strings.Fields("2200H 167 22023 22P03 1052 1058 1136 1222")
	// The other classes that PostgreSQL, MySQL and MariaDB use themselves. The rest are from a RAISE or SIGNAL.
	serverClasses = strings.Fields("00 01 03 07 08 09 0A 0B 0F 0K 0L 0N 0P 0Z 10 20 24 25 26 28 2B 2D 2E 2F 34 35 38 39 " +
		"3B 3D 3F 40 42 53 54 55 57 58 70 72 F0 HV HY OP S1 SR XA XX")

	// A lock that was not to be had, a deadlock, a row that has changed since the snapshot.
	conflictCodes = strings.Fields("55P03 1205 3572 1614 1020")
	// The connection, the server's resources, an operator.
	outageClasses = strings.Fields("08 53 57 70")
	// A time limit of the session's, a read-only server as in a fail-over, a limit on connections.
	outageCodes = strings.Fields("25P03 25P04 3024 25006 1290 1203 1226")
	// A prepared statement that is missing, or there already.
	poolerCodes = strings.Fields("26000 42P05")
)

func classOf(state string) string { return state[:min(len(state), 2)] }

func refusesWork(state, number string) bool {
	code, class := cmp.Or(number, state), classOf(state)
	return slices.Contains(workCodes, code) ||
		!slices.Contains(schemaCodes, code) && (slices.Contains(workClasses, class) || !slices.Contains(serverClasses, class))
}

// diagnose words an error that came from a resource, or from none that is known.
func (u *Unit) diagnose(resource string, err error) *failure {
	reason := err.Error()
	if resource != "" {
		reason = resource + ": " + reason
	}
	state, number := xa.ErrorCodes(err)
	switch code, class := cmp.Or(number, state), classOf(state); {
	case errors.Is(u.ctx.Err(), context.DeadlineExceeded) && (state == "" || code == "57014" || code == "1205"):
		// A driver that wakes late reports its closed connection, or the end of the lock wait that the branch has bounded.
		if !errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
		}
		return newFailure(api.Cause_timed_out, err, u.timeoutReason(resource))
	case class == "40" || slices.Contains(conflictCodes, code):
		return newFailure(api.Cause_conflict, err, reason)
	case state == "" || slices.Contains(outageClasses, class) || slices.Contains(outageCodes, code):
		return newFailure(api.Cause_unavailable, err, reason)
	case slices.Contains(poolerCodes, code):
		return newFailure(api.Cause_unavailable, err, reason+"; behind PgBouncer, add default_query_exec_mode=exec to pgx's URL")
	default:
		return newFailure(api.Cause_refused, err, reason)
	}
}
