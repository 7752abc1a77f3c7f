package monitoring

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// keepBusy sends one node commits, reads and sagas until it is stopped.
func keepBusy(t *testing.T, node *localcluster.Node, s *service) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(clustertest.Context(t))
	busy := clustertest.Connect(t, node)
	var workers sync.WaitGroup
	workers.Go(func() {
		for i := 1000; ctx.Err() == nil; i++ {
			// The page, and not the callers, is to show how these end.
			_, _ = busy.Do(ctx, transfer()...)
			if i%3 == 0 {
				_, _ = busy.Get(ctx, "alice")
			}
			if i%10 == 0 {
				_, _ = busy.RunSaga(ctx, fmt.Sprint("order-", i/10), sticking(s.step("charge", "/ok", "{}")))
			}
		}
	})
	stop = func() { cancel(); workers.Wait() }
	t.Cleanup(stop)
	return stop
}

func order(s *service) client.Saga {
	return sticking(s.step("reserve", "/ok", `{"sku": "book", "count": 2}`), client.Step{Name: "cool-off", Sleep: time.Second},
		s.step("charge", "/down", `"the card network is down"`), s.step("ship", "/ok", "{}"))
}

func TestDashboardShowsAWorkingClusterAndRetriesASaga(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 3), startService(t)
	leader := c.LeaderOf(t, "coordinator")
	b.open("http://" + c.Others(leader)[0].HTTP)
	b.expect("#verdict", "^All is well")
	b.expect("#groups", `3 of 3 up.* coordinator( lag \d+)* leader( lag \d+)* [\d.]+ K?i?B shard-0 .* shard-3`)
	b.expect("#sagas", "No saga is on record")
	b.photograph("idle")

	// The traffic is another node's.
	stop := keepBusy(t, leader, s)
	b.expect("#throughput .figures", `committed [1-9].* reads [1-9].* sagas (0\.|[1-9])`)
	b.expect("#latency .figures", `median [\d.]+ ms 99th percentile [\d.]+ m?s`)
	open, prepared := leaveInDoubt(t, c, "payout-88", client.Put("carol", "1"), client.Put("erin", "1"))
	_, err := c.Client.StartSaga(t.Context(), "order-17", order(s))
	must(t, err)
	b.expect("#doubt", `payout-88 open [\d.]+ s `+strings.Join(prepared.Shards, ", ")+` its owner`)
	b.expect("#verdict", "1 saga is stuck")
	b.expect("#sagas tbody", `^order-17 stuck charge`)
	b.click("#sagas tbody a")
	b.expect("#lookup", `Saga order-17 stuck next try in .* reserve done .*"sku":"book".* cool-off done [\d.]+ s `+
		`charge running .*, 2 tries .* answered 503 .*the card network is down" ship pending$`)
	const bar = `document.querySelector('[data-step="%s"] rect').getBoundingClientRect()`
	b.await(fmt.Sprintf(bar+".left > "+bar+".left + 10", "charge", "cool-off"))
	if *screenshots != "" {
		b.await(`document.querySelector("#throughput .line.committed").getBBox().x < 4`)
	}
	b.photograph("dashboard")
	run(b, chromedp.EmulateViewport(420, 800))
	b.await(`document.documentElement.scrollWidth <= 420`)
	b.photograph("narrow")
	run(b, chromedp.EmulateViewport(1280, 800))
	stop()
	must(t, open.Abort(t.Context()))

	s.mended.Store(true)
	b.click("#retry")
	b.expect("#lookup", `^Saga order-17 completed .*charge done .*, 3 tries .* ship done`)
	b.expect("#verdict", "^All is well")
	b.click(`[data-state="completed"]`)
	b.expect("#sagas tbody", `^order-100 completed`)
	b.expect("#sagas [aria-current]", `^completed [1-9]`)
	b.submit("#name", "order-0")
	b.expect("#lookup", "Nothing is on record under “order-0”")
}

func TestDashboardStaysUsefulWithoutAMajority(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 3), startService(t)
	_, err := c.Client.DoNamed(t.Context(), "refund-3", transfer()...)
	must(t, err)
	_, err = c.Client.StartSaga(t.Context(), "order-17", sticking(s.step("charge", "/down", "{}")))
	must(t, err)
	_, prepared := leaveInDoubt(t, c, "payout-88", client.Put("carol", "1"))
	survivor := c.Nodes[0]
	expectMetrics(t, survivor, samples{`decree_sagas{state="stuck"}`: 1})
	loseMajority(t, c, survivor)

	b.open("http://" + survivor.HTTP + "/#name=order-17")
	b.expect("#verdict", "^Outage: nothing can be read or committed .* no majority of any group.* n2 and n3 are unreachable")
	b.expect("#groups", `1 of 3 up.* coordinator up down down no leader`)
	b.expect("#doubt", `may be behind.* payout-88 unknown .* `+prepared.Shards[0]+` the coordinator$`)
	b.expect("#sagas", `may be behind.* order-17 stuck charge`)
	b.expect("#lookup", `Saga order-17 stuck .* charge running .*may be behind`)
	b.expect("#retry:disabled", "Retry now")
	b.photograph("no-majority")
	b.submit("#name", "refund-3")
	b.expect("#lookup", `^Transaction refund-3 committed`)

	localcluster.Kill(survivor)
	b.expect("#verdict", "This node does not answer. What follows is from")
	b.expect("#doubt", "payout-88")
	c.Revive(t)
	b.expect("#groups", "3 of 3 up")
}

