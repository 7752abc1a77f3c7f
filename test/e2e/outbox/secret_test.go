package outbox

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/test/rig/clustertest"
)

// onShards is one node that takes a snapshot every few entries.
func onShards(t *testing.T, args ...string) scene {
	t.Helper()
	return scene{Cluster: clustertest.Start(t, 1, append(args, "--shards", "1", "--snapshot-entries", "16")...)}
}

// refuses returns what adding the relay "r" is refused with, which must have all the pieces.
func (s scene) refuses(t *testing.T, sink string, pieces ...string) string {
	t.Helper()
	err := s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: sink})
	if err == nil {
		t.Fatalf("the relay was added; want %q", pieces)
	}
	for _, piece := range pieces {
		if !strings.Contains(err.Error(), piece) {
			t.Fatalf("got %v; want %q", err, piece)
		}
	}
	return err.Error()
}

// secretFile is a file that can be given new contents.
type secretFile string

func newSecretFile(t *testing.T, secret string) secretFile {
	t.Helper()
	file := secretFile(filepath.Join(t.TempDir(), "secret"))
	file.set(t, secret)
	return file
}

func (f secretFile) set(t *testing.T, secret string) {
	t.Helper()
	must(t, os.WriteFile(string(f)+".new", []byte(secret+"\n"), 0o600))
	must(t, os.Rename(string(f)+".new", string(f)))
}

// showing names the places that have a text: the node's files, its output, a backup, the listing and the diagnosis.
func (s scene) showing(t *testing.T, text string) (places []string) {
	t.Helper()
	list, err := s.Client.Relays(t.Context())
	must(t, err)
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	backup, err := os.ReadFile(s.Backup(t))
	must(t, err)
	node := s.Nodes[0]
	for place, content := range map[string]string{"listing": list.String(), "diagnosis": diagnosis.String(), "backup": string(backup), "output": node.Log()} {
		if strings.Contains(content, text) {
			places = append(places, place)
		}
	}
	clustertest.Eventually(t, func() error { // a snapshot may be replaced meanwhile
		return filepath.WalkDir(node.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			if bytes.Contains(content, []byte(text)) {
				places = append(places, "data:"+entry.Name())
			}
			return err
		})
	})
	return places
}

// keepsSecret also looks for the reference, to prove that the search can see a sink's URL where it is stored.
func (s scene) keepsSecret(t *testing.T, reference string, secrets ...string) {
	t.Helper()
	if places := fmt.Sprint(s.showing(t, reference)); !strings.Contains(places, "backup") || !strings.Contains(places, "data:") {
		t.Errorf("%s is only in %s", reference, places)
	}
	for _, secret := range secrets {
		if places := s.showing(t, secret); len(places) > 0 {
			t.Errorf("the secret is in %v", places)
		}
	}
}

func requirePassword(t *testing.T, server *localnats.Server, password string) {
	t.Helper()
	must(t, server.Reconfigure(clustertest.Context(t), fmt.Sprintf("authorization { user: decree, password: %q }", password), nats.UserInfo("decree", password)))
}

func TestANATSPasswordIsReadFromAFileAndStoredNowhere(t *testing.T) {
	clustertest.Parallel(t)
	server, events := startNATS(t)
	first, second := "p@ss/ "+rand.Text(), rand.Text()
	requirePassword(t, server, first)
	file := newSecretFile(t, first)
	s := onShards(t, "--allow-secret", server.Address+"=file:"+string(file))
	s.relayTo(t, "nats://decree@"+server.Address+"?password_file="+string(file))
	s.emit(t, event("a/1"))
	events.expect(t, "a/1")

	requirePassword(t, server, second)
	s.emit(t, event("a/2"))
	s.await(t, func(r *api.Relay) bool { return strings.Contains(r.GetError(), "refuses the login") })
	s.keepsSecret(t, "password_file=", first[6:])
	file.set(t, second)
	events.expect(t, "a/1", "a/2")
	s.keepsSecret(t, "password_file=", first[6:], second)
}

func TestANATSTokenIsReadFromAVariableAndStoredNowhere(t *testing.T) {
	server, events := startNATS(t)
	token := rand.Text()
	must(t, server.Reconfigure(clustertest.Context(t), fmt.Sprintf("authorization { token: %q }", token), nats.Token(token)))
	t.Setenv("SINK_TOKEN", token)
	s := onShards(t, "--allow-secret", "127.0.0.1=env:SINK_TOKEN")
	for _, force := range []bool{false, true} {
		err := s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: "nats://" + token + "@" + server.Address, Force: force})
		if said := fmt.Sprint(err); !strings.Contains(said, "token_file=") || strings.Contains(said, token) {
			t.Errorf("a token in the URL, forced %v: %v", force, err)
		}
	}
	s.relayTo(t, server.URL+"?token_env=SINK_TOKEN")
	s.emit(t, event("a/1"))
	events.expect(t, "a/1")
	s.keepsSecret(t, "token_env=", token)
}

