package checker

import (
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/jepsen-like/internal/history"
)

type (
	op   = history.Op
	step = history.Step
)

// Operations all overlap, unless during says otherwise.
func ok(steps ...step) op      { return op{Outcome: history.OK, Completed: 100, Steps: steps} }
func fail(steps ...step) op    { return op{Outcome: history.Fail, Completed: 100, Steps: steps} }
func unknown(steps ...step) op { return op{Outcome: history.Unknown, Completed: 100, Steps: steps} }
func refused(steps ...step) op { o := fail(steps...); o.Refused = true; return o }
func replayed(o op) op         { o.Replayed = true; return o }
func final(o op) op            { o.Final = true; return during(200, 300, o) }

func during(invoked, completed time.Duration, o op) op {
	o.Invoked, o.Completed = invoked, completed
	return o
}

func read(key string, value int64) step  { return step{Do: history.Read, Key: key, Value: value} }
func write(key string, value int64) step { return step{Do: history.Write, Key: key, Value: value} }
func add(key string, value int64) step   { return step{Do: history.Add, Key: key, Value: value} }

func numbered(ops ...op) []op {
	for i := range ops {
		ops[i].ID = i + 1
	}
	return ops
}

// cases maps a description to a history and the one kind of anomaly in it, if any.
type cases map[string]struct {
	want string
	ops  []op
}

func (c cases) run(t *testing.T, check func([]op) []Anomaly) {
	t.Helper()
	for name, each := range c {
		anomalies := check(numbered(each.ops...))
		if len(anomalies) == 0 && each.want != "" || slices.ContainsFunc(anomalies, func(a Anomaly) bool { return a.Kind != each.want }) {
			t.Errorf("%s: got %v, want %q", name, anomalies, each.want)
		}
	}
}

func TestBank(t *testing.T) {
	transfer := []step{add("a", -3), add("b", 3)}
	before, after := ok(read("a", 10), read("b", 10)), ok(read("a", 7), read("b", 13))
	cases{
		"valid":                 {"", []op{ok(transfer...), before, final(after)}},
		"unknown that applied":  {"", []op{unknown(transfer...), final(after)}},
		"unknown that did not":  {"", []op{unknown(transfer...), final(before)}},
		"audit that failed":     {"", []op{fail(read("a", 0), read("b", 0))}},
		"half a transfer":       {"wrong-total", []op{ok(transfer...), ok(read("a", 7), read("b", 10))}},
		"an account is missing": {"wrong-total", []op{ok(read("a", 20))}},
		"debt":                  {"overdraft", []op{ok(read("a", -1), read("b", 21))}},
		"lost commit":           {"wrong-balance", []op{ok(transfer...), final(before)}},
		"abort that applied":    {"wrong-balance", []op{fail(transfer...), final(after)}},
	}.run(t, func(ops []op) []Anomaly { return Bank(ops, 2, 10) })
}

func TestRegister(t *testing.T) {
	swap := step{Do: history.Swap, Key: "x", Expected: 1, Value: 2}
	written := during(0, 1, ok(write("x", 1)))
	const illegal = "not-linearizable"
	// A full search would try every subset of these.
	var lost []op
	for value := range int64(60) {
		lost = append(lost, during(0, 1, unknown(write("x", 10+value))))
	}
	cases{
		"many unknown":               {"", append(lost, written, during(2, 3, ok(read("x", 1))), during(4, 5, ok(read("x", 10))))},
		"unknown explains a refusal": {"", []op{written, unknown(write("x", 3)), during(2, 3, refused(swap))}},
		"valid":                      {"", []op{written, during(2, 3, ok(swap)), during(4, 5, refused(swap)), during(6, 7, ok(read("x", 2)))}},
		"keys are apart":             {"", []op{written, during(2, 3, ok(read("y", 0)))}},
		"unknown applies late":       {"", []op{during(0, 1, unknown(write("x", 1))), during(2, 3, ok(read("x", 0))), during(4, 5, ok(read("x", 1)))}},
		"unknown never applies":      {"", []op{written, during(2, 3, unknown(swap)), during(4, 5, ok(read("x", 1)))}},
		"a conflict sees nothing":    {"", []op{written, during(2, 3, fail(swap))}},
		"stale read":                 {illegal, []op{written, during(2, 3, ok(read("x", 0)))}},
		"unknown is undone":          {illegal, []op{unknown(write("x", 1)), during(2, 3, ok(read("x", 1))), during(4, 5, ok(read("x", 0)))}},
		"failed write is seen":       {illegal, []op{fail(write("x", 1)), ok(read("x", 1))}},
		"two swaps win":              {illegal, []op{written, ok(swap), ok(swap)}},
		"wrong refusal":              {illegal, []op{written, during(2, 3, refused(swap))}},
	}.run(t, Register)
}

