package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestSIGHUPReadsTheFilesAgain(t *testing.T) {
	clustertest.Parallel(t)
	const first, second = "the key from the start", "the key that replaces it"
	signedWith := make(chan string, 16)
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var unix int64
		_, _ = fmt.Sscanf(r.Header.Get(api.SignatureHeader), "t=%d,", &unix) // or no key matches
		for _, key := range []string{first, second} {
			if r.Header.Get(api.SignatureHeader) == api.Signature([]byte(key), unix, r.URL.RequestURI(), r.Header, body) {
				signedWith <- key
			}
		}
	}))
	defer service.Close()
	file := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(file, []byte(first), 0o600))
	c := clustertest.Start(t, 1, "--service-key-file", file)
	node := c.Nodes[0]

	for i, step := range []struct{ file, logs, signs string }{
		{"short", "--service-key-file: the key has 5 bytes", first},
		{second, "read the files again", second},
	} {
		must(t, os.WriteFile(file, []byte(step.file), 0o600))
		node.Signal(syscall.SIGHUP)
		clustertest.Eventually(t, func() error {
			if !node.Running() {
				t.Fatal("the node has stopped")
			}
			if !strings.Contains(node.Log(), step.logs) {
				return fmt.Errorf("the log lacks %q", step.logs)
			}
			return nil
		})
		_, err := c.Client.RunSaga(t.Context(), fmt.Sprint("call-", i), client.SagaText(`{"steps": [{"name": "call", "action": "`+service.URL+`"}]}`))
		must(t, err)
		if key := await(t, "a signed call", signedWith); key != step.signs {
			t.Errorf("the call was signed with %q, want %q", key, step.signs)
		}
	}
}

func TestTheUnitRestartsAfterACrashButNotAfterBadSettings(t *testing.T) {
	clustertest.Parallel(t)
	unit, err := os.ReadFile("../../deploy/decree.service")
	must(t, err)
	final := strings.Fields(string(regexp.MustCompile(`(?m)^RestartPreventExitStatus=(.*)$`).FindSubmatch(unit)[1]))
	restarts := func(failure error) bool {
		exit, failed := errors.AsType[*exec.ExitError](failure)
		return failed && !slices.Contains(final, strconv.Itoa(exit.ExitCode()))
	}

	node := clustertest.Start(t, 1).Nodes[0]
	node.Signal(syscall.SIGQUIT) // the runtime exits as it does after a panic
	await(t, "the crash", node.Exited())
	if !restarts(node.Failure()) {
		t.Errorf("no restart after a crash: %v", node.Failure())
	}

	config := filepath.Join(t.TempDir(), "decree.toml")
	must(t, os.WriteFile(config, []byte("shards = many"), 0o600))
	for _, args := range [][]string{{"--config", config}, {"--no-such-flag"}} {
		if err := exec.CommandContext(t.Context(), node.Binary, args...).Run(); err == nil || restarts(err) {
			t.Errorf("%v would start again and again: %v", args, err)
		}
	}
}
