package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func (s suite) values(t *testing.T, d *driver) {
	// In the order of their keys' bytes, which is not that of UTF-16.
	pairs := []string{"v/binary", "\x00\xff\xfe\x80", "v/bom", "\ufeffx", "v/nul", "a\x00b", "v/q?&=+% #", "\"\\\r\n\u2028",
		"v/surrogate", "\xed\xa0\x80", "v/ключ", "naïve 世界", "v/\uff5e", "1.0", "v/🙂", "🙂"}
	var puts, gets []fields
	for i := 0; i < len(pairs); i += 2 {
		puts, gets = append(puts, put(pairs[i], pairs[i+1])), append(gets, get(pairs[i]))
	}
	r := d.execute(t, "", puts...).commits(t)
	r.check(t, r.At != "" && !r.Replayed, "a timestamp, and no replay")
	s.Expect(t, pairs...)
	d.execute(t, "", gets...).reads(t, pairs...)
	d.execute(t, "", fields{"op": "scan", "key": "v/"}).reads(t, pairs...)
	d.do(t, "scan", fields{"prefix": "v/", "at": r.At}).reads(t, pairs...)

	r = d.execute(t, "", fields{"op": "delete", "key": "v/nul"}, put("v/empty", ""), get("v/nul"), get("v/empty")).commits(t)
	r.check(t, len(r.Reads) == 2 && !r.Reads[0].Found && r.Reads[1].Found && len(r.Reads[1].Value) == 0, "a missing value, and an empty one")
}

func (s suite) numbers(t *testing.T, d *driver) {
	d.execute(t, "", add("n/big", big), add("n/max", math.MaxInt64), add("n/min", math.MinInt64)).commits(t)
	s.Expect(t, "n/big", fmt.Sprint(big), "n/max", "9223372036854775807", "n/min", "-9223372036854775808")

	// Rounding to a float64 would let these pass.
	d.execute(t, "", put("n/below", fmt.Sprint(big-1))).commits(t)
	d.execute(t, "", fields{"op": "at_least", "key": "n/below", "number": fmt.Sprint(big)}).fails(t, "aborted", "check_failed")
	d.execute(t, "", fields{"op": "add", "key": "n/big", "delta": "-1", "min": fmt.Sprint(big)}).fails(t, "aborted", "check_failed")

	d.execute(t, "", fields{"op": "at_least", "key": "n/big", "number": fmt.Sprint(big)}).commits(t)
	if d.form.has("increment") {
		r := d.do(t, "increment", fields{"name": "n", "keys": []string{"n/below"}}).commits(t)
		r.check(t, r.Response == fmt.Sprint(big), "the response %d", big)
	}
}

func (s suite) names(t *testing.T, d *driver) {
	const name = "order 17/ü?&+#%"
	ops := []fields{add("named", 1), put("named/raw", "\xff"), get("named"), get("named/raw")}
	first := d.execute(t, name, ops...).commits(t)
	first.check(t, !first.Replayed, "no replay")
	s.Do(t, client.Add("named", 10))
	again := d.execute(t, name, ops...).commits(t)
	again.check(t, again.Replayed, "a replay")
	again.reads(t, "named", "1", "named/raw", "\xff")
	d.execute(t, name, add("named", 2)).fails(t, "name_reused")

	// The same operations are the same request in any language.
	result, err := s.Client.DoNamed(t.Context(), name, client.Add("named", 1), client.Put("named/raw", "\xff"), client.Get("named"), client.Get("named/raw"))
	if err != nil || !result.Replayed {
		t.Errorf("from Go, the same request gave %+v, %v", result, err)
	}

	// A refusal consumes its name too.
	overdraw := fields{"op": "add", "key": "named", "delta": "-20", "min": "0"}
	d.execute(t, "overdraw", overdraw).fails(t, "aborted", "check_failed")
	s.Do(t, client.Add("named", 100))
	d.execute(t, "overdraw", overdraw).fails(t, "aborted", "check_failed")
	s.Expect(t, "named", "111")
}

func (s suite) refusals(t *testing.T, d *driver) {
	s.Do(t, client.Put("r/text", "text"), client.Add("r/max", math.MaxInt64))
	for cause, op := range map[string]fields{
		"check_failed": {"op": "at_least", "key": "r/none", "number": "1"}, "out_of_bounds": {"op": "add", "key": "r/none", "delta": "-1", "min": "0"},
		"not_a_number": add("r/text", 1), "overflow": add("r/max", 1),
	} {
		r := d.execute(t, "", put("r/written", "x"), op).fails(t, "aborted", "check_failed")
		r.check(t, r.Outcome == "aborted" && r.Cause == cause, "an abort for %s", cause)
	}
	d.execute(t, "", put("r/written", "x"), put("", "x")).fails(t, "invalid")
	d.do(t, "scan", fields{"prefix": "r/", "at": "no timestamp"}).fails(t, "invalid")
	s.Expect(t, "r/written", "")
}

