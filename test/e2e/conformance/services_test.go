package conformance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// service is the URL of a driver's.
type service string

func (d *driver) listen(t *testing.T) service {
	t.Helper()
	if d.service == "" {
		d.service = service(d.do(t, "listen", nil).succeeds(t).URL)
	}
	return d.service
}

func (s service) route(path, resource string, id, amount int64) string {
	return fmt.Sprintf("%s/%s?resource=%s&id=%d&amount=%d", s, path, resource, id, amount)
}

// aborts is for a span that its driver gives up, which may report that as an error or as the outcome.
func (r reply) aborts(t *testing.T) {
	t.Helper()
	r.check(t, r.Outcome != "committed" && !r.is("unknown") && (r.Error != nil || r.Outcome == "aborted"), "an abort")
}

func (s suite) spans(t *testing.T, d *driver) {
	callee, id := d.listen(t), s.account(t, 100)
	take, give := callee.route("join", "orders", id, -30), callee.route("join", "billing", id, 30)+"&key=span/joined"
	span := func(name string, fail bool, urls ...string) reply {
		return d.do(t, "span", fields{"name": name, "key": "span/owner", "urls": urls, "fail": fail})
	}
	broken := httptest.NewServer(http.NotFoundHandler())
	defer broken.Close()
	for _, r := range []reply{span("", true, take, give), span("", false, take, give, broken.URL), span("", false, give, callee.route("join", "orders", id, -500))} {
		r.aborts(t)
	}
	s.expectBalances(t, id, 100, 100)
	s.Expect(t, "span/owner", "", "span/joined", "")

	span("span", false, take, give).commits(t)
	span("span", false, take, give).fails(t, "already_committed")
	s.expectBalances(t, id, 70, 130)
	s.Expect(t, "span/owner", "1", "span/joined", "1")

	// A join that fails aborts the transaction, whatever its owner does.
	owner, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, err = owner.Prepare(t.Context(), client.Add("span/owner", 1))
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, callee.route("join", "billing", id, -500), nil)
	must(t, err)
	response, err := owner.Send(s.Web(), request)
	must(t, err)
	must(t, response.Body.Close())
	if result, err := owner.Commit(t.Context()); response.StatusCode/100 == 2 || result.Outcome != api.Outcome_aborted {
		t.Errorf("an overdraft got %s, and the commit %v", response.Status, err)
	}
}

func (s suite) sagas(t *testing.T, d *driver) {
	at, id := d.listen(t), s.account(t, 100)
	step := func(name, resource string, amount int64, more string) string {
		return fmt.Sprintf(`{"name": %q, "action": %q, "compensate": %q, "payload": {"text": "naïve 世界"}}`,
			name, at.route("step", resource, id, amount)+more, at.route("step", resource, id, -amount))
	}
	saga := func(name string, steps ...string) reply {
		return d.do(t, "saga", fields{"name": name, "definition": `{"steps": [` + strings.Join(steps, ", ") + `]}`})
	}
	take, give := step("take", "orders", -30, ""), step("give", "billing", 30, "")
	for range 2 {
		r := saga("saga ü?&+", take, give).succeeds(t)
		r.check(t, r.State == "completed", "a saga that has completed")
	}
	saga("saga ü?&+", take).fails(t, "name_reused")
	saga("empty").fails(t, "invalid")
	r := saga("refused", take, give, step("refuse", "orders", 7, "&refuse=1"))
	r.check(t, r.State == "compensated" && !r.is("unknown"), "a saga that was compensated")
	s.expectBalances(t, id, 70, 130)
}

// call is a node's call to a step, not yet signed.
func call(t *testing.T, url, gid string, op api.CallOp) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		fmt.Sprintf("%s&gid=%s&trans_type=saga&branch_id=01&op=%s", url, gid, op), strings.NewReader("{}"))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	return request
}

func sign(request *http.Request, key string, at time.Time, body string) *http.Request {
	request.Header.Set(api.SignatureHeader, api.Signature([]byte(key), at.Unix(), request.URL.RequestURI(), request.Header, []byte(body)))
	return request
}

// expectStatus takes any 2xx for 200.
func (s suite) expectStatus(t *testing.T, request *http.Request, want int) http.Header {
	t.Helper()
	response, err := s.Web().Do(request)
	must(t, err)
	defer response.Body.Close()
	if got := response.StatusCode; got != want && (want != http.StatusOK || got/100 != 2) {
		t.Fatalf("%s got %d, want %d", request.URL, got, want)
	}
	return response.Header
}

func (s suite) barrier(t *testing.T, d *driver) {
	at, id := d.listen(t), s.account(t, 100)
	deliver := func(gid string, op api.CallOp, amount int64, more string, status int) {
		for _, resource := range []string{"orders", "billing", "orders", "billing"} { // each call comes twice
			request := sign(call(t, at.route("step", resource, id, amount)+more, gid, op), serviceKey, time.Now(), "{}")
			if header := s.expectStatus(t, request, status); status == http.StatusConflict && header.Get(api.RefusalHeader) != api.FinalRefusal {
				t.Errorf("the refusal of %s is not final", request.URL)
			}
		}
	}
	deliver("undone", api.OpAction, 30, "", http.StatusOK)
	s.expectBalances(t, id, 130, 130)
	deliver("undone", api.OpCompensate, -30, "", http.StatusOK)
	s.expectBalances(t, id, 100, 100)

	deliver("late", api.OpCompensate, -7, "", http.StatusOK)
	deliver("late", api.OpAction, 11, "", http.StatusConflict)

	deliver("refused", api.OpAction, 13, "&refuse=1", http.StatusConflict)
	deliver("refused", api.OpAction, 17, "", http.StatusConflict)
	deliver("refused", api.OpCompensate, -19, "", http.StatusOK)
	s.expectBalances(t, id, 100, 100)

	// An error is not recorded, so the call may come again.
	deliver("failing", api.OpAction, -500, "", http.StatusInternalServerError)
	deliver("failing", api.OpAction, -1, "", http.StatusOK)
	s.expectBalances(t, id, 99, 99)
}

func (s suite) signatures(t *testing.T, d *driver) {
	id := s.account(t, 100)
	action := func() *http.Request {
		return call(t, d.listen(t).route("step", "orders", id, 30), "signed", api.OpAction)
	}
	now := time.Now()
	otherQuery := sign(action(), serviceKey, now, "{}")
	otherQuery.URL.RawQuery += "&more=1"
	for _, request := range []*http.Request{action(), otherQuery, sign(action(), "another key", now, "{}"), sign(action(), serviceKey, now, "[]"),
		sign(action(), serviceKey, now.Add(-time.Hour), "{}"), sign(action(), serviceKey, now.Add(time.Hour), "{}")} {
		s.expectStatus(t, request, http.StatusUnauthorized)
	}
	s.expectBalances(t, id, 100, 100)

	// A later node may add the fields of another key or scheme.
	request := sign(action(), serviceKey, now, "{}")
	request.Header.Set(api.SignatureHeader, strings.Replace(request.Header.Get(api.SignatureHeader), ",", ",v1=00,v2=00,", 1))
	s.expectStatus(t, request, http.StatusOK)
	s.expectBalances(t, id, 130, 100)
}
