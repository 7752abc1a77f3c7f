package client

import (
	"errors"
	"slices"

	"github.com/decree/decree/api"
)

// The outcomes other than committed. Each comes as an [*OutcomeError].
var (
	// ErrAborted means that the request has not committed and never will.
	ErrAborted = errors.New("aborted")
	// ErrUnknown means that the request may have committed, or may yet. The same goes
	// for a change to a saga, a relay, a resource or the members.
	ErrUnknown = errors.New("unknown")
)

// Why a request aborted. From a commit, each of these is an ErrAborted too.
var (
	// ErrCheckFailed means that a check, a count of rows or the bounds of an add
	// did not hold, or that an add met text or overflowed.
	ErrCheckFailed = errors.New("check failed")
	// ErrConflict means that other transactions were in the way. It is worth trying again.
	ErrConflict = errors.New("conflict")
	// ErrFull means that a group has reached its quota, or that most of its nodes are short of disk.
	ErrFull = errors.New("quota reached")
	// ErrWrongResource means that the cluster does not know a resource, or knows
	// another database under that name, or could not finish this role's branches.
	// It leaves a name free, so from [Client.AtomicWith] with one it is an ErrUnknown instead.
	ErrWrongResource = errors.New("wrong resource")
)

// Errors after which nothing has changed.
var (
	// ErrInvalid means that the request is malformed or past a limit.
	ErrInvalid = errors.New("invalid request")
	// ErrUnavailable means that no node took the request, or that a node or the coordinator is full.
	ErrUnavailable = errors.New("unavailable")
	// ErrDenied means that the token is missing or unknown, or that its role is too low.
	ErrDenied = errors.New("denied")
	// ErrNameReused means that the name belongs to a request with other operations.
	ErrNameReused = errors.New("name reused")
	// ErrNotFound means that no run, saga or relay has the name. A run or a saga may be past its retention.
	ErrNotFound = errors.New("not found")
	// ErrSnapshotTooOld means that a snapshot is past the cluster's snapshot-retention.
	ErrSnapshotTooOld = errors.New("snapshot too old")
	// ErrWrongState means that the request is well formed, but does not fit what it is about as that stands.
	ErrWrongState = errors.New("wrong state")
	// ErrAlreadyCommitted means that Begin, Prepare or Abort came after the commit of
	// that name or transaction.
	ErrAlreadyCommitted = errors.New("already committed")
)

// OutcomeError is an outcome other than committed.
type OutcomeError struct {
	Result
	// Err is the database driver's error, if one caused it.
	Err error
}

func (e *OutcomeError) Unwrap() error { return e.Err }

func (e *OutcomeError) Error() string { return e.Outcome.String() + ": " + e.Reason }

// Permanent reports whether the abort is the data's answer to the work, which trying again would
// not change: a check, a violated constraint, a bad value, a RAISE or SIGNAL, a count of rows.
func (e *OutcomeError) Permanent() bool {
	return e.Outcome == api.Outcome_aborted && e.Cause != api.Cause_quota && (&failure{cause: e.Cause, err: e.Err}).inWork()
}

// Is lets errors.Is match the outcome and its cause.
func (e *OutcomeError) Is(target error) bool {
	if e.Outcome != api.Outcome_aborted {
		return target == ErrUnknown || target == ErrWrongResource && e.Cause == api.Cause_wrong_resource
	}
	switch e.Cause {
	case api.Cause_check_failed, api.Cause_out_of_bounds, api.Cause_not_a_number, api.Cause_overflow:
		return target == ErrAborted || target == ErrCheckFailed
	case api.Cause_conflict, api.Cause_stale_read:
		return target == ErrAborted || target == ErrConflict
	case api.Cause_quota:
		return target == ErrAborted || target == ErrFull
	case api.Cause_wrong_resource:
		return target == ErrAborted || target == ErrWrongResource
	default:
		return target == ErrAborted
	}
}

// kindError is a message that matches sentinels without repeating their words.
type kindError struct {
	message string
	kinds   []error
}

func (e *kindError) Error() string { return e.message }

func (e *kindError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.kinds), func(kind error) bool { return kind == nil })
}

func invalid(err error) error { return &kindError{err.Error(), []error{ErrInvalid, err}} }