func TestNames(t *testing.T) {
	send := []step{add("a", 1), add("b", 1)}
	shows := func(a, b int64) op { return ok(read("a", a), read("b", b)) }
	cases{
		"replay":               {"", []op{ok(send...), replayed(ok(send...)), shows(0, 0), final(shows(1, 1)), final(ok())}},
		"unknown that applied": {"", []op{unknown(send...), fail(send...), final(shows(1, 1)), final(ok())}},
		"unknown that did not": {"", []op{unknown(send...), final(shows(0, 0)), final(unknown())}},
		"failed check":         {"", []op{refused(send...), final(shows(0, 0)), final(refused())}},
		"twice":                {"applied-twice", []op{unknown(send...), ok(send...), final(shows(2, 2)), final(ok())}},
		"in part":              {"applied-in-part", []op{ok(send...), final(shows(1, 0))}},
		"lost":                 {"lost-commit", []op{ok(send...), final(shows(0, 0))}},
		"late":                 {"lost-commit", []op{ok(send...), during(101, 102, shows(0, 0)), final(shows(1, 1))}},
		"record without data":  {"lost-commit", []op{unknown(send...), final(shows(0, 0)), final(ok())}},
		"data without record":  {"forgotten-name", []op{unknown(send...), final(shows(1, 1)), final(unknown())}},
		"abort without record": {"forgotten-name", []op{refused(send...), final(shows(0, 0)), final(unknown())}},
		"abort that applied":   {"aborted-but-applied", []op{fail(send...), final(shows(1, 1))}},
		"two first commits":    {"unmarked-replay", []op{ok(send...), ok(send...), final(shows(1, 1))}},
		"never looked up":      {"unresolved", []op{unknown(send...), final(shows(0, 0))}},
		"never read":           {"unresolved", []op{ok(send...)}},
	}.run(t, Names)
	if anomalies := Names(numbered(ok(send...), refused(send...))); len(anomalies) == 0 || anomalies[0].Kind != "two-outcomes" {
		t.Errorf("a commit and an abort of one name: got %v", anomalies)
	}
}

func TestWriteSkew(t *testing.T) {
	cases{
		"one stays":            {"", []op{ok(read("a", 1), read("b", 1), write("a", 0)), ok(read("a", 0), read("b", 1))}},
		"torn but uncommitted": {"", []op{unknown(read("a", 0), read("b", 0)), fail(read("a", 0), read("b", 0))}},
		"both left":            {"write-skew", []op{ok(read("a", 0), read("b", 0), write("a", 1))}},
	}.run(t, WriteSkew)
}

func TestPhantoms(t *testing.T) {
	scan := func(values ...int64) step { return step{Do: history.Scan, Key: "room/", List: values} }
	cases{
		"full":                 {"", []op{ok(scan(1), write("room/2", 2)), ok(scan(1, 2))}},
		"torn but uncommitted": {"", []op{unknown(scan(1, 2, 3))}},
		"overbooked":           {"phantom", []op{ok(scan(1, 2, 3))}},
	}.run(t, func(ops []op) []Anomaly { return Phantoms(ops, 2) })
}
