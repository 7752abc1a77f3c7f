package damage

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

func lay(t *testing.T, c Copy) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "data")
	if _, err := c.PutBack(dir, nil); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestEachHarmChangesOneFileAndReachesEveryKind(t *testing.T) {
	older := Copy{"lock": {}, "identity.json": {[]byte("old"), 3}, "groups/journal-0": {[]byte("old"), 4096}}
	newer := Copy{"lock": {}, "identity.json": {[]byte("new"), 3}, "groups/journal-0": {[]byte("new"), 4096}}
	for name, c := range map[string]struct {
		harm  Harm
		kinds int
	}{"flip": {Flip, 2}, "truncate": {Truncate, 2}, "delete": {Delete, 3}, "put one back": {older.PutOneBack, 2}} {
		reached := map[string]bool{}
		for seed := range uint64(10) {
			dir := lay(t, newer)
			how, err := c.harm(dir, rand.New(rand.NewPCG(seed, 0)))
			after, readErr := Take(dir)
			changed := maps.Clone(newer)
			maps.DeleteFunc(changed, func(name string, was saved) bool { is, exists := after[name]; return exists && is.equal(was) })
			if err != nil || readErr != nil || len(changed) != 1 {
				t.Fatalf("%s: %s changed %v: %v, %v", name, how, changed, err, readErr)
			}
			for file := range changed {
				reached[file] = true
			}
		}
		if len(reached) != c.kinds {
			t.Errorf("%s reached only %v", name, reached)
		}
	}
}

func TestPutBackLeavesNothingNewer(t *testing.T) {
	older := Copy{"groups/journal-0": {[]byte("old"), 4096}}
	dir := lay(t, Copy{"groups/journal-0": {[]byte("newer"), 8192}, "groups/other": {}})
	_, err := older.PutBack(dir, nil)
	if after, readErr := Take(dir); err != nil || readErr != nil || !maps.EqualFunc(after, older, saved.equal) {
		t.Errorf("got %v: %v, %v", after, err, readErr)
	}
}
