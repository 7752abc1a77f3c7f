package conformance

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

// approval has what a careless trip through another language's JSON would change.
const approval = `{"by":"zoë 🙂","limit":9007199254740993}`

// order is a run of that type, whose keys start with its name.
type order struct {
	*shop
	name    string
	account int64
	input   string
}

func (s *shop) startOrder(t *testing.T, d *driver, name string, amount int64) order {
	t.Helper()
	o := order{shop: s, name: name, account: s.account(t, big+100)}
	o.input = fmt.Sprintf(`{"amount":%d,"id":%d,"prefix":"%s/"}`, amount, o.account, name)
	d.do(t, "start", fields{"name": name, "type": "order", "input": o.input}).succeeds(t)
	return o
}

// awaitEvents waits until a run's history has so many events of a kind.
func (s *shop) awaitEvents(t *testing.T, name string, kind api.WorkflowEvent_Kind, want int) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		history, err := s.Client.WorkflowHistory(t.Context(), name)
		if err != nil {
			return err
		}
		if state := history.GetWorkflow().GetState(); state == "stuck" || state == "diverged" {
			t.Fatalf("the run is %s: %v", state, history)
		}
		if len(slices.DeleteFunc(slices.Clone(history.GetEvents()), func(e *api.WorkflowEvent) bool { return e.GetKind() != kind })) < want {
			return fmt.Errorf("want %d of %s: %v", want, kind, history)
		}
		return nil
	})
}

func (o order) awaitPaid(t *testing.T) {
	t.Helper()
	o.awaitEvents(t, o.name, api.WorkflowEvent_await, 1)
	o.expectBalances(t, o.account, 100, 2*big+100)
}

func (d *driver) signal(t *testing.T, name, signal, value string) {
	t.Helper()
	d.do(t, "signal", fields{"name": name, "signal": signal, "value": value}).succeeds(t)
}

func (o order) complete(t *testing.T, d *driver) {
	t.Helper()
	d.signal(t, o.name, "approved", approval)
	o.awaitEvents(t, o.name, api.WorkflowEvent_completed, 1)
	r := d.do(t, "result", fields{"name": o.name}).succeeds(t)
	var result struct{ Key string }
	must(t, json.Unmarshal([]byte(r.Value), &result))
	want := fmt.Sprintf(`{"key":%q,"paid":%d,"wrapped":[%s]}`, result.Key, big, approval)
	r.check(t, canonical(t, r.Value) == want, "the value %s", want)
	_, err := o.Client.Outcome(t.Context(), result.Key)
	must(t, err)
	o.expectBalances(t, o.account, 100, 2*big+100)
	o.Expect(t, o.name+"/reserved", "1", o.name+"/paid", "1", o.name+"/released", "", o.name+"/refunded", "")
	o.expectHistory(t, o.name, "completed", o.input, "INPUT")
}

// expectUndone takes how often the run has paid: "" or "1".
func (o order) expectUndone(t *testing.T, d *driver, history, paid string) {
	t.Helper()
	o.awaitEvents(t, o.name, api.WorkflowEvent_compensated, 1)
	d.do(t, "result", fields{"name": o.name}).fails(t, "aborted")
	o.expectBalances(t, o.account, big+100, big+100)
	o.Expect(t, o.name+"/reserved", "1", o.name+"/released", "1", o.name+"/paid", paid, o.name+"/refunded", paid)
	o.expectHistory(t, o.name, history, o.input, "INPUT")
}

func (s suite) workflows(t *testing.T) {
	d := s.launch(t, s.form)
	for _, do := range []string{"result", "cancel"} {
		d.do(t, do, fields{"name": "nobody"}).fails(t, "not_found")
	}
	completed := s.startOrder(t, d, "completed", big)
	d.do(t, "result", fields{"name": completed.name, "timeout_ms": 200}).fails(t, "unknown")
	worker := d
	if !s.form.has("work") {
		worker = s.launch(t, forms[0])
	}
	worker.do(t, "work", nil).succeeds(t)
	declined, cancelled, unpaid := s.startOrder(t, d, "declined", big), s.startOrder(t, d, "cancelled", big), s.startOrder(t, d, "unpaid", 2*big)

	t.Run("completed", func(t *testing.T) {
		completed.awaitPaid(t)
		completed.complete(t, d)
		d.do(t, "start", fields{"name": completed.name, "type": "order", "input": completed.input}).succeeds(t)
		d.do(t, "start", fields{"name": completed.name, "type": "order", "input": declined.input}).fails(t, "name_reused")
		d.do(t, "cancel", fields{"name": completed.name}).fails(t, "wrong_state")
	})
	t.Run("declined", func(t *testing.T) {
		declined.awaitPaid(t)
		d.signal(t, declined.name, "approved", `"no"`)
		declined.expectUndone(t, d, "declined", "1")
	})
	t.Run("cancelled", func(t *testing.T) {
		cancelled.awaitPaid(t)
		d.do(t, "cancel", fields{"name": cancelled.name}).succeeds(t)
		cancelled.expectUndone(t, d, "cancelled", "1")
	})
	t.Run("unpaid", func(t *testing.T) { unpaid.expectUndone(t, d, "unpaid", "") })
	t.Run("killed", func(t *testing.T) {
		s.form.need(t, "work")
		s.handOver(t, d, s.launch(t, s.form))
	})
}

// handOver has one worker begin some runs, kills it, and has another finish them.
func (s *shop) handOver(t *testing.T, from, to *driver) {
	t.Helper()
	prefix := from.form.name + "-to-" + to.form.name
	completed, declined, fan := s.startOrder(t, from, prefix+"-completed", big), s.startOrder(t, from, prefix+"-declined", big), prefix+"-fan"
	from.do(t, "start", fields{"name": fan, "type": "fan", "input": "{}"}).succeeds(t)
	completed.awaitPaid(t)
	declined.awaitPaid(t)
	s.awaitEvents(t, fan, api.WorkflowEvent_await, 3)
	// The branches go on out of order, so that a replay has to follow the history.
	from.signal(t, fan, "go2", "30")
	s.awaitEvents(t, fan, api.WorkflowEvent_done, 4)
	from.kill()

	to.do(t, "work", nil).succeeds(t)
	to.signal(t, declined.name, "approved", `"no"`)
	to.signal(t, fan, "go0", "10")
	completed.complete(t, to)
	declined.expectUndone(t, to, "declined", "1")
	s.awaitEvents(t, fan, api.WorkflowEvent_done, 5)
	to.signal(t, fan, "go1", "20")
	s.awaitEvents(t, fan, api.WorkflowEvent_completed, 1)
	r := to.do(t, "result", fields{"name": fan}).succeeds(t)
	r.check(t, canonical(t, r.Value) == "[10,21,32]", "the sums 10, 21 and 32")
	s.expectHistory(t, fan, "fan")
}
