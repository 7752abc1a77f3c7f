package history

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestLoadReturnsWhatWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.jsonl")
	saved := []Op{
		{ID: 1, Invoked: 1, Completed: 2, Outcome: OK, Steps: []Step{{Do: ReadList, Key: "x", List: []int64{1, 2}}}},
		{ID: 2, Process: 3, Invoked: 2, Completed: 9, Outcome: Fail, Name: "n", Refused: true, Final: true, Error: "two\nlines"},
	}
	if err := Save(path, saved); err != nil {
		t.Fatal(err)
	}
	if loaded, err := Load(path); err != nil || !reflect.DeepEqual(loaded, saved) {
		t.Fatalf("loaded %v, %v; want %v", loaded, err, saved)
	}
}

func TestLoadRefusesDamage(t *testing.T) {
	for line, want := range map[string]string{
		`{"outcome":"maybe"}`:                        `"maybe" is not`,
		`{"outcome":"ok","invoked":2,"completed":1}`: "completes before",
		`{"outcome":"ok","steps":[{"do":"jump"}]}`:   `no action "jump"`,
		`{"outcome":"ok","stops":[]}`:                "unknown field",
		`{"outcome":"ok"`:                            "unexpected EOF",
	} {
		path := filepath.Join(t.TempDir(), "history.jsonl")
		if err := os.WriteFile(path, []byte(line), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
