// Package history records what clients asked for and what they were told. It is
// all that a checker knows of a run.
package history

import (
	"fmt"
	"strings"
	"time"
)

// Outcome is what a client was told.
type Outcome string

// The outcomes.
const (
	// OK took effect once, between its invocation and its completion.
	OK Outcome = "ok"
	// Fail never takes effect.
	Fail Outcome = "fail"
	// Unknown takes effect at any time after its invocation, or never.
	Unknown Outcome = "unknown"
)

// Op is one transaction, or one look-up of a name.
type Op struct {
	// ID tells operations apart in a checker's words.
	ID      int `json:"id"`
	Process int `json:"process"`
	// Invoked and Completed are on one clock, which starts with the run.
	Invoked   time.Duration `json:"invoked"`
	Completed time.Duration `json:"completed"`
	Outcome   Outcome       `json:"outcome"`
	// Steps are in the transaction's order. Their reads count only if it is OK.
	Steps []Step `json:"steps,omitempty"`

	// Name is the request's name. With no Steps, the operation looks it up.
	Name string `json:"name,omitempty"`
	// Replayed means that an earlier send decided the outcome.
	Replayed bool `json:"replayed,omitempty"`
	// Refused is a Fail because a check of the request's own did not hold.
	Refused bool `json:"refused,omitempty"`
	// Final means that it was invoked after everything else had settled.
	Final bool `json:"final,omitempty"`

	// At is the timestamp of a commit, where the client heard it, or of a snapshot. They sort as text.
	At string `json:"at,omitempty"`
	// Snapshot is set if the operation has read one.
	Snapshot *Snapshot `json:"snapshot,omitempty"`

	// Via and Error are for the reader: how it was sent, and why it is not OK.
	Via   string `json:"via,omitempty"`
	Error string `json:"error,omitempty"`
}

// Snapshot tells when one was asked for, and by when it was given. Both are 0 for one at a commit's timestamp.
type Snapshot struct {
	Asked time.Duration `json:"asked"`
	Given time.Duration `json:"given"`
}

// Action is what a step does to its key.
type Action string

// The actions.
const (
	// Read found Value. A missing key reads as 0.
	Read Action = "read"
	// Write sets Value.
	Write Action = "write"
	// Add adds Value.
	Add Action = "add"
	// Swap sets Value if the key holds Expected, and is refused otherwise.
	Swap Action = "swap"
	// Delete removes the key.
	Delete Action = "delete"
	// Append puts Value at the end of a list. No value is appended to a key twice.
	Append Action = "append"
	// ReadList found List. In a snapshot, it has looked only for values above Value.
	ReadList Action = "read-list"
	// Scan found the values in List under the prefix Key.
	Scan Action = "scan"
)

// Step is one read or write of a transaction.
type Step struct {
	Do       Action  `json:"do"`
	Key      string  `json:"key"`
	Value    int64   `json:"value,omitempty"`
	Expected int64   `json:"expected,omitempty"`
	List     []int64 `json:"list,omitempty"`
}

// Writes reports whether the step may change its key.
func (s Step) Writes() bool { return s.Do != Read && s.Do != ReadList && s.Do != Scan }

func (s Step) String() string {
	switch s.Do {
	case ReadList, Scan:
		return fmt.Sprintf("%s %s %v", s.Do, s.Key, s.List)
	case Swap:
		return fmt.Sprintf("swap %s from %d to %d", s.Key, s.Expected, s.Value)
	case Delete:
		return "delete " + s.Key
	default:
		return fmt.Sprintf("%s %s %d", s.Do, s.Key, s.Value)
	}
}

// Writes reports whether any step may change a key.
func (op Op) Writes() bool {
	for _, step := range op.Steps {
		if step.Writes() {
			return true
		}
	}
	return false
}

// Label is how checkers refer to the operation.
func (op Op) Label() string { return fmt.Sprintf("T%d", op.ID) }

func (op Op) String() string {
	var parts []string
	if op.Name != "" {
		parts = append(parts, "name "+op.Name)
	}
	if op.At != "" {
		parts = append(parts, "at "+op.At)
	}
	for _, step := range op.Steps {
		parts = append(parts, step.String())
	}
	outcome := string(op.Outcome)
	if op.Refused {
		outcome = "refused"
	}
	return fmt.Sprintf("%s (process %d, %v to %v, %s): %s", op.Label(), op.Process,
		op.Invoked.Round(time.Microsecond), op.Completed.Round(time.Microsecond), outcome, strings.Join(parts, ", "))
}
