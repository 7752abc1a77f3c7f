package compat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
	"github.com/decree/decree/test/rig/release"
)

// buildRelease returns the first release's two programs.
func buildRelease(t *testing.T) (node, commandLine string) {
	t.Helper()
	programs, err := release.Build(t.Context())
	if errors.Is(err, release.ErrNoHistory) {
		t.Skip(err)
	}
	must(t, err)
	return programs.Node, programs.CommandLine
}

// traffic commits numbered transactions, each in two databases, on the shards and every other one at a service.
type traffic struct {
	clustertest.Cluster
	databases map[string]dbtest.Database
	committed int
}

func (r *traffic) count(ctx context.Context, unit *client.Unit) error {
	unit.Apply(client.Add("alice", 1), client.Add("bob", 1))
	for _, name := range []string{"orders", "billing"} {
		tx, err := sqlbranch.Begin(unit, name, r.databases[name].DB)
		if err == nil {
			err = tx.ExecRows(ctx, 1, "UPDATE counter SET n = n + 1")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *traffic) send(ctx context.Context) error {
	name := fmt.Sprint("count-", r.committed)
	if r.committed%2 == 0 {
		_, err := r.Client.AtomicWith(ctx, client.AtomicOptions{Name: name}, r.count)
		return err
	}
	open, err := r.Client.Begin(ctx, client.BeginOptions{Name: name})
	if err == nil {
		_, _ = open.Join(ctx, r.count) // Commit tells
		_, _ = open.Try(ctx, client.Reservation{Try: serviceURL + "/try", Confirm: serviceURL + "/confirm", Cancel: serviceURL + "/cancel"})
		_, err = open.Commit(ctx)
	}
	if errors.Is(err, client.ErrAlreadyCommitted) {
		return nil
	}
	return err
}

// during keeps transactions going while something happens, and for a few more. All replicas must then agree.
func (r *traffic) during(t *testing.T, happening func()) {
	t.Helper()
	over, end := context.WithCancel(t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		for more := 4; more > 0; r.committed++ {
			if err := localcluster.Until(clustertest.Context(t), func() error { return r.send(clustertest.Context(t)) }); err != nil {
				t.Error(err)
				return
			}
			if over.Err() != nil {
				more--
			}
		}
	})
	func() { defer sender.Wait(); defer end(); happening() }()
	r.Settle(t)
	clustertest.Eventually(t, func() error { return r.Agree(t.Context()) })
	want := strconv.Itoa(r.committed)
	r.Expect(t, "alice", want, "bob", want)
	for name, db := range r.databases {
		if got := db.Value(t, "SELECT n FROM counter"); got != want {
			t.Fatalf("%s has counted %s of %s", name, got, want)
		}
	}
}

func (r *traffic) restart(t *testing.T, node *localcluster.Node, binary string) {
	t.Helper()
	node.Signal(syscall.SIGTERM)
	<-node.Exited()
	node.Binary = binary
	r.Revive(t)
}

func expectLevel(t *testing.T, c *client.Client, level uint32, awaited ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		members, err := c.Members(t.Context())
		if members.GetLevel() != level || !slices.Equal(members.GetAwaited(), awaited) {
			return errors.Join(err, fmt.Errorf("the members are %v, want level %d to wait for %v", members, level, awaited))
		}
		return nil
	})
}

func run(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	output, err := exec.CommandContext(clustertest.Context(t), program, args...).CombinedOutput()
	return string(output), err
}

// giveUpOpen finds an open transaction by its name, and frees its lock.
func giveUpOpen(t *testing.T, c *client.Client) {
	t.Helper()
	open, err := c.Begin(t.Context(), client.BeginOptions{Name: "forsaken", Timeout: api.MaxTimeout})
	must(t, err)
	_, err = open.Prepare(t.Context(), client.Put("forsaken", "locked"))
	must(t, err)
	if result, err := c.Outcome(t.Context(), "forsaken"); result.LatestAttempt.GetTransaction() != open.ID() {
		t.Errorf("the look-up gave %v", err)
	}
	if _, err := c.GiveUp(t.Context(), "forsaken", ""); !errors.Is(err, client.ErrAborted) {
		t.Errorf("GiveUp gave %v", err)
	}
	_, err = c.Do(t.Context(), client.Add("forsaken", 1))
	must(t, err)
}

// expectToBeToldToUpgrade makes calls that the first release lacks, of both services.
func expectToBeToldToUpgrade(t *testing.T, c *client.Client) {
	t.Helper()
	_, listing := c.Shards(t.Context())
	_, taking := c.TakeSnapshot(t.Context())
	for _, err := range []error{listing, taking} {
		if err == nil || !strings.Contains(err.Error(), "runs an earlier release") {
			t.Errorf("a new call to old nodes gave %v", err)
		}
	}
}

