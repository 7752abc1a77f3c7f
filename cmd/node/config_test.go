package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheShippedFileLoadsAndShowsTheDefaults(t *testing.T) {
	text, err := os.ReadFile("../../deploy/decree.toml")
	if err != nil {
		t.Fatal(err)
	}
	flags := rootCommand().Flags()
	if err := applyConfig(flags, regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(string(text), "$1")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"insecure", "service-calls", "connections", "slow-client", "election-timeout", "log-level"} {
		if flag := flags.Lookup(name); !flag.Changed || flag.Value.String() != flag.DefValue {
			t.Errorf("%s is %s in the file, and %s by default", name, flag.Value, flag.DefValue)
		}
	}
	if err := applyConfig(rootCommand().Flags(), string(text)+"\ntls-certs = \"x\""); err == nil || !strings.Contains(err.Error(), `"tls-certs"`) {
		t.Errorf("an unknown key gave %v", err)
	}
}
