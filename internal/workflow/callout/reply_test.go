package callout_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

func compressed[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var out bytes.Buffer
	w := newWriter(&out)
	_, _ = io.WriteString(w, text) // a buffer takes all
	_ = w.Close()
	return out.String()
}

func TestRepliesAsServersSendThem(t *testing.T) {
	const clean = `{"name":"Zoë"}`
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(clean) // it is valid
		return text
	}
	call := caller(t, callout.Config{})
	for name, c := range map[string]struct{ header, body, result, says string }{
		"a byte-order mark":    {"", "\uFEFF" + clean, clean, ""},
		"only a mark":          {"", "\uFEFF\r\n", "", ""},
		"indented, with CRLF":  {"Content-Type: text/html", "\r\n{\r\n\t\"name\": \"Zoë\"\r\n}\r\n", clean, ""},
		"UTF-16 with a mark":   {"", utf16(unicode.BigEndian, unicode.UseBOM), clean, ""},
		"UTF-16 by its label":  {"Content-Type: application/json; charset=utf-16le", utf16(unicode.LittleEndian, unicode.IgnoreBOM), clean, ""},
		"Latin-1":              {`Content-Type: application/json;charset="ISO-8859-1"`, "{\"name\":\"Zo\xeb\"}", clean, ""},
		"UTF-8 called Latin-1": {"Content-Type: application/json;charset=ISO-8859-1", clean, clean, ""},
		"text in Latin-1":      {"Content-Type: text/plain; charset=latin1", "Zo\xeb", `"Zoë"`, ""},
		"gzip, and a mark":     {"Content-Encoding: gzip", compressed(gzip.NewWriter, "\uFEFF"+clean), clean, ""},
		"deflate":              {"Content-Encoding: Deflate", compressed(zlib.NewWriter, clean), clean, ""},
		"a bomb":               {"Content-Encoding: gzip", compressed(gzip.NewWriter, strings.Repeat("0", 30<<20)), "", "passed the limit of 64 KiB"},
		"gzip that is cut":     {"Content-Encoding: gzip", compressed(gzip.NewWriter, clean)[:20], "", "not kept: unexpected EOF"},
		"Brotli":               {"Content-Encoding: br", "\x0b\x01\x80", "", "not kept: it is compressed with br"},
	} {
		report := call(serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if name, value, given := strings.Cut(c.header, ": "); given {
				w.Header().Set(name, value)
			}
			_, _ = io.WriteString(w, c.body) // the report tells
		}))
		if report.GetOutcome() != wire.SagaReport_DONE || report.GetResult() != c.result || !strings.Contains(report.GetError(), c.says) || c.says == "" && report.GetError() != "" {
			t.Errorf("%s gave %.400v", name, report.String())
		}
	}
}

func TestOnlyATryThatCannotHaveWorkedIsInert(t *testing.T) {
	call := caller(t, callout.Config{})
	for status, inert := range map[int]bool{303: false, 400: true, 408: false, 409: true, 425: false, 429: true, 500: false, 503: false} {
		if report := call(serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })); report.GetInert() != inert {
			t.Errorf("%d gave %v", status, report)
		}
	}
	if report := call(serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })); report.GetInert() {
		t.Errorf("a lost connection gave %v", report)
	}
	if report := call("127.0.0.1:1"); !report.GetInert() {
		t.Errorf("a refused connection gave %v", report)
	}
}