func TestAnUpgradeOneNodeAtATime(t *testing.T) {
	old, oldCommandLine := buildRelease(t)
	r, flags := &traffic{databases: map[string]dbtest.Database{}}, []string{"--snapshot-entries", "32", "--shards", "2"}
	for name, kind := range map[string]api.Database{"orders": api.Database_postgres, "billing": api.Database_mysql} {
		r.databases[name] = dbtest.Create(t, dbtest.Shared(t, kind), "CREATE TABLE counter (n INT)", "INSERT INTO counter VALUES (0)")
		flags = append(flags, "--resource", name+"="+r.databases[name].URL)
	}
	service := startService(t)
	r.Cluster = clustertest.New(t, 3, flags...)
	n1, n2, n3, present := r.Nodes[0], r.Nodes[1], r.Nodes[2], r.Nodes[0].Binary
	n1.Binary, n2.Binary, n3.Binary = old, old, old
	r.Revive(t)
	expectToBeToldToUpgrade(t, r.Client)
	must(t, r.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "events", Sink: serviceURL + "/events"}))
	_, err := r.Client.StartSaga(t.Context(), "order", client.SagaText(order))
	must(t, err)
	r.during(t, func() { r.restart(t, n1, present) })
	first := clustertest.Connect(t, n1)
	expectLevel(t, first, 1, "n2", "n3")
	expectNoWorkflows(t, first)
	// The old nodes would stop at a new field, or run the saga otherwise.
	for _, text := range []string{order, "labels: {a: b}\n" + template + order, "retention: 720h\n" + template + order,
		"steps: [{name: a, action: '" + serviceURL + "', refuse_on: [402]}]"} {
		if _, err := first.StartSaga(t.Context(), "early", client.SagaText(text)); err == nil || !strings.Contains(err.Error(), "level 2, which waits for n2, n3") {
			t.Errorf("%s: %v", text, err)
		}
	}
	giveUpOpen(t, first)
	if _, err := first.TakeSnapshot(t.Context()); !errors.Is(err, client.ErrWrongState) || !strings.Contains(err.Error(), "level 2, which waits for n2, n3") {
		t.Errorf("a snapshot before the raise: %v", err)
	}
	must(t, first.Transact(t.Context(), func(tx *client.Tx) error {
		_, scanErr := tx.Scan("old/")
		_, err := tx.Get("old/key")
		tx.Put("old/key", "from level 1")
		return errors.Join(scanErr, err)
	}))

	// Before the raise a node can go back, from snapshots and entries that the present version wrote.
	r.during(t, func() { r.restart(t, n2, present); r.restart(t, n3, old) })
	r.during(t, func() { r.restart(t, n1, old) })
	r.during(t, func() { r.restart(t, n1, present); r.restart(t, n3, old) })
	if leader := r.LeaderOf(t, "coordinator"); leader == n3 {
		t.Fatal("the old node leads, so it has applied nothing that a new one logged")
	}
	diagnosis, err := first.Diagnose(t.Context())
	if must(t, err); !strings.Contains(diagnosis.String(), "level 2, which waits for n3") {
		t.Errorf("doctor says %v", diagnosis)
	}
	restoreOld := func() (string, error) {
		backup := clustertest.Cluster{Client: first}.Backup(t)
		return run(t, old, "restore", "--from", backup, "--data", t.TempDir())
	}
	if output, err := restoreOld(); err != nil {
		t.Errorf("the old release, on a backup from before the raise: %v: %s", err, output)
	}

	// A member that is down may come back with the old release.
	r.during(t, func() {
		n3.Signal(syscall.SIGTERM)
		<-n3.Exited()
		expectLevel(t, first, 1, "n3")
		r.restart(t, n3, present)
		expectLevel(t, first, 2)
	})
	clustertest.Eventually(t, func() error {
		if log := n1.Log() + n2.Log() + n3.Log(); strings.Count(log, "raised the feature level") < 3 {
			return fmt.Errorf("not every group is raised: %s", log)
		}
		return nil
	})
	at, err := r.Client.TakeSnapshot(t.Context())
	must(t, err)
	r.Do(t, client.Delete("old/key"))
	r.during(t, func() { localcluster.Kill(r.Nodes...); r.Revive(t) })
	_, err = r.Client.DoAt(t.Context(), at, client.CheckEquals("old/key", "from level 1"))
	must(t, err)

	_, err = r.Client.SignalSaga(t.Context(), "order", "approved", nil)
	must(t, err)
	_, err = r.Client.WaitSaga(t.Context(), "order")
	must(t, err)
	r.Do(t, client.Emit(&api.Event{Aggregatetype: "order", Aggregateid: "17", Type: "placed", Payload: `"placed"`}))
	service.await(t, `/events "placed"`)
	// A program that was built with the old SDK goes on.
	if output, err := run(t, oldCommandLine, "--endpoints", n1.Listen, "txn", "--db", "orders="+r.databases["orders"].URL,
		"--db", "billing="+r.databases["billing"].URL, "sql orders rows 1 UPDATE counter SET n = 0", "sql billing rows 1 UPDATE counter SET n = 0"); err != nil {
		t.Errorf("the old command line: %v: %s", err, output)
	}
	if output, err := restoreOld(); err == nil || !strings.Contains(output, "newer format") {
		t.Errorf("the old release, on a backup from after the raise: %v: %s", err, output)
	}
	localcluster.Kill(n1)
	before, err := os.ReadFile(filepath.Join(n1.Dir, "identity.json"))
	must(t, err)
	if output, err := run(t, old, n1.Args...); err == nil || !strings.Contains(output, "has format 2") {
		t.Errorf("the old release, on %s: %v: %s", before, err, output)
	}
}

