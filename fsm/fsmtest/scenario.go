package fsmtest

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var rewrite = flag.Bool("rewrite", false, "replace the results in testdata with what the code does")

// Scenarios plays the files in testdata. A line is a comment, or a step and,
// behind " => ", what it gives. start returns the player for one file.
func Scenarios(t *testing.T, start func(*testing.T) (play func(words []string) string)) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenario: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			play, lines := start(t), strings.Split(string(want), "\n")
			for i, line := range lines {
				if step, _, _ := strings.Cut(line, " => "); step != "" && !strings.HasPrefix(step, "#") {
					lines[i] = strings.TrimSuffix(step+" => "+play(strings.Fields(step)), " => ")
				}
			}
			if got := strings.Join(lines, "\n"); *rewrite {
				if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("the transcript differs (-want +got); if that is right, run go test -rewrite:\n%s", diff)
			}
		})
	}
}
