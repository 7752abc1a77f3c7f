package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/decree/decree/"

// layers is the map in CONTRIBUTING.md, from the top. A package is in the layer of its nearest listed folder.
var layers = []string{
	"cmd examples jepsen-like tools test rm/rmtest client/decreetest",
	"internal/local internal/observe/load internal/input/script",
	"client",
	"internal/node",
	"internal/observe/dashboard internal/observe/monitor internal/transport/gateway internal/transport/server",
	"internal/node/service",
	"internal/cluster/membership internal/cluster/resize internal/cluster/backup internal/cluster/capacity",
	"internal/outbox",
	"internal/workflow/saga internal/workflow/runs",
	"rm/tcc",
	"internal/workflow/dispatch internal/workflow/definition internal/workflow/callout internal/workflow/calendar",
	"txnmgr",
	"rm",
	"internal/cluster/route",
	"internal/cluster/replica",
	"internal/cluster/journal internal/cluster/witness internal/storage",
	"internal/transport/security internal/observe/metrics internal/observe/tracing internal/transport/batch internal/transport/budget internal/node/faults internal/observe/buildinfo",
	"internal/sql/xa internal/sql/dburl internal/outbox/eventtable internal/input/document internal/input/textfile internal/pace",
	"fsm",
	"internal/wire",
	"api",
}

// placed matches the packages that are internal, public on purpose, or part of the fixed top level.
var placed = regexp.MustCompile(`^(api$|(client|txnmgr|fsm|rm|test)\b|examples/)|\binternal/`)

func layerOf(t *testing.T, path string) int {
	t.Helper()
	for folder := path; folder != ""; folder = folder[:max(0, strings.LastIndex(folder, "/"))] {
		if at := slices.IndexFunc(layers, func(layer string) bool { return slices.Contains(strings.Fields(layer), folder) }); at >= 0 {
			return at
		}
	}
	t.Fatalf("%s is in no layer", path)
	return 0
}

func TestTheTopLevelIsFixed(t *testing.T) {
	for path := range strings.FieldsSeq("go.mod cmd/node cmd/client txnmgr fsm rm jepsen-like Makefile README.md") {
		_, err := os.Stat("../../" + path)
		must(t, err)
	}
}

func TestImportsPointDown(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{.Name}} {{join .Imports " "}}`, "./...")
	list.Dir = "../.."
	output, err := list.Output()
	must(t, err)
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		importer := strings.TrimPrefix(paths[0], module)
		layer := layerOf(t, importer)
		if paths[1] != "main" && !placed.MatchString(importer) {
			t.Errorf("%s could be imported from outside, and would be kept for good", importer)
		}
		for _, path := range paths[2:] {
			if own, ours := strings.CutPrefix(path, module); ours && layerOf(t, own) < layer {
				t.Errorf("%s imports %s, which is above it", importer, own)
			}
			if strings.HasPrefix(path, "github.com/hashicorp/raft") && importer != "internal/cluster/replica" {
				t.Errorf("%s imports %s, which only internal/cluster/replica may", importer, path)
			}
			if strings.HasPrefix(path, "github.com/cockroachdb/pebble") && importer != "internal/storage" {
				t.Errorf("%s imports %s, which only internal/storage may", importer, path)
			}
			machine := strings.HasPrefix(importer, "fsm") && importer != "fsm/fsmtest"
			if machine && slices.Contains([]string{"os", "net", "sync", "context", "math/rand", "math/rand/v2", "crypto/rand"}, path) {
				t.Errorf("the state machine %s imports %s", importer, path)
			}
		}
	}
}
