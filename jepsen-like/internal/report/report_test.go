package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/run"
)

func TestTextStaysTextEvenWithNoHistory(t *testing.T) {
	const markup = "<b>bold</b>"
	path := filepath.Join(t.TempDir(), "report.html")
	err := Save(path, &run.Result{
		Record:    run.Record{Problems: []string{markup}, Families: []string{markup}, Blows: []fault.Blow{{Effect: fault.Effect{Target: markup, Hit: true}}}},
		Anomalies: []checker.Anomaly{{Story: markup, Ops: []history.Op{{Name: markup}}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"not valid": true, "&lt;b&gt;bold": true, markup: false, "NaN": false, "ZgotmplZ": false, "http": false} {
		if strings.Contains(string(page), text) != want {
			t.Errorf("whether the page has %q: want %v", text, want)
		}
	}
}
