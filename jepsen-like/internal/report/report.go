// Package report tells of a judged run, on a terminal and in one HTML file that needs no other.
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/decree/decree/jepsen-like/internal/run"
)

// Print writes the verdict and its reasons.
func Print(out io.Writer, result *run.Result) {
	if result.LeftOut != "" {
		fmt.Fprintln(out, "  left out:", result.LeftOut)
	}
	if result.Valid() {
		fmt.Fprintf(out, "  valid: %v\n", result.Tally)
		return
	}
	fmt.Fprintf(out, "  NOT VALID: %v\n", result.Tally)
	reasons := slices.Clone(result.Problems)
	for _, anomaly := range result.Anomalies {
		reasons = append(reasons, anomaly.String())
	}
	for _, reason := range append(reasons, "the same faults again: "+result.Command()) {
		fmt.Fprintln(out, "  "+strings.ReplaceAll(reason, "\n", "\n  "))
	}
}

//go:embed report.html
var source string

var page = template.Must(template.New("report").Funcs(template.FuncMap{
	"seconds": func(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) },
	"words":   strings.Fields,
	"count":   func(n int) string { return humanize.Comma(int64(n)) },
}).Parse(source))

// Save writes the HTML report.
func Save(path string, result *run.Result) error {
	var html bytes.Buffer
	t := newTimeline(result)
	err := page.Execute(&html, struct {
		*run.Result
		Timeline timeline
		Charts   []chart
	}{result, t, []chart{t.throughput(result.History), t.latency(result.History)}})
	if err != nil {
		return err
	}
	return os.WriteFile(path, html.Bytes(), 0o600)
}
