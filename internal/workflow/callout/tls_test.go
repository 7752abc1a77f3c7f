package callout_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestANodePresentsItsCertificateAndTheRenewedOne(t *testing.T) {
	must, set := clustertest.Must, security.Set(t.TempDir())
	for _, name := range []string{"service", "old", "new"} {
		must(t, set.Issue(name, []string{"127.0.0.1"}, time.Hour))
	}
	own, old, renewed := set.Config("service"), set.Config("old"), set.Config("new")
	certificate, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	must(t, err)
	authority, err := security.LoadAuthority(own.CA)
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		fmt.Fprintf(w, "%s", r.TLS.PeerCertificates[0].Subject.CommonName)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: authority}
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	connect := func(config callout.Config) func() *wire.SagaReport {
		config.Calls = 1
		c, err := callout.New(config, true)
		must(t, err)
		return func() *wire.SagaReport { return c.Call(t.Context(), callout.Request{URL: server.URL}) }
	}

	if report := connect(callout.Config{TLSCA: own.CA})(); report.GetOutcome() != wire.SagaReport_FAILED {
		t.Errorf("without a certificate: %v", report)
	}
	if report := connect(callout.Config{TLSCert: old.Cert, TLSKey: old.Key})(); report.GetOutcome() != wire.SagaReport_FAILED || !report.GetInert() {
		t.Errorf("without the authority: %v", report)
	}
	call := connect(callout.Config{TLSCA: own.CA, TLSCert: old.Cert, TLSKey: old.Key})
	for _, step := range [][3]string{{old.Cert, old.Cert, `"old"`}, {renewed.Cert, old.Cert, `"old"`}, {renewed.Key, old.Key, `"new"`}} {
		must(t, os.Rename(step[0], step[1]))
		if report := call(); report.GetResult() != step[2] {
			t.Errorf("with %s: %v", step[0], report)
		}
	}
}

func TestAReloadReadsTheAuthoritiesAgain(t *testing.T) {
	must := clustertest.Must
	issue := func() security.Config {
		set := security.Set(t.TempDir())
		must(t, set.Issue("service", []string{"127.0.0.1"}, time.Hour))
		return set.Config("service")
	}
	own, file := issue(), issue().CA
	certificate, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	c, err := callout.New(callout.Config{TLSCA: file, Calls: 1}, true)
	must(t, err)
	expect := func(when string, trusted bool) {
		t.Helper()
		report, posted := c.Call(t.Context(), callout.Request{URL: server.URL}), c.Post(t.Context(), server.URL, http.Header{}, "")
		if (report.GetOutcome() == wire.SagaReport_DONE) != trusted || (posted == nil) != trusted {
			t.Errorf("%s: %v, %v", when, report, posted)
		}
	}

	must(t, os.Rename(own.CA, file))
	expect("before the reload", false)
	must(t, c.Reload())
	expect("after the reload", true)
	must(t, os.Truncate(file, 0))
	if c.Reload() == nil {
		t.Error("an empty file loads")
	}
	expect("after a reload that failed", true)
}
