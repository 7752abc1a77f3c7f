package callout_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/test/rig/clustertest"
)

func serve(t *testing.T, handle http.HandlerFunc) (host string) {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func caller(t *testing.T, config callout.Config) func(url string) *wire.SagaReport {
	t.Helper()
	config.Calls = 1
	c, err := callout.New(config, true)
	clustertest.Must(t, err)
	return func(url string) *wire.SagaReport {
		return c.Call(t.Context(), callout.Request{URL: "http://" + url, Body: `{"n":1}`, GID: "g", Branch: "01", Op: api.OpCompensate})
	}
}

func TestTheStatusAloneDecides(t *testing.T) {
	call := caller(t, callout.Config{})
	for _, c := range []struct {
		status       int
		body         string
		outcome      wire.SagaReport_Outcome
		result, says string
	}{
		{200, `{"dtm_result": "FAILURE"}`, wire.SagaReport_DONE, `{"dtm_result":"FAILURE"}`, ""},
		{201, "made \"it\"\xff", wire.SagaReport_DONE, "\"made \\\"it\\\"\uFFFD\"", ""},
		{204, "", wire.SagaReport_DONE, "", ""},
		{200, strings.Repeat("x", 1<<20), wire.SagaReport_DONE, "", "passed the limit of 64 KiB"},
		{409, "SUCCESS\n\x1b[2J\xff", wire.SagaReport_REFUSED, "", "409 Conflict: SUCCESS [2J"},
		{425, "", wire.SagaReport_WORKING, "", ""},
		{400, "", wire.SagaReport_FAILED, "", "400 Bad Request"},
		{500, strings.Repeat("é", 1<<10), wire.SagaReport_FAILED, "", "500"},
	} {
		report := call(serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.status); fmt.Fprintf(w, "%s", c.body) }))
		if report.GetOutcome() != c.outcome || report.GetResult() != c.result || !strings.Contains(report.GetError(), c.says) || len(report.GetError()) > 300 {
			t.Errorf("%d gave %.400v", c.status, report.String())
		}
	}
}

func TestTheConvention(t *testing.T) {
	report := caller(t, callout.Config{})(serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure shows in the comparison
		fmt.Fprintf(w, "[%q, %q, %q, %s]", r.Method, r.RequestURI, r.Header.Get("Idempotency-Key"), body)
	}) + "/a%2Fb?x=1")
	if want := `["POST","/a%2Fb?x=1&gid=g&trans_type=saga&branch_id=01&op=compensate","g:01:compensate",{"n":1}]`; report.GetResult() != want {
		t.Errorf("the service saw %v", report)
	}
}

func TestOnlyAllowedHostsAreCalledAndNoRedirectIsFollowed(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the other service was called") })
	allowed := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+other, http.StatusTemporaryRedirect)
	})
	if report := caller(t, callout.Config{})(allowed); !strings.Contains(report.GetError(), "307") {
		t.Errorf("a redirect gave %v", report)
	}
	call := caller(t, callout.Config{Allow: []string{allowed}})
	for url, says := range map[string]string{other: "decree service allow " + other, allowed + "@" + other: "a user or a password",
		allowed + "/?op=action": "parameters that the node adds", allowed + "/#x": "a # or a space"} {
		if report := call(url); !strings.Contains(report.GetError(), says) {
			t.Errorf("%s gave %v", url, report)
		}
	}
	public, err := callout.New(callout.Config{Calls: 1}, false)
	if clustertest.Must(t, err); public.Check("http://"+other) == nil {
		t.Error("a node that others can reach allows loopback")
	}
}

// The standard transport would resend a request that has an Idempotency-Key.
func TestOneCallIsOneRequest(t *testing.T) {
	var requests atomic.Int64
	call, host := caller(t, callout.Config{}), serve(t, func(http.ResponseWriter, *http.Request) {
		if requests.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	call(host)
	if report := call(host); report.GetOutcome() != wire.SagaReport_FAILED || requests.Load() != 2 {
		t.Errorf("%v after %d requests", report, requests.Load())
	}
}

func TestSignaturesAndHeaders(t *testing.T) {
	const key = "sixteen bytes at the least\n"
	file := filepath.Join(t.TempDir(), "key")
	clustertest.Must(t, os.WriteFile(file, []byte(key), 0o600))
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.Header.Get("Authorization")) })
	signed := barrier.Signed([]byte(key), echo)
	guarded, plain := serve(t, signed.ServeHTTP), serve(t, echo)
	call := caller(t, callout.Config{KeyFile: file, Headers: []string{guarded + "=Authorization: Bearer a=b:c"}})
	if there, elsewhere := call(guarded+"/a%20b"), call(plain); there.GetResult() != `"Bearer a=b:c"` || elsewhere.GetResult() != `""` {
		t.Errorf("its service saw %v, and another %v", there, elsewhere)
	}
	now, secret := time.Now().Unix(), []byte(strings.TrimSpace(key))
	status := func(signature string) int {
		request, response := httptest.NewRequest(http.MethodPost, "/?op=try", nil), httptest.NewRecorder()
		request.Header.Set(api.SignatureHeader, signature)
		signed.ServeHTTP(response, request)
		return response.Code
	}
	if code := status(strings.Replace(api.Signature(secret, now, "/?op=try", nil, nil), ",", ",v1=00,v2=later,", 1)); code != http.StatusOK {
		t.Errorf("one among others got %d", code)
	}
	// From openssl dgst -sha256 -hmac, as the docs describe it.
	if got := api.Signature([]byte("key"), 1, "/a?b", http.Header{"Ce-Id": {"i"}, "Ce-Aggregatetype": {"a"}, "Ce-Subject": {"s"}, "Ce-Type": {"t"}}, []byte("{}")); got != "t=1,v1=95c137d3f5da8b1136eaf66c4ebe10b99b0aa8493fd33d8b3c7abaee24e45d5f" {
		t.Errorf("the signature is %s", got)
	}
	for name, signature := range map[string]string{"none": "", "another key": api.Signature([]byte("other"), now, "/?op=try", nil, nil),
		"another op": api.Signature(secret, now, "/?op=cancel", nil, nil), "another body": api.Signature(secret, now, "/?op=try", nil, []byte("1")),
		"an old one": api.Signature(secret, now-3600, "/?op=try", nil, nil), "another event": api.Signature(secret, now, "/?op=try", http.Header{"Ce-Id": {"1"}}, nil)} {
		if code := status(signature); code != http.StatusUnauthorized {
			t.Errorf("%s got %d", name, code)
		}
	}
}

func TestBadSettings(t *testing.T) {
	for says, config := range map[string]callout.Config{
		"--service-calls 0":                    {},
		`"http://shop" is not HOST`:            {Calls: 1, Allow: []string{"http://shop"}},
		`"*shop" is not HOST`:                  {Calls: 1, Allow: []string{"*shop"}},
		`"shop:99999" is not HOST`:             {Calls: 1, Allow: []string{"shop:99999"}},
		"number 1 is not HOST[:PORT]=NAME":     {Calls: 1, Headers: []string{"Authorization: secret"}},
		"the key has 0 bytes; the least is 16": {Calls: 1, KeyFile: os.DevNull},
	} {
		if _, err := callout.New(config, true); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, says)
		}
	}
}
