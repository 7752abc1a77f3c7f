package monitoring

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// samples has values by series, written as in a scrape.
type samples map[string]float64

// Besides a number, a test may expect one of these.
var (
	positive = math.Inf(1)
	absent   = math.Inf(-1)
)

func scrape(t *testing.T, node *localcluster.Node) samples {
	t.Helper()
	status, text := get(t, node, "/metrics")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); status != http.StatusOK || err != nil || len(problems) > 0 {
		t.Fatalf("/metrics answers %d, with the problems %v and %v:\n%.500s", status, problems, err, text)
	}
	all := samples{}
	for line := range strings.Lines(text) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			must(t, err)
			all[line[:at]] = value
		}
	}
	return all
}

func expectMetrics(t *testing.T, node *localcluster.Node, want samples) {
	t.Helper()
	clustertest.Eventually(t, func() (err error) {
		all := scrape(t, node)
		for series, wanted := range want {
			got, found := all[series]
			if !found {
				got = absent
			}
			if got != wanted && (wanted != positive || got <= 0) {
				err = errors.Join(err, fmt.Errorf("%s is %v, want %v", series, got, wanted))
			}
		}
		return err
	})
}

func TestMetricsCountWhatCallersAreTold(t *testing.T) {
	t.Parallel()
	c, s, ctx := clustertest.Start(t, 1), startService(t), clustertest.Context(t)
	for range 2 {
		_, err := c.Client.DoNamed(ctx, "order-1", transfer()...)
		must(t, err)
	}
	c.Do(t, client.Put("carol", "1"))
	c.Do(t, client.Get("carol"))
	if _, err := c.Client.Do(ctx, client.Put("carol", "text"), client.Add("carol", 1)); !errors.Is(err, client.ErrAborted) {
		t.Fatal(err)
	}
	open, _ := leaveInDoubt(t, c, "", transfer()...)
	_, err := open.Try(ctx, client.Reservation{Try: s.URL + "/ok", Confirm: s.URL + "/ok", Cancel: s.URL + "/ok"})
	must(t, err)
	expectMetrics(t, c.Nodes[0], samples{`decree_in_doubt_branches{participant="TCC"}`: 1})
	_, err = open.Commit(ctx)
	must(t, err)
	if err := open.Abort(ctx); !errors.Is(err, client.ErrAlreadyCommitted) {
		t.Fatal(err)
	}
	for name, path := range map[string]string{"good": "/ok", "refused": "/refuse", "stuck": "/down"} {
		_, err := c.Client.StartSaga(ctx, name, sticking(s.step("first", "/ok", "{}"), s.step("second", path, "{}")))
		must(t, err)
	}
	if _, err := c.Client.StartSaga(ctx, "bad", client.SagaText("{}")); !errors.Is(err, client.ErrInvalid) {
		t.Fatal(err)
	}

	expectMetrics(t, c.Nodes[0], samples{
		`decree_outcomes_total{cause="none",outcome="committed"}`:       3,
		`decree_outcomes_total{cause="not_a_number",outcome="aborted"}`: 1,
		`decree_outcomes_total{cause="unavailable",outcome="unknown"}`:  0,
		`decree_replays_total`:                                               1,
		`decree_call_seconds_count{call="write"}`:                            4,
		`decree_call_seconds_count{call="read"}`:                             1,
		`decree_call_seconds_count{call="commit"}`:                           1,
		`decree_call_errors_total{call="start_saga",code="InvalidArgument"}`: 1,
		`decree_phase_seconds_count{phase="one_shard"}`:                      2,
		`decree_phase_seconds_count{phase="finish"}`:                         positive,
		`decree_phase_seconds_sum{phase="prepare"}`:                          positive,
		`decree_phase_seconds_sum{phase="decide"}`:                           positive,
		`decree_sync_seconds_sum`:                                            positive,
		`decree_saga_tries_total{op="action",result="done"}`:                 4,
		`decree_saga_tries_total{op="action",result="refused"}`:              1,
		`decree_saga_tries_total{op="action",result="failed"}`:               2,
		`decree_saga_tries_total{op="compensate",result="done"}`:             1,
		`decree_saga_tries_total{op="try",result="done"}`:                    1,
		`decree_saga_tries_total{op="confirm",result="done"}`:                1,
		`decree_sagas_ended_total{state="completed"}`:                        1,
		`decree_sagas_ended_total{state="compensated"}`:                      1,
		`decree_sagas{state="stuck"}`:                                        1,
		`decree_sagas{state="running"}`:                                      0,
		`decree_in_doubt_branches{participant="TCC"}`:                        0,
		`decree_group_used_bytes{group="coordinator"}`:                       positive,
		`decree_replica_leading{group="coordinator"}`:                        1,
	})

	// A new leader term reads every saga again, and must not count those as ending.
	localcluster.Kill(c.Nodes...)
	c.Revive(t)
	s.mended.Store(true)
	_, err = c.Client.RetrySaga(ctx, "stuck")
	must(t, err)
	expectMetrics(t, c.Nodes[0], samples{`decree_sagas{state="completed"}`: 2, `decree_sagas{state="stuck"}`: 0,
		`decree_sagas_ended_total{state="completed"}`: 1, `decree_sagas_ended_total{state="compensated"}`: 0})
}

