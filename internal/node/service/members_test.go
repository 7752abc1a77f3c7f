package service

import (
	"strings"
	"testing"

	"github.com/decree/decree/internal/wire"
)

func TestANodeIsSpareOnlyAtEveryStepOfItsGroupsChange(t *testing.T) {
	for _, c := range []struct {
		// Each letter is a node. The first that is down is to be replaced.
		earlier, wanted, down string
		spare                 bool
	}{
		{"abc", "abc", "a", true},
		{"abc", "abc", "ab", false},
		{"abc", "abd", "d", true},
		{"abc", "bde", "da", false}, // the voters may be a, b and d
		{"abc", "abd", "cd", false},
		{"a", "abc", "b", false},
		{"abcde", "abcdf", "fe", true},
	} {
		r, group, up := &wire.Roster{}, &wire.ReplicaSet{Settled: 1}, map[string]*wire.Description{}
		r.Groups = append(r.Groups, group)
		for node := range strings.SplitSeq("abcdef", "") {
			r.Members = append(r.Members, &wire.Member{Node: node, Directory: node})
			switch was, will := strings.Contains(c.earlier, node), strings.Contains(c.wanted, node); {
			case was && will:
				group.Wanted = append(group.Wanted, &wire.Assignment{Node: node, Directory: node})
			case was:
				group.Leaving = append(group.Leaving, &wire.Assignment{Node: node, Directory: node})
			case will:
				group.Wanted = append(group.Wanted, &wire.Assignment{Node: node, Directory: node, Since: 2})
			}
			if !strings.Contains(c.down, node) {
				up[node] = &wire.Description{}
			}
		}
		if err := checkSpare(r, c.down[:1], up); (err == nil) != c.spare {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
