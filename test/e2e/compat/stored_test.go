package compat

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAStoredDataDirectoryFinishesItsWork(t *testing.T) { eachFormat(t, finishDirectory) }

func TestAStoredBackupFinishesItsWork(t *testing.T) { eachFormat(t, finishBackup) }

func TestTheFirstReleasesWorkFinishesDuringAResize(t *testing.T) {
	finishDirectoryAfter(t, "testdata/format-1", func(c clustertest.Cluster) (wait func()) {
		clustertest.Eventually(t, func() error { // it needs the new feature level
			_, err := c.Client.Resize(t.Context(), storedShards)
			return err
		})
		return func() {
			awaitShards(t, c, func(shards *api.Shards) bool {
				return len(shards.GetShards()) == storedShards && shards.GetMoving() == ""
			})
		}
	})
}

func readNotes(t *testing.T, dir string) (known notes) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "notes.json"))
	must(t, errors.Join(err, json.Unmarshal(text, &known)))
	return known
}

func finishDirectory(t *testing.T, dir string) {
	t.Helper()
	finishDirectoryAfter(t, dir, func(clustertest.Cluster) func() { return func() {} })
}

// finishDirectoryAfter begins a change while the stored transaction is open, and waits for it once that has committed.
func finishDirectoryAfter(t *testing.T, dir string, begin func(clustertest.Cluster) (wait func())) {
	t.Helper()
	known := readNotes(t, dir)
	db := ledger(t, "CREATE TABLE decree_identity (one INT PRIMARY KEY, identity VARCHAR(64) NOT NULL)",
		"INSERT INTO decree_identity VALUES (1, '"+known.Identity+"')")
	must(t, prepareBranch(t.Context(), db, known.Branch))
	service, c := startService(t), clustertest.New(t, 1, "--resource", "ledger="+db.URL)
	archive, err := zip.OpenReader(filepath.Join(dir, "data.zip"))
	must(t, err)
	defer archive.Close()
	must(t, os.CopyFS(c.Nodes[0].Dir, archive))
	c.Revive(t)
	wait := begin(c)

	answer, err := plainAPI(t, c).Commit(clustertest.Context(t), &api.CommitRequest{Transaction: known.Transaction, Receipts: known.Receipts})
	if answer.GetOutcome() != api.Outcome_committed {
		t.Fatalf("the open transaction: %v, %v", answer, err)
	}
	wait()
	finish(t, c, service, known, `/confirm "seat"`)
	if result, err := c.Client.DoNamed(t.Context(), "decided", payment...); err != nil || !result.Replayed {
		t.Errorf("the commit that nobody had heard of: %+v, %v", result, err)
	}
	c.Expect(t, "alice", "40", "bob", "60", "trip", "booked", "trips", "1")
	if note := db.Value(t, "SELECT note FROM entries"); note != "trip" {
		t.Errorf("the ledger has %q", note)
	}
	if known.Snapshot != "" {
		finishLevel2(t, c, known.Snapshot, false)
		c.Expect(t, "seat/0", "taken", "seat/63", "taken")
	}
}

func finishBackup(t *testing.T, dir string) {
	t.Helper()
	service, c := startService(t), clustertest.New(t, 1)
	c.Restore(t, filepath.Join(dir, "backup"))
	must(t, c.Client.ForgetResource(t.Context(), "ledger", true))
	_, err := c.Client.RetrySaga(t.Context(), "order")
	must(t, err)
	known := readNotes(t, dir)
	finish(t, c, service, known)
	c.Expect(t, "alice", "70", "bob", "30", "trip", "", "trips", "", "seat/0", "")
	if known.Snapshot != "" {
		finishLevel2(t, c, known.Snapshot, true)
	}
}

// finish checks what a directory and a backup have in common.
func finish(t *testing.T, c clustertest.Cluster, service *service, known notes, requests ...string) {
	t.Helper()
	for _, name := range []string{"ended", "order"} {
		_, err := c.Client.WaitSaga(t.Context(), name)
		must(t, err)
	}
	saga, err := c.Client.StartSaga(t.Context(), "order", client.SagaText(template+order))
	if must(t, err); !saga.GetReplayed() || saga.GetSteps()[3].GetResult() != `"early"` {
		t.Errorf("the saga, started again: %v", saga)
	}
	requests = append(requests, `/charge {"reservation":7}`, `/events "placed"`)
	if heard := service.await(t, requests...); len(heard) != len(requests) {
		t.Errorf("the service heard %q, want only %q", heard, requests)
	}
	if result, err := c.Client.DoNamed(t.Context(), "paid", payment...); err != nil || !result.Replayed {
		t.Errorf("a name that had committed: %+v, %v", result, err)
	}
	if result, err := c.Client.DoNamed(t.Context(), "declined", tooMuch); !errors.Is(err, client.ErrCheckFailed) || !result.Replayed {
		t.Errorf("a name that had aborted: %+v, %v", result, err)
	}
	c.Settle(t)
	c.Do(t, client.CheckVersion("title", known.Version))
	c.Expect(t, "title", "caf\xe9", "orders", "2", "filler/0", "10", "filler/19", "10")
}