func TestDashboardKeepsTextAsText(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	const markup = `<img src=x onerror=alert(1)>&amp;#"`
	const reply = `{"html":"<b>bold</b>","id":12345678901234567890}`
	if _, err := c.Client.DoNamed(t.Context(), markup, client.Put("<b>key</b>", "<b>value</b>"), client.Add("<b>key</b>", 1)); !errors.Is(err, client.ErrAborted) {
		t.Fatal(err)
	}
	undone := s.step("first", "/ok", reply)
	undone.Compensate = s.URL + "/down"
	_, err := c.Client.StartSaga(t.Context(), markup, sticking(undone, s.step("second", "/refuse", reply)))
	must(t, err)
	leaveInDoubt(t, c, markup+strings.Repeat("long", 40), client.Put("carol", "1"))

	b.open("http://" + c.Nodes[0].HTTP)
	quote := regexp.QuoteMeta
	b.expect("#doubt", quote(markup))
	b.expect("#sagas tbody", quote(markup)+" stuck")
	b.click("#sagas tbody a")
	b.expect("#lookup", quote("Saga "+markup)+" .*Failed at second.* first compensating .* undo .*, 2 tries "+quote(reply)+
		".* second failed .*409 Conflict: "+quote(reply+" Transaction "+markup)+" aborted .*<b>key</b>")
	b.await(`!document.querySelector("main img, td b, #lookup b")`)
	run(b, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}})
		return err
	}))
	b.await(`getComputedStyle(document.body).backgroundColor === "rgb(17, 19, 24)"`)
	b.photograph("dark")
}

func TestDashboardRoutesAreStrict(t *testing.T) {
	t.Parallel()
	node := clustertest.Start(t, 1).Nodes[0]
	for path, want := range map[string]int{
		"/dashboard/": http.StatusOK, "/dashboard/main.js": http.StatusOK, "/dashboard/none.js": http.StatusNotFound, "/none": http.StatusNotFound,
		"/v1/dashboard/sagas?state=lost": http.StatusBadRequest, "/v1/dashboard/lookup": http.StatusBadRequest, "/v1/dashboard/lookup?name=%ff": http.StatusBadRequest,
	} {
		if status, body := get(t, node, path); status != want {
			t.Errorf("%s answers %d, want %d: %.200s", path, status, want, body)
		}
	}
	response, err := http.Get("http://" + node.HTTP)
	must(t, err)
	defer response.Body.Close()
	if policy := response.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page's policy is %q", policy)
	}
}

// lock starts a node again with a token for each of two roles.
func lock(t *testing.T, node *localcluster.Node) (reader, writer string) {
	t.Helper()
	reader, writer = rand.Text(), rand.Text()
	file := filepath.Join(t.TempDir(), "tokens")
	must(t, os.WriteFile(file, []byte("read "+reader+"\nwrite "+writer+"\n"), 0o600))
	localcluster.Kill(node)
	node.Args = append(node.Args, "--tokens", file)
	must(t, node.Start())
	expectProbes(t, node, http.StatusOK, "ready")
	return reader, writer
}

func TestDashboardAsksForATokenAndSaysWhatItMayNotDo(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	_, err := c.Client.StartSaga(t.Context(), "order-17", sticking(s.step("charge", "/down", "{}")))
	must(t, err)
	reader, writer := lock(t, c.Nodes[0])
	for _, path := range []string{"/metrics", "/v1/dashboard/overview", "/v1/dashboard/sagas", "/v1/dashboard/lookup?name=order-17"} {
		if status, _ := get(t, c.Nodes[0], path); status != http.StatusUnauthorized {
			t.Errorf("without a token, %s answers %d", path, status)
		}
	}
	b.open("http://" + c.Nodes[0].HTTP + "/#name=order-17")
	b.expect("#login", "needs a token")
	b.submit("#token", "wrong")
	b.expect("#login", "does not take that token")
	b.photograph("token")
	b.submit("#token", reader)
	b.expect("#lookup", "order-17 stuck")

	run(b, chromedp.Reload())
	b.expect("#lookup", "order-17 stuck")
	b.await(`localStorage.length === 0 && document.cookie === ""`)
	s.mended.Store(true)
	b.click("#retry")
	b.expect("#lookup", `order-17 stuck .*This token may not retry a saga \(403\): that takes the role write`)
	b.click("#change-token")
	b.submit("#token", writer)
	b.click("#retry")
	b.expect("#lookup", "order-17 completed")
}
