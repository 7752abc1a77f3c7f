package monitoring

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

type logLine struct{ Time, Level, Msg, Error string }

func linesOf(t *testing.T, node *localcluster.Node) (lines []logLine) {
	t.Helper()
	for text := range strings.Lines(node.Log()) {
		var line logLine
		if !strings.HasSuffix(text, "\n") {
			break // it is being written
		}
		if err := json.Unmarshal([]byte(text), &line); err != nil || line.Time == "" || line.Msg == "" {
			t.Fatalf("%q is no line of a JSON log: %v", text, err)
		}
		lines = append(lines, line)
	}
	return lines
}

func awaitLine(t *testing.T, node *localcluster.Node, start string) (line logLine) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		lines := linesOf(t, node)
		at := slices.IndexFunc(lines, func(line logLine) bool { return strings.HasPrefix(line.Msg, start) })
		if at < 0 {
			return errors.New("no line starts with " + start)
		}
		line = lines[at]
		return nil
	})
	return line
}

func TestTheLogIsQuietUntilSomethingIsWrong(t *testing.T) {
	t.Parallel()
	c, s := clustertest.Start(t, 1, "--log-format", "json"), startService(t)
	const requests = 100
	for range requests {
		c.Do(t, transfer()...)
	}
	scrape(t, c.Nodes[0])
	lines := linesOf(t, c.Nodes[0])
	if len(lines) > requests/5 || slices.ContainsFunc(lines, func(line logLine) bool { return line.Level != "INFO" }) {
		t.Errorf("the log is not quiet: %v", lines)
	}
	_, err := c.Client.StartSaga(t.Context(), "order-1", sticking(s.step("charge", "/down", `"no\nfunds"`)))
	must(t, err)
	if line := awaitLine(t, c.Nodes[0], "a saga keeps failing"); line.Level != "WARN" || !strings.HasSuffix(line.Error, `"no\nfunds"`) {
		t.Errorf("the line is %+v", line)
	}
}

func TestTheDebugLogHasTheLibrarysLinesInTheSameForm(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, 1, "--log-format", "json", "--log-level", "debug")
	if line := awaitLine(t, c.Nodes[0], "raft: entering leader state"); line.Level != "DEBUG" {
		t.Errorf("the line is %+v", line)
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	t.Parallel()
	node := clustertest.New(t, 1).Nodes[0]
	for flag, want := range map[string]string{
		"--log-format=xml":                             "expected text or json",
		"--trace-endpoint=127.0.0.1:1":                 "--trace-endpoint: expected the URL",
		"--trace-endpoint=http://a:secret@127.0.0.1:1": "OTEL_EXPORTER_OTLP_HEADERS",
		"--trace-one-in=5":                             "needs --trace-endpoint",
	} {
		output, err := exec.CommandContext(clustertest.Context(t), node.Binary, append([]string{flag}, node.Args...)...).CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 78 || !strings.Contains(string(output), want) || strings.Contains(string(output), "secret") {
			t.Errorf("%s: %v: %s", flag, err, output)
		}
	}
}