// Until its first snapshot, such a cluster's log is the backup, and then the entry that makes it another cluster.
func TestWhatTheFirstReleaseRestoredStaysRestored(t *testing.T) {
	startService(t)
	c := clustertest.New(t, 1)
	node, present := c.Nodes[0], c.Nodes[0].Binary
	node.Binary, _ = buildRelease(t)
	c.Restore(t, "testdata/format-1/backup")
	localcluster.Kill(node)
	node.Binary = present
	c.Revive(t)
	if saga, err := c.Client.GetSaga(t.Context(), "order"); !strings.Contains(saga.GetError(), "under way in the backup") {
		t.Errorf("the saga is no longer held: %v, %v", saga, err)
	}
	for reservation, err := range c.Client.Sagas(t.Context(), "", api.ReservationPrefix) {
		t.Errorf("a reservation that the restore dropped is back: %v, %v", reservation, err)
	}
	expectLevel(t, c.Client, 2)
}

// The first release skips the fields that it does not know, and expands every definition.
func TestAnOldNodeMisreadsNothingFromTheSDK(t *testing.T) {
	c := clustertest.New(t, 1)
	c.Nodes[0].Binary, _ = buildRelease(t)
	c.Revive(t)
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer down.Close()
	charge := client.Step{Name: "charge", Action: down.URL, Pivot: true, Retry: client.Retry{StuckAfter: 1}}
	_, err := c.Client.StartSaga(t.Context(), "unpaid", client.Saga{Steps: []client.Step{charge}})
	must(t, err)
	clustertest.Eventually(t, func() error {
		if saga, err := c.Client.GetSaga(t.Context(), "unpaid"); saga.GetState() != api.SagaStuck {
			return errors.Join(err, fmt.Errorf("the saga is %v", saga))
		}
		return nil
	})
	if saga, err := c.Client.ResolveAsFailed(t.Context(), "unpaid", "charge"); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("resolved as failed, the saga is %q: %v", saga.GetState(), err)
	}

	for saga, err := range c.Client.SagasWithLabels(t.Context(), "", "", "customer=ann") {
		t.Errorf("a search by a label that no saga has found %q: %v", saga.GetName(), err)
	}

	for i, note := range []string{`"gift ${charge.card}"`, `"gift \u0024\u007Bcharge.card}"`} {
		steps := []client.Step{charge, {Name: "ship", Action: down.URL, Payload: []byte(note)}}
		if _, err := c.Client.StartSaga(t.Context(), fmt.Sprint("gift-", i), client.Saga{Steps: steps}); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("the text %s was taken for a reference: %v", note, err)
		}
	}
}

// expectNoWorkflows tries each way into a shard's runs, at any of which the release's nodes would stop.
func expectNoWorkflows(t *testing.T, c *client.Client) {
	t.Helper()
	ctx := t.Context()
	_, start := c.StartWorkflow(ctx, &api.StartWorkflowRequest{Name: "early", Type: "order"})
	_, signal := c.Do(ctx, client.SignalWorkflow("early", "go", ""))
	_, schedule := c.SetSchedule(ctx, &api.Schedule{Name: "early", Type: "order", Cron: "@daily"})
	_, poll := c.PollWorkflows(ctx, &api.PollWorkflowsRequest{Worker: "w", Build: "b", Types: []string{"order"}, Limit: 1})
	for i, err := range []error{start, signal, schedule, poll} {
		if err == nil || !strings.Contains(err.Error(), "level 2, which waits for n2, n3") {
			t.Errorf("call %d gives %v", i, err)
		}
	}
	if summary, err := c.SummarizeWorkflows(ctx); err != nil || len(summary.GetTypes()) > 0 {
		t.Errorf("the summary is %v, %v", summary, err)
	}
}
