package checker

import (
	"testing"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func stamped(at string, o op) op { o.At = at; return o }

// taken is a snapshot that is asked for at 10 and given by 20.
func taken(at string, steps ...step) op {
	o := stamped(at, during(10, 50, ok(steps...)))
	o.Snapshot = &history.Snapshot{Asked: 10, Given: 20}
	return o
}

func TestSnapshots(t *testing.T) {
	above := sees("x")
	above.Value = 1
	cases{
		"by timestamps":             {"", []op{stamped("4", ok(add("x", 1))), stamped("6", ok(add("x", 2))), taken("5", read("x", 11))}},
		"an unknown either way":     {"", []op{unknown(add("x", 1)), taken("5", read("x", 10)), taken("6", read("x", 11))}},
		"below what it looks for":   {"", []op{during(0, 1, ok(push("x", 1))), taken("5", above)}},
		"a wrong sum":               {"wrong-snapshot", []op{stamped("6", ok(add("x", 2))), taken("5", read("x", 12))}},
		"an earlier commit above":   {"misordered-snapshot", []op{stamped("6", during(0, 1, ok(add("x", 2)))), taken("5", read("x", 10))}},
		"a later commit below":      {"misordered-snapshot", []op{stamped("4", during(30, 40, ok(add("x", 2)))), taken("5", read("x", 12))}},
		"an earlier commit missing": {"stale-snapshot", []op{during(0, 1, ok(push("x", 1))), taken("5", sees("x"))}},
		"a commit below missing":    {"stale-snapshot", []op{stamped("5", ok(push("x", 1))), taken("5", sees("x"))}},
		"a later commit":            {"future-snapshot", []op{during(30, 40, unknown(push("x", 1))), taken("5", sees("x", 1))}},
		"an abort":                  {"future-snapshot", []op{fail(push("x", 1)), taken("5", sees("x", 1))}},
		"half of an unknown":        {"torn-snapshot", []op{unknown(push("x", 1), push("y", 1)), taken("5", sees("x", 1), sees("y"))}},
		"two answers":               {"unrepeatable", []op{unknown(add("x", 1)), taken("5", read("x", 10)), taken("5", read("x", 11))}},
	}.run(t, func(ops []op) []Anomaly { return Snapshots(ops, 10) })
}

func TestASnapshotIsSerializableButNotStrictly(t *testing.T) {
	first, second := during(11, 12, ok(push("x", 1))), during(13, 14, ok(push("y", 1)))
	cases{
		"without an earlier, unrelated one": {"", []op{first, second, taken("5", sees("x"), sees("y", 1))}},
		"without one that it depends on":    {"G-single", []op{first, during(13, 14, ok(sees("x", 1), push("y", 1))), taken("5", sees("x"), sees("y", 1))}},
		"two that disagree on the order":    {"G2", []op{first, second, taken("5", sees("x"), sees("y", 1)), taken("6", sees("x", 1), sees("y"))}},
		"a read of the present":             {"G-single-realtime", []op{first, second, ok(sees("x"), sees("y", 1)), taken("5", sees("x"))}},
	}.run(t, Append)
}
