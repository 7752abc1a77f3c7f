package checker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func push(key string, value int64) step { return step{Do: history.Append, Key: key, Value: value} }

func sees(key string, values ...int64) step {
	return step{Do: history.ReadList, Key: key, List: values}
}

func TestAppend(t *testing.T) {
	cases{
		"empty":                {"", nil},
		"serial":               {"", []op{ok(push("x", 1), sees("x", 1)), ok(sees("x", 1), push("x", 2), push("y", 1)), ok(sees("x", 1, 2), sees("y", 1))}},
		"unknown never seen":   {"", []op{during(0, 1, unknown(push("x", 1))), during(2, 3, ok(sees("x")))}},
		"unknown applies late": {"", []op{during(0, 1, unknown(push("x", 1))), during(2, 3, ok(sees("x"))), during(4, 5, ok(sees("x", 1)))}},
		"reads of an unknown":  {"", []op{unknown(sees("y", 9), push("x", 1)), ok(sees("x", 1))}},
		"times that touch":     {"", []op{during(0, 1, ok(push("x", 1))), during(1, 2, ok(sees("x")))}},

		"write cycle":        {"G0", []op{ok(push("x", 1), push("y", 1)), ok(push("x", 2), push("y", 2)), ok(sees("x", 1, 2), sees("y", 2, 1))}},
		"aborted read":       {"G1a", []op{fail(push("x", 1)), ok(sees("x", 1))}},
		"circular reads":     {"G1c", []op{ok(push("x", 1), sees("y", 1)), ok(push("y", 1), sees("x", 1))}},
		"read skew":          {"G-single", []op{ok(push("x", 1), push("y", 1)), ok(sees("x", 1), sees("y"))}},
		"half an unknown":    {"G-single", []op{unknown(push("x", 1), push("y", 1)), ok(sees("x"), sees("y", 1))}},
		"lost update":        {"G-single", []op{ok(sees("x"), push("x", 1)), ok(sees("x"), push("x", 2)), ok(sees("x", 1, 2))}},
		"write skew":         {"G2", []op{ok(sees("x"), push("y", 1)), ok(sees("y"), push("x", 1))}},
		"long fork":          {"G2", []op{ok(push("x", 1)), ok(push("y", 1)), ok(sees("x", 1), sees("y")), ok(sees("x"), sees("y", 1))}},
		"stale read":         {"G-single-realtime", []op{during(0, 1, ok(push("x", 1))), during(2, 3, ok(sees("z"))), during(4, 5, ok(sees("x")))}},
		"read of a future":   {"G1c-realtime", []op{during(0, 1, ok(sees("x", 1))), during(2, 3, unknown(push("x", 1)))}},
		"writes reordered":   {"G0-realtime", []op{during(0, 1, ok(push("x", 1))), during(2, 3, ok(push("x", 2))), ok(sees("x", 2, 1))}},
		"diverging lists":    {"incompatible-order", []op{ok(push("x", 1)), ok(push("x", 2)), ok(sees("x", 1)), ok(sees("x", 2))}},
		"applied twice":      {"duplicate", []op{ok(push("x", 1)), ok(sees("x", 1, 1))}},
		"from nowhere":       {"garbage", []op{ok(sees("x", 7))}},
		"own write missed":   {"internal", []op{ok(push("x", 1), sees("x"))}},
		"own write too soon": {"internal", []op{ok(sees("x", 1), push("x", 1))}},
		"first append lost":  {"torn-write", []op{unknown(push("x", 1), push("x", 2)), ok(push("x", 3), sees("x", 2, 3))}},
	}.run(t, func(ops []op) []Anomaly {
		anomalies := Append(ops)
		return anomalies[:min(1, len(anomalies))]
	})
	if anomalies := Append(numbered(ok(push("x", 1), push("x", 2)), ok(sees("x", 1)))); len(anomalies) == 0 || anomalies[0].Kind != "G1b" {
		t.Errorf("intermediate read: got %v", anomalies)
	}
}

func TestCycleIsToldInWords(t *testing.T) {
	const want = `These transactions cannot be put in any order.
T1 is before T3, because T1 had ended when T3 began.
T3 is before T1, because T3 read x without the 1 that T1 appended.`
	anomalies := Append(numbered(during(0, 1, ok(push("x", 1))), during(2, 3, ok(push("y", 1))), during(4, 5, ok(sees("x")))))
	if len(anomalies) != 1 || anomalies[0].Story != want || len(anomalies[0].Ops) != 2 {
		t.Fatalf("got %v, want\n%s", anomalies, want)
	}
}

// serialHistory runs random transactions one at a time, and blurs their times and outcomes.
func serialHistory(random *rand.Rand, length int) []op {
	lists := map[string][]int64{}
	ops := make([]op, length)
	for i := range ops {
		at := time.Duration(100 + 10*i)
		ops[i] = during(at-time.Duration(random.IntN(100)), at+time.Duration(random.IntN(100)), ok())
		applies := random.IntN(10) > 0
		for j := range 1 + random.IntN(4) {
			key, value := fmt.Sprint(i/10+random.IntN(4)), int64(4*i+j)
			if random.IntN(2) == 0 {
				ops[i].Steps = append(ops[i].Steps, sees(key, slices.Clip(lists[key])...))
			} else if ops[i].Steps = append(ops[i].Steps, push(key, value)); applies {
				lists[key] = append(lists[key], value)
			}
		}
		if random.IntN(10) == 0 {
			ops[i].Outcome, ops[i].Completed = history.Unknown, ops[i].Invoked
		} else if !applies {
			ops[i].Outcome = history.Fail
		}
	}
	return numbered(ops...)
}

func TestAppendFindsOneStaleReadInALongHistory(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	ops := serialHistory(rand.New(rand.NewPCG(seed, 0)), 100_000)
	if anomalies := Append(ops); len(anomalies) > 0 {
		t.Fatalf("a serial history has %v", anomalies)
	}
	ops = numbered(slices.Concat([]op{during(0, 0, ok(push("old", 1)))}, ops, []op{during(time.Hour, time.Hour, ok(sees("old")))})...)
	if anomalies := Append(ops); len(anomalies) != 1 || anomalies[0].Kind != "G-single-realtime" || len(anomalies[0].Ops) != 2 {
		t.Fatalf("got %v, want a cycle of two", anomalies)
	}
}
