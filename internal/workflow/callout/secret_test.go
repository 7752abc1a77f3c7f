package callout

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestASecretIsReadOnlyForItsHosts(t *testing.T) {
	file := filepath.Join(t.TempDir(), "a,b=c")
	if err := os.WriteFile(file, []byte("\uFEFF pass word \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := New(Config{Calls: 1, Secrets: []string{"A,b:1=file:" + file, "a=file:" + file + ".gone", "a=env:DECREE_UNSET"}}, true)
	if err != nil {
		t.Fatal(err)
	}
	if secret, err := c.Secret(SecretRef("file:"+file), []string{"a:9", "B:1"}); secret != " pass word " {
		t.Errorf("got %q, %v", secret, err)
	}
	for _, refused := range []struct{ ref, hosts, why string }{
		{"file:" + file, "a:9 b:2", "may not send"},
		{"file:" + file + "/../other", "a:9", "may not send"},
		{"file:" + file + ".gone", "a:9", "no such file"},
		{"env:DECREE_UNSET", "a:9", "not set"},
	} {
		if secret, err := c.Secret(SecretRef(refused.ref), strings.Fields(refused.hosts)); secret != "" || !strings.Contains(fmt.Sprint(err), refused.why) {
			t.Errorf("%v gives %q, %v", refused, secret, err)
		}
	}
	for _, text := range []string{"hunter2", "a=hunter2", "=file:/x", "*=file:/x", "a=file:", "a=env:hunter-2"} {
		if _, err := New(Config{Calls: 1, Secrets: []string{text}}, true); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("--allow-secret %s: %v", text, err)
		}
	}
}
