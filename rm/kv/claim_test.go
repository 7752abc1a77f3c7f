package kv

import (
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// lock is "prepared" once it has returned.
func (d *desk) lock(age int64, action api.LockRequest_Action, kind wire.Op_Kind, key string) (is func(want string)) {
	return d.call(age, 0, &wire.Call{Kind: &wire.Call_Lock{Lock: &wire.Lock{Owner: uint64(age), Age: age, Action: action, Ops: []*wire.Op{{Kind: kind, Key: key}}}}})
}

func TestAClaimHoldsOnlyYoungerWritersBack(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.lock(5, api.LockRequest_take, wire.Op_SCAN, "p/")("prepared")
		d.lock(5, api.LockRequest_take, wire.Op_GET, "k")("prepared")
		d.prepare(6, 0, put("k", "v"))("died")
		patient := d.prepare(7, time.Minute, add("p/new", 1, nil))
		patient("waits")
		d.prepare(8, 0, put("q", "v"), &api.Operation{Kind: &api.Operation_Get{Get: &api.Get{Key: "p/read"}}})("prepared")
		d.prepare(4, 0, put("p/older", "v"))("prepared")
		d.prepare(5, 0, put("k", "own"))("prepared")
		d.lock(5, api.LockRequest_release, wire.Op_GET, "k")("prepared")
		patient("prepared")
	})
}

func TestAYoungerClaimWaitsAndAnOlderOneDoesNot(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.lock(5, api.LockRequest_take, wire.Op_GET, "p/k")("prepared")
		younger := d.lock(6, api.LockRequest_take, wire.Op_SCAN, "p/")
		younger("waits")
		d.lock(7, api.LockRequest_take, wire.Op_GET, "q")("prepared")
		d.lock(4, api.LockRequest_take, wire.Op_GET, "p/k")("prepared")
		d.lock(5, api.LockRequest_release, wire.Op_GET, "p/k")
		younger("waits")
		d.lock(4, api.LockRequest_release, wire.Op_GET, "p/k")
		younger("prepared")
	})
}

func TestAClaimLapsesUnlessItIsRenewed(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.lock(5, api.LockRequest_take, wire.Op_GET, "k")
		writer := d.prepare(6, time.Minute, put("k", "v"))
		for range 5 {
			time.Sleep(api.LockLease / 2)
			d.lock(5, api.LockRequest_renew, wire.Op_GET, "k")
		}
		writer("waits")
		time.Sleep(api.LockLease)
		writer("prepared")
		d.lock(5, api.LockRequest_renew, wire.Op_GET, "other")
		d.prepare(7, 0, put("other", "v"))("prepared") // a late renewal takes nothing
	})
}
