package callout

import (
	"errors"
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

func TestOnlyAPlainNameLeadsIntoTheSecretsDirectory(t *testing.T) {
	outer := t.TempDir()
	dir := filepath.Join(outer, "secrets")
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, "..2026"), 0o700), // as Kubernetes lays a volume out
		os.WriteFile(filepath.Join(dir, "..2026", "orders"), []byte("right\n"), 0o600),
		os.Symlink("..2026", filepath.Join(dir, "..data")), os.Symlink("..data/orders", filepath.Join(dir, "orders")),
		os.WriteFile(filepath.Join(outer, "key"), []byte("wrong"), 0o600), os.Symlink("../key", filepath.Join(dir, "link"))); err != nil {
		t.Fatal(err)
	}
	c, err := New(Config{Calls: 1, SecretsDir: dir}, true)
	if err != nil {
		t.Fatal(err)
	}
	if secret, err := c.Secret("file:orders", []string{"a:1"}); secret != "right" {
		t.Errorf("got %q, %v", secret, err)
	}
	for ref, why := range map[SecretRef]string{"file:../key": "may not send", "file:..": "may not send", "file:..data/orders": "may not send", "env:orders": "may not send",
		SecretRef("file:" + filepath.Join(dir, "orders")): "may not send", "file:link": "escapes", "file:key": "there is no " + filepath.Join(dir, "key")} {
		if secret, err := c.Secret(ref, []string{"a:1"}); secret != "" || !strings.Contains(fmt.Sprint(err), why) {
			t.Errorf("%s gives %q, %v", ref, secret, err)
		}
	}
}
