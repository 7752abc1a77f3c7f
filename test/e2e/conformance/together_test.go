package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

func TestLanguagesTogether(t *testing.T) {
	clustertest.Parallel(t)
	// A subtest, so that picking a form does not build them all.
	t.Run("all", func(t *testing.T) {
		for _, f := range forms {
			f.require(t)
		}
		s := newShop(t, 1)
		var drivers []*driver
		for _, f := range forms {
			drivers = append(drivers, s.launch(t, f))
		}
		t.Run("transaction", func(t *testing.T) {
			for _, owner := range drivers {
				s.spanAll(t, owner, drivers)
			}
			s.awaitPrepared(t, 0)
		})
		t.Run("workflows", func(t *testing.T) {
			workers := slices.DeleteFunc(slices.Clone(drivers), func(d *driver) bool { return !d.form.has("work") })
			ring := append(slices.Clone(workers), s.launch(t, forms[0]))
			ring[0].do(t, "work", nil).succeeds(t)
			for i := range workers {
				s.handOver(t, ring[i], ring[i+1])
			}
		})
	})
}

// spanAll has each service move 30 on an account of its own, within one transaction.
func (s *shop) spanAll(t *testing.T, owner *driver, services []*driver) {
	t.Helper()
	key := "by/" + owner.form.name
	var urls []string
	var accounts []int64
	// Two joins of one transaction do not share rows, but they may add to one key.
	for _, d := range services {
		id := s.account(t, 100)
		accounts = append(accounts, id)
		urls = append(urls, d.listen(t).route("join", "orders", id, -30)+"&key="+key, d.listen(t).route("join", "billing", id, 30))
	}
	overdraw := services[len(services)-1].listen(t).route("join", "billing", s.account(t, 100), -500)
	for _, span := range []fields{{"key": key, "urls": urls, "fail": true}, {"key": key, "urls": append(slices.Clone(urls), overdraw)}} {
		r := owner.do(t, "span", span)
		r.aborts(t)
		for _, id := range accounts {
			s.expectBalances(t, id, 100, 100)
		}
		s.Expect(t, key, "")
	}
	owner.do(t, "span", fields{"name": key, "key": key, "urls": urls}).commits(t)
	for _, id := range accounts {
		s.expectBalances(t, id, 70, 130)
	}
	s.Expect(t, key, fmt.Sprint(1+len(services)))
}