func expectProbes(t *testing.T, node *localcluster.Node, ready int, because string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		live, _ := get(t, node, "/live")
		health, _ := get(t, node, "/health")
		if status, text := get(t, node, "/ready"); live != http.StatusOK || health != ready || status != ready || !strings.Contains(text, because) {
			return fmt.Errorf("/live answers %d, /health %d, and /ready %d: %s", live, health, status, text)
		}
		return nil
	})
}

func TestMetricsAndProbesFollowAClusterThroughItsFailures(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, 3)
	must(t, c.Nodes[0].Start())
	expectProbes(t, c.Nodes[0], http.StatusServiceUnavailable, "waiting for its peers")
	expectMetrics(t, c.Nodes[0], samples{"decree_ready": 0, "decree_survey_ok": 0, "decree_heuristics": absent})

	c.Revive(t)
	leader := c.LeaderOf(t, "coordinator")
	node := c.Others(leader)[0]
	expectProbes(t, node, http.StatusOK, "ready")
	const elections = `decree_elections_total{group="coordinator"}`
	before := scrape(t, node)[elections]
	localcluster.Kill(leader)
	up, lag := fmt.Sprintf(`decree_node_up{node=%q}`, leader.Name), fmt.Sprintf(`decree_replica_lag_entries{group="shard-0",node=%q}`, leader.Name)
	expectMetrics(t, node, samples{up: 0, lag: absent, `decree_group_has_leader{group="coordinator"}`: 1})
	if after := scrape(t, node)[elections]; after <= before {
		t.Errorf("the elections went from %v to %v", before, after)
	}
	c.Revive(t)
	expectMetrics(t, node, samples{up: 1, lag: 0, "decree_ready": 1, "decree_survey_ok": 1, "decree_heuristics": 0})

	_, prepared := leaveInDoubt(t, c, "", client.Put("alice", "1"))
	shard := prepared.Shards[0]
	doubt := samples{fmt.Sprintf(`decree_in_doubt_branches{participant=%q}`, shard): 1, fmt.Sprintf(`decree_in_doubt_oldest_seconds{participant=%q}`, shard): positive}
	expectMetrics(t, node, doubt)
	loseMajority(t, c, node)
	expectProbes(t, node, http.StatusServiceUnavailable, "majority")
	doubt["decree_ready"], doubt[`decree_group_has_leader{group="shard-0"}`], doubt[`decree_group_used_bytes{group="shard-0"}`] = 0, 0, absent
	expectMetrics(t, node, doubt)
}
