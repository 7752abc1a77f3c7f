package script

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/kballard/go-shellquote"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/decree/decree/client"
)

func difference(want, got []client.Op) string {
	return cmp.Diff(want, got, cmp.AllowUnexported(client.Op{}), protocmp.Transform())
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "put 'é #1' a#b # a comment\nadd n -3 max 9 min 0\n"
	want := []client.Op{client.Put("é #1", "a#b"), client.Add("n", -3, client.Min(0), client.Max(9))}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{clean, "\ufeff" + clean, utf16, strings.TrimSpace(clean),
		strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "\n", " \t\n\n\t"),
		strings.NewReplacer("put ", "PUT\t", "max", "Max").Replace(clean),
	} {
		s, err := ParseFile(strings.NewReader(text))
		if diff := difference(want, s.Ops); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

// FuzzParse holds that any file parses or gives one line, and that any quoted text comes back whole.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"put a b", "add n 1 min", `check "k >= 1`, "scan '' limit 0 # \\", "\ufeff\r\n", `it's "x" \ #`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseFile(strings.NewReader(text)); err != nil && strings.Contains(err.Error(), "\n") || err == nil && len(s.Lines) == 0 {
			t.Errorf("got %d operations and %q", len(s.Ops), fmt.Sprint(err))
		}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return
		}
		s, err := ParseArguments([]string{shellquote.Join("put", text, text)})
		if diff := difference([]client.Op{client.Put(text, text)}, s.Ops); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
	})
}
