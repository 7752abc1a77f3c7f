package callout_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAWildcardCoversOnlyTheNamesUnderItsDomain(t *testing.T) {
	c, err := callout.New(callout.Config{Allow: []string{"*.Example.internal", "*.pay.test:8443"}, Calls: 1}, false)
	clustertest.Must(t, err)
	for host, allowed := range map[string]bool{
		"stock.example.internal": true, "A.b_c.EXAMPLE.internal:81": true, "eu.pay.test:8443": true,
		"eu.pay.test": false, "example.internal": false, ".example.internal": false, "badexample.internal": false,
		"a.example.internal.test": false, "*.example.internal": false, "[::1%25.example.internal]": false, "a.test/.example.internal": false,
	} {
		if err := c.Check("http://" + host + "/"); (err == nil) != allowed {
			t.Errorf("%s: %v", host, err)
		}
	}
	for _, pattern := range []string{"*", "*.", "*example.internal", "a.*.internal", "*.*.internal", "*.0.0.1"} {
		if _, err := callout.New(callout.Config{Allow: []string{pattern}, Calls: 1}, false); err == nil {
			t.Errorf("%s is taken", pattern)
		}
	}
}

func TestAnOperatorsHeaderIsSentOrRefused(t *testing.T) {
	host := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%s %s", r.Host, r.UserAgent()) })
	call := caller(t, callout.Config{Headers: []string{host + "=host: stock.internal", host + "=User-Agent: shop"}})
	if report := call(host); report.GetResult() != `"stock.internal shop"` {
		t.Errorf("the service got %v", report)
	}
	for _, field := range []string{"Content-Length: 1", "transfer-encoding: chunked", "Trailer: X", "Connection: close", "Idempotency-Key: k", "Decree-Signature: s", "Ce-Id: 1", "Host: a b"} {
		if _, err := callout.New(callout.Config{Headers: []string{host + "=" + field}, Calls: 1}, true); err == nil || !strings.Contains(err.Error(), "--service-header") {
			t.Errorf("%s: %v", field, err)
		}
	}
}