func TestAWebhooksSecretQueryIsReadFromAFileAndStoredNowhere(t *testing.T) {
	clustertest.Parallel(t)
	first, second := rand.Text(), rand.Text()
	var wanted atomic.Value
	wanted.Store(first)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != fmt.Sprint("z=1&a=%2f&code=", wanted.Load()) {
			http.Error(w, "cannot POST "+r.RequestURI, http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	file := newSecretFile(t, first)
	s := onShards(t, "--allow-secret", "127.0.0.1=file:"+string(file))
	sink := server.URL + "/events?z=1&query_file=" + string(file) + "&a=%2f"
	if said := s.refuses(t, server.URL+"/events?code="+first, "query_file=") + s.refuses(t, sink, "must be NAME=VALUE"); strings.Contains(said, first) {
		t.Errorf("the secret is in %q", said)
	}
	file.set(t, "code="+first)
	s.relayTo(t, sink)
	s.emit(t, event("a/1"))
	s.await(t, drained)

	wanted.Store(second)
	s.emit(t, event("a/2"), event("b/1"))
	failing := s.await(t, func(r *api.Relay) bool { return r.GetFailingCount() == 2 }).GetFailing()
	_, err := s.Client.DeadLetterEvent(t.Context(), "r", failing[0].GetId()) // which stores the error
	must(t, err)
	s.keepsSecret(t, "query_file=", first)
	file.set(t, "code="+second)
	s.await(t, func(r *api.Relay) bool { return drained(r) && r.GetDelivered() == 2 })
}

func TestASecretGoesOnlyWhereTheOperatorAllowedIt(t *testing.T) {
	var heard atomic.Int64
	hook, _ := startHook(t, func(*http.Request, *api.Event) bool { return heard.Add(1) > 0 })
	host := strings.TrimPrefix(hook, "http://")
	server, _ := startNATS(t)
	brokers, private := string(newSecretFile(t, "code=broker")), string(newSecretFile(t, "code=private"))
	t.Setenv("PRIVATE", "code=private")
	s := onShards(t, "--allow-secret", server.Address+"=file:"+brokers)
	for sink, grant := range map[string]string{
		hook + "?query_file=" + private:                                   host + "=file:" + private,
		hook + "?query_file=" + private + ".missing":                      host + "=file:" + private + ".missing",
		hook + "?query_env=PRIVATE":                                       host + "=env:PRIVATE",
		hook + "?query_file=" + brokers:                                   host + "=file:" + brokers,
		server.URL + "?token_file=" + private:                             server.Address + "=file:" + private,
		server.URL + "," + host + "?token_file=" + brokers:                server.Address + "," + host + "=file:" + brokers,
		"kafka://decree@" + host + "?sasl=plain&password_file=" + brokers: host + "=file:" + brokers,
	} {
		s.refuses(t, sink, "start every node with --allow-secret "+grant)
	}

	must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: hook + "?query_file=" + private, Force: true}))
	s.emit(t, event("a/1"))
	relay := s.await(t, func(r *api.Relay) bool { return strings.Contains(r.GetError(), "may not send that secret") })
	if heard.Load() > 0 {
		t.Error("the webhook was called")
	}
	s.restartWith(t, relay.GetError())
	s.await(t, drained)
}

// restartWith gives the node the --allow-secret that some advice has.
func (s scene) restartWith(t *testing.T, advice string) {
	t.Helper()
	node := s.Nodes[0]
	localcluster.Kill(node)
	node.Args = append(node.Args, strings.Fields(regexp.MustCompile(`--allow-secret \S+[^\s,]`).FindString(advice))...)
	s.Revive(t)
}

// The first release wrote the backup. It has an event, and a relay that was added with this sink.
func TestARelayWithAStoredPasswordRunsUntilItIsReplaced(t *testing.T) {
	clustertest.Parallel(t)
	const password, address = "stored-in-clear", "127.0.0.1:19418"
	server, events := startNATS(t)
	requirePassword(t, server, password)
	links := network.New()
	defer links.Close()
	clustertest.Eventually(t, func() error { // another run of this test may have the port
		_, err := links.Proxy(network.Path{}, address, server.Address)
		return err
	})
	s := scene{Cluster: clustertest.New(t, 1)}
	s.Restore(t, "testdata/inline-password.backup")
	events.expect(t, "a/1")
	for _, place := range s.showing(t, password) {
		if place != "backup" && !strings.HasPrefix(place, "data:") {
			t.Errorf("the password is in the %s", place)
		}
	}

	failed := s.failedChecks(t)
	if len(failed) != 1 || !strings.Contains(failed["secret"], "decree outbox remove r") {
		t.Fatalf("the failed checks are %q", failed)
	}
	advice := strings.ReplaceAll(failed["secret"], "/etc/decree/sink-secret", string(newSecretFile(t, password)))
	s.restartWith(t, advice)
	must(t, s.Client.RemoveRelay(t.Context(), "r"))
	s.relayTo(t, "nats://decree@"+address+"?"+regexp.MustCompile(`password_file=[^;]+`).FindString(advice))
	s.emit(t, event("a/2"))
	events.expect(t, "a/1", "a/2")
	if failed, places := s.failedChecks(t), s.showing(t, password); len(failed) > 0 || slices.Contains(places, "backup") {
		t.Errorf("the failed checks are %q, and the password is in %v", failed, places)
	}
}

// failedChecks gives the advice for each.
func (s scene) failedChecks(t *testing.T) map[string]string {
	t.Helper()
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	failed := map[string]string{}
	for _, finding := range diagnosis.GetFindings() {
		if !finding.GetOk() {
			failed[finding.GetCheck()] = finding.GetMend()
		}
	}
	return failed
}