// conflicts has an older transaction hold a lock past the driver's deadline.
func (s suite) conflicts(t *testing.T, d *driver) {
	holder, err := s.Client.Begin(t.Context(), client.BeginOptions{Timeout: clustertest.Patience})
	must(t, err)
	_, err = holder.Prepare(t.Context(), client.Put("locked", "holder"))
	must(t, err)
	write := fields{"ops": []fields{put("locked", "driver")}, "timeout_ms": 700}
	clustertest.Eventually(t, func() error {
		r := d.do(t, "execute", write)
		if r.is("unknown") { // on a busy machine the answer may miss the deadline
			return errors.New(r.exchange)
		}
		r.fails(t, "aborted", "conflict")
		return nil
	})
	write["name"] = "locked"
	r := d.do(t, "execute", write)
	r.check(t, r.is("unknown"), "unknown, since the name is still free")
	must(t, holder.Abort(t.Context()))
	d.execute(t, "locked", put("locked", "driver")).commits(t)
	s.Expect(t, "locked", "driver")
}

func (s suite) scans(t *testing.T, d *driver) {
	var puts []client.Op
	var pairs []string
	// More keys than the SDKs ask for in a page.
	for i := range 8300 {
		pairs = append(pairs, fmt.Sprintf("p/%05d", i), fmt.Sprint(i))
		puts = append(puts, client.Put(pairs[2*i], pairs[2*i+1]))
	}
	s.Do(t, append(puts, client.Put("p0", "past the prefix"))...)
	at := d.do(t, "snapshot", fields{}).succeeds(t).At
	s.Do(t, client.Delete("p/00000"), client.Put("p/later", "x"))
	d.do(t, "scan", fields{"prefix": "p/", "at": at}).reads(t, pairs...)
	d.do(t, "scan", fields{"prefix": "p/"}).reads(t, append(pairs[2:], "p/later", "x")...)
	d.do(t, "scan", fields{"prefix": "nothing/"}).reads(t)
}

func (s suite) transact(t *testing.T, d *driver) {
	d.form.need(t, "increment")
	increment := fields{"name": "tx ü?&+", "keys": []string{"t/a", "t/b"}, "fail": true}
	d.do(t, "increment", increment).fails(t, "own")
	s.Expect(t, "t/a", "", "t/b", "")
	increment["fail"] = false
	r := d.do(t, "increment", increment).commits(t)
	r.check(t, r.Response == "1" && r.Runs == 1 && !r.Replayed, "one run, under a name that the failure left free")
	r = d.do(t, "increment", increment).commits(t)
	r.check(t, r.Response == "1" && r.Runs == 0 && r.Replayed, "a replay with the first response, and no run")
	s.Expect(t, "t/a", "1", "t/b", "1")
}

// meanwhile repeats work until the function that it returns is called. That tells how often it was done.
func meanwhile(t *testing.T, work func(context.Context) error) (stop func() int) {
	t.Helper()
	var stopped atomic.Bool
	count, done := 0, make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && !stopped.Load(); count++ {
			err = work(t.Context())
		}
		done <- err
	}()
	return func() int {
		stopped.Store(true)
		must(t, await(t, done))
		return count
	}
}

func (s suite) contention(t *testing.T, d *driver) {
	d.form.need(t, "increment")
	for _, isolation := range []string{"", "snapshot"} {
		a, b := "c/a"+isolation, "c/b"+isolation
		stop := meanwhile(t, func(ctx context.Context) error {
			_, err := s.Client.Do(ctx, client.Add(a, 1), client.Add(b, 1))
			return err
		})
		commits, reruns := 0, 0
		clustertest.Eventually(t, func() error {
			r := d.do(t, "increment", fields{"keys": []string{a, b}, "isolation": isolation}).commits(t)
			r.check(t, !r.Torn, "reads from one snapshot")
			if commits, reruns = commits+1, reruns+r.Runs-1; commits < 3 || reruns == 0 {
				return fmt.Errorf("%d commits, and %d runs after a conflict", commits, reruns)
			}
			return nil
		})
		total := fmt.Sprint(commits + stop())
		s.Expect(t, a, total, b, total)
	}
}
