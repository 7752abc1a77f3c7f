package callout

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
	"github.com/decree/decree/internal/wire"
)

// errorBytes keeps a failure, which is logged with every try, to a line.
const errorBytes = 300

// report tells what a reply means.
func (r Request) report(host string, answer reply) *wire.SagaReport {
	text, err := answer.text()
	status := uint32(answer.status)
	if status/100 == 2 {
		if err != nil {
			return unkept("its result was not kept: " + err.Error())
		}
		return Success(text)
	}
	why := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", host, status, http.StatusText(answer.status)))
	if text = bytes.TrimSpace(text); len(text) > 0 {
		why += ": " + string(text[:min(len(text), errorBytes)])
	}
	report := Failure(wire.SagaReport_FAILED, why)
	switch final := slices.Contains(r.FinalOn, status); {
	case final || status == http.StatusConflict || slices.Contains(r.RefuseOn, status):
		report.Outcome, report.Final = wire.SagaReport_REFUSED, final || answer.header.Get(api.RefusalHeader) == api.FinalRefusal
	case status == http.StatusTooEarly:
		report = &wire.SagaReport{Outcome: wire.SagaReport_WORKING}
	}
	// A 5xx or a 408 may be a proxy's, which has passed the request on. A redirect may follow the work, and after a 425 it has begun.
	report.Inert = status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooEarly
	report.RetryAfter = int64(retryAfter(answer.header, time.Now()))
	return report
}

// Success reports a try that worked. A result that is not JSON becomes a JSON string.
func Success(result []byte) *wire.SagaReport {
	report := &wire.SagaReport{Outcome: wire.SagaReport_DONE}
	var compact bytes.Buffer
	switch {
	case len(result) > api.MaxResultBytes:
		return unkept(fmt.Sprintf("its result passed the limit of %d KiB, and was not kept", api.MaxResultBytes>>10))
	case len(bytes.TrimSpace(result)) == 0:
	case utf8.Valid(result) && json.Compact(&compact, result) == nil:
		report.Result = compact.String()
	default:
		report.Result = document.Value{Kind: document.String, Text: string(result)}.JSON()
	}
	return report
}

func unkept(why string) *wire.SagaReport { return Failure(wire.SagaReport_DONE, why) }

func unsent(why string) *wire.SagaReport {
	report := Failure(wire.SagaReport_FAILED, why)
	report.Inert = true
	return report
}

// Failure reports a try that did not work, in one printable line.
func Failure(outcome wire.SagaReport_Outcome, why string) *wire.SagaReport {
	why = strings.Join(strings.FieldsFunc(why, func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }), " ")
	return &wire.SagaReport{Outcome: outcome, Error: strings.ToValidUTF8(why[:min(len(why), errorBytes)], "")}
}
