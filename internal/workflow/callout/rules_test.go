package callout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/internal/wire"
)

// logged gives the rules after commands such as "+a -b", which allow a and then deny b.
func logged(t *testing.T, commands string) (all []*wire.ServiceRule) {
	t.Helper()
	for command := range strings.FieldsSeq(commands) {
		rule, err := NewRule(command[1:], command[0] == '-')
		if err == nil {
			all, err = WithRule(all, rule)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestWhatTheRulesPermit(t *testing.T) {
	for _, each := range []struct{ flags, commands, permitted, refused string }{
		{"", "+A.x", "a.x:1 localhost:1", "b.x:1"},
		{"", "-127.0.0.1:80 -[::1]", "127.0.0.1:81", "127.0.0.1:80 127.0.0.1:080 [::1]:1"},
		{"a.x b.x", "-a.x", "b.x:1", "a.x:1"},
		{"*.x", "-a.x:1 -b.x +b.x", "a.x:2 b.x:1", "a.x:1"},
		{"", "-a.x:1 +a.x", "a.x:2", "a.x:1"},
		{"", "-a.x:1 +a.x +a.x:1", "a.x:1", ""},
		{"", "-a.x +a.x:1 +a.x", "a.x:1 a.x:2", ""},
		{"", "-a.x +a.x:1", "a.x:1", "a.x:2"},
		{"", "-a.x +*.x", "b.x:1", "a.x:1"},
		{"b.x", "+a.x +*.y.x -*.x", "", "a.x:1 b.x:1 c.y.x:1"},
		{"", "-*.x +a.x +*.y.x", "a.x:1 c.y.x:1", "b.x:1"},
		{"", "+a.x -*.x:1", "a.x:2", "a.x:1"},
	} {
		c, err := New(Config{Allow: strings.Fields(each.flags), Calls: 1}, true)
		if err != nil {
			t.Fatal(err)
		}
		c.SetRules(logged(t, each.commands))
		for hosts, want := range map[string]bool{each.permitted: true, each.refused: false} {
			for host := range strings.FieldsSeq(hosts) {
				if err := c.Permit(host); (err == nil) != want {
					t.Errorf("with the flags %q and %s, %s gives %v", each.flags, each.commands, host, err)
				}
			}
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, text := range []string{"", "*", ".x", "a,b", "a b", "::1", "a:0", "a:65536", "*.1", "a.*", "[::1%25z]", "http://u:hunter2@a/", strings.Repeat("a", 254)} {
		if rule, err := NewRule(text, false); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v, %v", text, rule, err)
		}
	}
	var full []*wire.ServiceRule
	for i := range maxRules {
		full = append(full, &wire.ServiceRule{Host: fmt.Sprintf("h%d.x", i)})
	}
	if _, err := WithRule(full, &wire.ServiceRule{Host: "more"}); err == nil {
		t.Error("the list has no limit")
	}
	if rest, err := WithRule(full, &wire.ServiceRule{Host: "*.x", Denied: true}); len(rest) != 1 {
		t.Errorf("a denial of all leaves %d rules; %v", len(rest), err)
	}
}

func TestNoHostIsPermittedBeforeTheRulesAreHeard(t *testing.T) {
	c, err := New(Config{Allow: []string{"a"}, Calls: 1, AwaitRules: true}, true)
	if err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if !errors.Is(c.Permit("a:1"), errNoRules) || c.AwaitRules(ended) == nil {
		t.Error("the node goes by its flags alone")
	}
	c.SetRules(nil)
	if err := errors.Join(c.Permit("a:1"), c.AwaitRules(ended)); err != nil {
		t.Error(err)
	}
}
