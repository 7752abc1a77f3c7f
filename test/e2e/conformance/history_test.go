package conformance

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/decree/decree/api"
)

var rewrite = flag.Bool("rewrite", false, "replace the histories in testdata; use it with -run /go")

// stepKey is the idempotency key of a step's first use. Every SDK has to arrive at the same, or a step that another tries again would apply twice.
func stepKey(run *api.Workflow, step string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{run.GetId(), fmt.Sprint(run.GetGeneration()), step, "1"}, "\x00")))
	return hex.EncodeToString(sum[:16])
}

// canonical is JSON with sorted keys and no spaces. Its numbers keep their digits.
func canonical(t *testing.T, text string) string {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	sorted, err := json.Marshal(value)
	must(t, err)
	return string(sorted)
}

// expectHistory holds a run to a file in testdata, which is the same for all forms. It leaves out times, failed tries and the texts of errors.
// The pairs are a text that differs between runs, and what stands for it.
func (s *shop) expectHistory(t *testing.T, name, file string, pairs ...string) {
	t.Helper()
	history, err := s.Client.WorkflowHistory(t.Context(), name)
	must(t, err)
	events, run := history.GetEvents(), history.GetWorkflow()
	general := strings.NewReplacer(append(pairs, stepKey(run, "reserve"), "KEY", name+"/wrap-"+stepKey(run, "wrap")[:12], "CHILD")...)
	var lines []string
	for _, event := range events {
		if event.GetKind() == api.WorkflowEvent_retrying {
			continue
		}
		words := []string{event.GetKind().String(), event.GetName()}
		if event.GetKind() == api.WorkflowEvent_cancel {
			words = words[:1] // its name tells whether a worker held the run just then
		}
		if op := int(event.GetOp()); op > 0 && op < len(events) {
			words = append(words, fmt.Sprintf("(%s %s)", events[op].GetKind(), events[op].GetName()))
		}
		if event.GetFailure() != api.WorkflowEvent_none {
			words = append(words, event.GetFailure().String())
		}
		if event.GetValue() != "" {
			words = append(words, general.Replace(canonical(t, event.GetValue())))
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " ")+"\n")
	}
	if file == "fan" && len(lines) >= 10 {
		slices.Sort(lines[4:10]) // its first steps end in any order, and each is followed by its await
	}
	path, got := filepath.Join("testdata", file+".txt"), strings.Join(lines, "")
	if *rewrite {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("the history of %s differs from %s (-want +got):\n%s", name, path, diff)
	}
}
