package conformance

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// write is a command that adds 1 to a key, with the marks of the request that carries that.
type write struct {
	do      string
	with    fields
	marks   []string
	applied func(*testing.T)
}

// writes has one of each kind, under names or not.
func (s suite) writes(t *testing.T, d *driver, prefix string, named bool) []write {
	t.Helper()
	name := func(kind string) string {
		if !named {
			return ""
		}
		return "name-" + kind + "-" + prefix
	}
	once := func(key, value string) func(*testing.T) {
		return func(t *testing.T) { t.Helper(); s.Expect(t, key, value) }
	}
	id := s.account(t, 100)
	// The reads of a transact have its key too, so the mark is the value that it puts.
	counter := fmt.Sprint(777_000_000_000_001 + 10*id)
	s.Do(t, client.Add(prefix+"-increment", 777_000_000_000_000+10*id))
	return slices.DeleteFunc([]write{
		{"execute", fields{"name": name("execute"), "ops": []fields{add(prefix+"-execute", 1)}}, []string{prefix + "-execute"}, once(prefix+"-execute", "1")},
		{"increment", fields{"name": name("increment"), "keys": []string{prefix + "-increment"}},
			[]string{counter, base64.StdEncoding.EncodeToString([]byte(counter))}, once(prefix+"-increment", counter)},
		{"transfer", d.transfer(t, name("transfer"), id, prefix+"-transfer"), []string{prefix + "-transfer"}, func(t *testing.T) {
			t.Helper()
			s.expectBalances(t, id, 70, 130)
			s.Expect(t, prefix+"-transfer", "1")
		}},
	}, func(w write) bool { return !d.form.has(w.do) })
}

// lostReplies gives the driver a node of another cluster as its second endpoint, so each resend could go astray.
func (s suite) lostReplies(t *testing.T) {
	own, astray := s.newProxy(t, s.form.endpoints(s.Nodes...)[0]), s.newProxy(t, s.form.endpoints(s.other.Nodes...)[0])
	d := s.launch(t, s.form, own.address, astray.address)
	d.execute(t, "", add("lost-early", 1)).fails(t, "unavailable")
	own.open(t)
	d.awaitCluster(t)
	astray.open(t)

	t.Run("once", func(t *testing.T) {
		all := append(s.writes(t, d, "lost-unnamed", false), s.writes(t, d, "lost-named", true)...)
		all = append(all, write{"span", fields{"key": "lost-span", "urls": []string{}}, []string{"lost-span"}, func(t *testing.T) { t.Helper(); s.Expect(t, "lost-span", "1") }})
		for _, w := range all {
			sprung := own.set(loseAnswer, w.marks...)
			d.do(t, w.do, w.with).commits(t)
			await(t, sprung)
			w.applied(t)
		}
	})
	t.Run("always", func(t *testing.T) {
		for _, w := range s.writes(t, d, "lost-always", true) {
			own.set(loseAnswers, w.marks...)
			w.with["timeout_ms"] = 1500
			// An SDK may learn the outcome in another way.
			r := d.do(t, w.do, w.with)
			r.check(t, r.is("unknown") || r.Error == nil && r.Outcome == "committed", "unknown or a commit")
			own.trap.Store(nil)
			delete(w.with, "timeout_ms")
			d.do(t, w.do, w.with).commits(t)
			w.applied(t)
		}
	})
	t.Run("only-the-other-cluster", func(t *testing.T) {
		own.shut()
		r := d.do(t, "execute", fields{"ops": []fields{add("lost-astray", 1)}, "timeout_ms": 700})
		r.check(t, r.hasKinds("unavailable") || r.is("unknown"), "unavailable or unknown")
		own.open(t)
		d.execute(t, "", get("lost-astray"), get("lost-early")).reads(t, "lost-astray", "", "lost-early", "")
	})
	if reads := s.other.Do(t, client.Scan("lost-")).Reads; len(reads) > 0 {
		t.Errorf("the other cluster has %v", reads)
	}
}

// awaitCluster waits until a node has answered the driver.
func (d *driver) awaitCluster(t *testing.T) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if r := d.execute(t, "", get("any")); r.Error != nil {
			return errors.New(r.exchange)
		}
		return nil
	})
}
