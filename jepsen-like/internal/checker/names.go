package checker

import (
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// Names checks requests that are sent many times. The operations that share a
// Name are its sends, which Add 1 to keys of its own, its look-ups, which have
// no steps, and Reads of those keys. Each name needs a Final read, and a Final
// look-up if any send's outcome was unknown.
//
// A request applies at most once and to all of its keys, and all that any client
// heard of it agrees with the data.
func Names(ops []history.Op) []Anomaly {
	var requests []*request
	byName := map[string]*request{}
	for _, op := range ops {
		r := byName[op.Name]
		if r == nil {
			r = &request{name: op.Name}
			byName[op.Name], requests = r, append(requests, r)
		}
		switch {
		case len(op.Steps) == 0:
			r.lookups = append(r.lookups, op)
		case op.Writes():
			r.sends = append(r.sends, op)
		case op.Outcome == history.OK:
			r.reads = append(r.reads, op)
		}
	}
	var found findings
	for _, r := range requests {
		r.checkAnswers(&found)
		for _, read := range r.reads {
			r.checkRead(&found, read)
		}
		r.checkResolution(&found)
	}
	return found
}

type request struct {
	name                  string
	sends, lookups, reads []history.Op
}

func first(ops []history.Op, matches func(history.Op) bool) (history.Op, bool) {
	if i := slices.IndexFunc(ops, matches); i >= 0 {
		return ops[i], true
	}
	return history.Op{}, false
}

func (r *request) answers() []history.Op { return slices.Concat(r.sends, r.lookups) }

func isOK(op history.Op) bool      { return op.Outcome == history.OK }
func isRefused(op history.Op) bool { return op.Refused }
func isFinal(op history.Op) bool   { return op.Final }

func (r *request) checkAnswers(found *findings) {
	committed, didCommit := first(r.answers(), isOK)
	if refused, wasRefused := first(r.answers(), isRefused); didCommit && wasRefused {
		found.add("two-outcomes", about(committed, refused), "%s heard that %s committed, and %s that it aborted.",
			committed.Label(), r.name, refused.Label())
	}
	fresh := slices.DeleteFunc(slices.Clone(r.sends), func(op history.Op) bool { return !isOK(op) || op.Replayed })
	if len(fresh) > 1 {
		found.add("unmarked-replay", fresh, "%d sends of %s each heard that it was the one that committed.", len(fresh), r.name)
	}
}

func (r *request) checkRead(found *findings, read history.Op) {
	times := read.Steps[0].Value
	switch {
	case slices.ContainsFunc(read.Steps, func(step history.Step) bool { return step.Value > 1 }):
		found.add("applied-twice", append(about(read), r.sends...), "%s saw %s applied more than once.", read.Label(), r.name)
	case slices.ContainsFunc(read.Steps, func(step history.Step) bool { return step.Value != times }):
		found.add("applied-in-part", append(about(read), r.sends...), "%s saw %s applied to only some of its keys.", read.Label(), r.name)
	case times == 0:
		if told, ok := first(r.answers(), func(op history.Op) bool { return isOK(op) && (read.Final || op.Completed < read.Invoked) }); ok {
			found.add("lost-commit", about(told, read), "%s heard that %s committed, but %s saw nothing of it.", told.Label(), r.name, read.Label())
		}
	case slices.ContainsFunc(r.answers(), isRefused),
		!slices.ContainsFunc(r.sends, func(op history.Op) bool { return op.Outcome != history.Fail }):
		found.add("aborted-but-applied", append(about(read), r.answers()...), "%s saw %s applied, though it was reported aborted.", read.Label(), r.name)
	}
}

func (r *request) checkResolution(found *findings) {
	read, wasRead := first(r.reads, isFinal)
	lookup, wasLookedUp := first(r.lookups, isFinal)
	inDoubt := slices.ContainsFunc(r.sends, func(op history.Op) bool { return op.Outcome == history.Unknown })
	switch {
	case !wasRead || inDoubt && !wasLookedUp:
		found.add("unresolved", r.sends, "The history ends without a last read or look-up of %s.", r.name)
	case !wasLookedUp:
	case read.Steps[0].Value > 0 && !isOK(lookup):
		found.add("forgotten-name", about(read, lookup), "%s saw %s applied, but %s found no commit on record.", read.Label(), r.name, lookup.Label())
	case slices.ContainsFunc(r.sends, isRefused) && !lookup.Refused:
		found.add("forgotten-name", r.answers(), "A failed check used %s up, but %s found no abort on record.", r.name, lookup.Label())
	}
}
