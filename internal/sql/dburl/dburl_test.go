package dburl

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestErrorsNameTheCauseAndHideThePassword(t *testing.T) {
	for flag, want := range map[string]string{
		"postgres://u:SECRET@h/db?sslmode=disable":    "expected NAME=URL",
		"a=postgres://u:SECRET@h:port/db":             "malformed",
		"a=postgres://u:12/SECRET@h/db":               "malformed",
		"a=postgres://u:12?SECRET@h/db":               "malformed",
		"a=mysql://u:12#SECRET@h/db":                  "malformed",
		"a=mysql://u:SECRET%zz@h/db":                  "malformed",
		"a=postgres://u:SECRET@h/db?sslmode=perhaps":  "driver refuses",
		"a=mysql://u:SECRET@h/db?timeout=SECRET":      "driver refuses",
		"a=mysql://u:SECRET@h1:1,h2:port/db":          "malformed",
		"a=mysql://u:SECRET@h1,/db":                   "empty",
		"a=postgres://u:SECRET@h1,/db":                "empty",
		"a=mysql://u:SECRET@h1,h2/db?socket=/s":       "not both",
		"a=mysql://u:SECRET@h":                        "names no database",
		"a=u:SECRET@tcp(h)/db":                        "must start with",
		"a=oracle://u:SECRET@h/db":                    "must start with",
		"Orders=mysql://u:SECRET@h/db":                "lower-case",
		"shard-1=mysql://u:SECRET@h/db":               "name of a group",
		"a=mysql://u@h/db?password_env=NO_SUCH_THING": "NO_SUCH_THING is not set",
		"a=mysql://u@h/db?password_file=no-such-file": "no such file",
		"ok=mysql://u:SECRET@h/db":                    "given twice",
	} {
		_, err := OpenAll([]string{"ok=postgresql://h/db", flag})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
	}
}

func TestAPasswordComesFromAFileOrTheEnvironment(t *testing.T) {
	const password = "p@ss/w ord#"
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\ufeff"+password+"\r\n  \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("THE_PASSWORD", password)
	for _, query := range []string{"password_file=" + url.QueryEscape(file), "password_env=THE_PASSWORD"} {
		u := &url.URL{User: url.User("app"), RawQuery: "sslmode=disable&" + query}
		_, err := takePassword(u)
		if got, _ := u.User.Password(); err != nil || got != password || u.RawQuery != "sslmode=disable" {
			t.Errorf("%s: got %q and %q, %v", query, got, u.RawQuery, err)
		}
	}
}
