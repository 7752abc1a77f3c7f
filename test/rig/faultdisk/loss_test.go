package faultdisk

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// outcomes lists all that losses make of a tree, over many seeds.
func outcomes(work func(*tree), describe func(root *inode) string) []string {
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		t := newTree()
		work(t)
		after, _ := t.survivor(Loss{Keep: 0.5, Seed: seed})
		seen[describe(after.root)] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

// sectors has a letter for each sector, with "." for zeros.
func sectors(n *inode) string {
	data := make([]byte, n.now.size)
	n.now.get(data, 0)
	var letters []byte
	for sector := range slices.Chunk(data, sectorBytes) {
		if bytes.Count(sector, sector[:1]) != len(sector) {
			return "torn within a sector"
		}
		letters = append(letters, max(sector[0], '.'))
	}
	return string(letters)
}

func listing(dir *inode) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
		if n := dir.entries[name]; n.isDir() {
			words = append(words, name+"("+listing(n)+")")
		} else {
			words = append(words, name+"="+sectors(n))
		}
	}
	return strings.Join(words, " ")
}

func fill(n *inode, sector int64, letters string) {
	var data []byte
	for _, letter := range []byte(letters) {
		data = append(data, bytes.Repeat([]byte{letter}, sectorBytes)...)
	}
	n.write(data, sector*sectorBytes)
}

// create makes a file whose content is durable, and whose name is not.
func create(t *tree, dir *inode, name, letters string) *inode {
	n := t.newInode(syscall.S_IFREG)
	t.name(slot{dir, name}, n, slot{})
	fill(n, 0, letters)
	n.sync()
	return n
}

// mkdir makes the directory d.
func mkdir(t *tree) *inode {
	n := t.newInode(syscall.S_IFDIR)
	t.name(slot{t.root, "d"}, n, slot{})
	return n
}

func rename(t *tree, from, to slot) { t.name(to, from.get(), from) }

func TestLossesAreAllThatPOSIXAllowsAndNoMore(t *testing.T) {
	for name, c := range map[string]struct {
		// work starts from a durable file f, which holds "aa".
		work func(t *tree, f *inode)
		want []string
	}{
		"a synced write":    {func(_ *tree, f *inode) { fill(f, 1, "bb"); f.sync() }, []string{"f=abb"}},
		"a write tears":     {func(_ *tree, f *inode) { fill(f, 0, "bb") }, []string{"f=aa", "f=ab", "f=ba", "f=bb"}},
		"writes pass":       {func(_ *tree, f *inode) { fill(f, 0, "b"); fill(f, 1, "c") }, []string{"f=aa", "f=ac", "f=ba", "f=bc"}},
		"an append":         {func(_ *tree, f *inode) { fill(f, 2, "bc") }, []string{"f=aa", "f=aa..", "f=aa.c", "f=aab", "f=aab.", "f=aabc"}},
		"a truncation":      {func(_ *tree, f *inode) { f.resize(0); fill(f, 0, "b") }, []string{"f=", "f=.", "f=aa", "f=b", "f=ba"}},
		"only names synced": {func(t *tree, f *inode) { f.resize(0); t.syncDir(t.root) }, []string{"f=", "f=aa"}},
		"names pass": {func(t *tree, _ *inode) { create(t, t.root, "g", "b"); t.name(slot{t.root, "f"}, nil, slot{}) },
			[]string{"", "f=aa", "f=aa g=b", "g=b"}},
		"a replacement": {func(t *tree, _ *inode) { create(t, t.root, "g", "b"); rename(t, slot{t.root, "g"}, slot{t.root, "f"}) },
			[]string{"f=aa", "f=aa g=b", "f=b"}},
		"a renamed file keeps one name": {func(t *tree, _ *inode) { rename(t, slot{t.root, "f"}, slot{t.root, "g"}); create(t, t.root, "f", "b") },
			[]string{"f=aa", "f=b g=aa", "g=aa"}},
		"a directory's own name": {func(t *tree, _ *inode) { d := mkdir(t); create(t, d, "g", "b"); t.syncDir(d) },
			[]string{"d(g=b) f=aa", "f=aa"}},
		"the names in a directory": {func(t *tree, _ *inode) { create(t, mkdir(t), "g", "b"); t.syncDir(t.root) },
			[]string{"d() f=aa", "d(g=b) f=aa"}},
		"a move out of a directory": {func(t *tree, _ *inode) {
			d := mkdir(t)
			create(t, d, "g", "b")
			rename(t, slot{d, "g"}, slot{t.root, "g"})
			t.syncDir(t.root)
		}, []string{"d() f=aa g=b"}},
		"a removed directory": {func(t *tree, _ *inode) {
			d := mkdir(t)
			create(t, d, "g", "b")
			t.syncDir(d)
			t.syncDir(t.root)
			t.name(slot{d, "g"}, nil, slot{})
			t.name(slot{t.root, "d"}, nil, slot{})
		}, []string{"d() f=aa", "d(g=b) f=aa", "f=aa"}},
	} {
		got := outcomes(func(t *tree) {
			f := create(t, t.root, "f", "aa")
			t.syncDir(t.root)
			c.work(t, f)
		}, listing)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSeedFixesALoss(t *testing.T) {
	lose := func() string {
		tree := newTree()
		for name := range strings.SplitSeq("abcdefgh", "") {
			fill(create(tree, tree.root, name, "aaaa"), 2, "bbbb")
		}
		after, _ := tree.survivor(Loss{Keep: 0.5, Seed: 7})
		return listing(after.root)
	}
	if first, second := lose(), lose(); first != second {
		t.Errorf("got %q, and then %q", first, second)
	}
}
