package conformance

import (
	"testing"
)

func (s suite) killedBeforePrepare(t *testing.T, d *driver) {
	id := s.account(t, 100)
	transfer := d.transfer(t, "killed-before", id, "killed-before")
	transfer["hang"] = true
	r := d.do(t, "transfer", transfer)
	r.check(t, r.Hanging, "a transfer that hangs")
	d.kill()
	s.expectBalances(t, id, 100, 100)
	s.Expect(t, "killed-before", "")
}

// stall returns a driver whose transfer has got as far as its commit, which the key marks.
func (s suite) stall(t *testing.T, harm harm, name, key string) (d *driver, id int64) {
	t.Helper()
	p := s.newProxy(t, s.form.endpoints(s.Nodes...)[0]).open(t)
	d, id = s.launch(t, s.form, p.address), s.account(t, 100)
	sprung := p.set(harm, key)
	d.send(t, "transfer", d.transfer(t, name, id, key))
	await(t, sprung)
	return d, id
}

func (s suite) killedAfterPrepare(t *testing.T) {
	d, id := s.stall(t, holdRequests, "prepared", "killed-prepared")
	s.awaitPrepared(t, 2)
	d.kill()
	s.expectBalances(t, id, 100, 100)
	s.Expect(t, "killed-prepared", "")
}

func (s suite) killedAfterCommit(t *testing.T, next *driver) {
	d, id := s.stall(t, holdAnswers, "decided", "killed-decided")
	d.kill()
	s.expectBalances(t, id, 70, 130)
	r := next.do(t, "transfer", next.transfer(t, "decided", id, "killed-decided")).commits(t)
	r.check(t, r.Replayed && !r.Ran, "a replay, with no run")
	s.Expect(t, "killed-decided", "1")
}
