package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
	"github.com/decree/decree/test/rig/dbtest"
	"github.com/decree/decree/test/rig/faultdisk"
)

func TestMain(m *testing.M) {
	remote.ServeIfAsked()
	faultdisk.ServeIfAsked()
	m.Run()
}

func jepsen(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

// TestSlice is a short part of "make jepsen". The output has each run's seed.
func TestSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dir := t.TempDir()
	for _, args := range [][]string{
		{"--workload", "bank", "--faults", "kill,client,delay,clock"},
		{"--workload", "append", "--faults", "pause,partition,backup"},
		{"--workload", "names", "--faults", "crash,disk"},
		{"--workload", "register", "--faults", "restart,wipe,member", "--tls"},
	} {
		out, err := jepsen(t, append(args, "--duration", "6s", "--clients", "8", "--out", dir)...)
		if t.Log(out); err != nil {
			t.Fatal(err)
		}
	}

	saved, err := filepath.Glob(filepath.Join(dir, "*-bank"))
	if err != nil || len(saved) != 1 {
		t.Fatalf("found %v, %v; want one folder", saved, err)
	}
	if out, err := jepsen(t, "--check", saved[0]); err != nil {
		t.Fatalf("the saved run: %v\n%s", err, out)
	}
	forgeAudit(t, filepath.Join(saved[0], "history.jsonl"))
	out, err := jepsen(t, "--check", saved[0])
	if !errors.Is(err, errInvalid) || !strings.Contains(out, "wrong-total") {
		t.Errorf("a forged audit: %v\n%s", err, out)
	}
	if page, err := os.ReadFile(filepath.Join(saved[0], "report.html")); err != nil || !bytes.Contains(page, []byte("wrong-total")) {
		t.Errorf("the report does not show the forged audit: %v", err)
	}
	if err := os.Truncate(filepath.Join(saved[0], "history.jsonl"), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := jepsen(t, "--check", saved[0]); err == nil || !strings.Contains(err.Error(), "and the run made") {
		t.Errorf("a history that was cut short: %v", err)
	}
}

func TestSQLSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dbtest.Require(t, dbtest.Kinds...)
	out, err := jepsen(t, "--workload", "sql-bank", "--faults", "kill,client,database", "--duration", "6s", "--clients", "8", "--out", t.TempDir())
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
}

func TestJavaSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dbtest.Require(t, dbtest.Kinds...)
	if err := localsdk.Java.Check(t.Context()); localsdk.Skippable(err) {
		t.Skip(err)
	}
	out, err := jepsen(t, "--workload", "sql-bank-java", "--faults", "client", "--tls", "--duration", "8s", "--rest", "3s", "--clients", "4", "--out", t.TempDir())
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
}

func TestWorkflowSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dbtest.Require(t, dbtest.Kinds...)
	out, err := jepsen(t, "--workload", "workflow", "--faults", "kill,client,database", "--duration", "6s", "--clients", "4", "--out", t.TempDir())
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
}

func forgeAudit(t *testing.T, path string) {
	t.Helper()
	ops, err := history.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	audit := slices.IndexFunc(ops, func(op history.Op) bool { return op.Final && op.Outcome == history.OK })
	ops[audit].Steps[0].Value++
	if err := history.Save(path, ops); err != nil {
		t.Fatal(err)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--workload bonk":                                  `no workload "bonk"`,
		"--node unused --faults kill,flood":                `no fault "flood"`,
		"--node unused --workload phantom --faults client": `no fault "client"`,
		"--nodes 4":                    "3, 5, 7 or 9",
		"--duration 0s":                "above 0",
		"--clients 0":                  "from 1 to",
		"--faults none --min-faults 5": "cannot be reached",
		"--scenario other":             "no scenario",
		"--check no-such-folder":       "not a run's folder",
	} {
		if _, err := jepsen(t, strings.Fields(args)...); err == nil || errors.Is(err, errInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
