package compat

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// notes is what the applications knew when the node stopped.
type notes struct {
	// Transaction is open, with branches on the shards, in the ledger and at the service.
	Transaction string
	Receipts    []string
	// Branch is the statements that prepared the ledger's.
	Branch   []string
	Identity string
	// Version is of the key "title".
	Version string
	// Snapshot is a timestamp. Format 1 has none.
	Snapshot string
}

// template is what the first release took every definition for.
const template = "template: true"

const order = `
steps:
  - {name: reserve, action: ` + serviceURL + `/reserve, compensate: ` + serviceURL + `/release}
  - {name: count, txn: [{add: {key: orders, delta: 1}}]}
  - {name: charge, action: ` + serviceURL + `/charge, payload: {reservation: "${reserve.id}"}}
  - {name: approval, signal: approved}
retry: {max_backoff: 1s}
`

var (
	payment = []client.Op{client.Add("alice", -30, client.Min(0)), client.Add("bob", 30)}
	tooMuch = client.Add("alice", -1000, client.Min(0))
)

// TestWriting makes what the other tests read, so they also pass on this version's own data.
func TestWriting(t *testing.T) {
	dir := cmp.Or(*write, t.TempDir())
	must(t, os.MkdirAll(dir, 0o750))
	if !t.Run("write", func(t *testing.T) { writeAll(t, dir) }) {
		return
	}
	t.Run("data directory", func(t *testing.T) { finishDirectory(t, dir) })
	t.Run("backup", func(t *testing.T) { finishBackup(t, dir) })
}

func writeAll(t *testing.T, dir string) {
	t.Helper()
	db, service := ledger(t), startService(t, "/charge", "/events")
	c := clustertest.Start(t, 1, "--resource", "ledger="+db.URL, "--snapshot-entries", "32")
	ctx := clustertest.Context(t)
	// So that every group has a snapshot before its log.
	for i := range 200 {
		_, err := c.Client.DoNamed(ctx, fmt.Sprint("filler-", i), client.Add(fmt.Sprint("filler/", i%20), 1))
		must(t, err)
	}
	c.Do(t, client.Put("alice", "100"), client.Put("title", "caf\xe9"))
	_, err := c.Client.DoNamed(ctx, "paid", payment...)
	must(t, err)
	snapshot := writeLevel2(t, c)
	if _, err := c.Client.DoNamed(ctx, "declined", tooMuch); !errors.Is(err, client.ErrCheckFailed) {
		t.Fatal(err)
	}
	must(t, c.Client.AddRelay(ctx, &api.AddRelayRequest{Name: "events", Sink: serviceURL + "/events"}))
	c.Do(t, client.Emit(&api.Event{Aggregatetype: "order", Aggregateid: "17", Type: "placed", Payload: `"placed"`}))
	_, err = c.Client.RunSaga(ctx, "ended", client.SagaText(`steps: [{name: count, txn: [{add: {key: orders, delta: 1}}]}]`))
	must(t, err)
	_, err = c.Client.StartSaga(ctx, "order", client.SagaText(template+order))
	must(t, err)
	_, err = c.Client.SignalSaga(ctx, "order", "approved", []byte(`"early"`))
	must(t, err)
	service.await(t, `/charge {"reservation":7}`, `/events "placed"`)
	known := openTransaction(t, c, db)
	known.Snapshot, known.Receipts = snapshot, append(known.Receipts, beginResize(t, c, known.Transaction))
	known.Version = c.Do(t, client.Get("title")).Reads[0].Version
	backup, err := os.ReadFile(c.Backup(t))
	must(t, err)

	node := c.Nodes[0]
	node.Kill() // for a while after a backup, commits take two rounds
	c.Revive(t)

	// This one commits in one round, and its outcome is never logged.
	_, err = node.CrashAt(ctx, faults.Decided)
	must(t, err)
	lastWords, hangUp := context.WithCancel(ctx)
	go func() { <-node.Exited(); hangUp() }()
	if _, err := c.Client.DoNamed(lastWords, "decided", payment...); !errors.Is(err, client.ErrUnknown) {
		t.Fatal(err)
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	must(t, errors.Join(archive.AddFS(os.DirFS(node.Dir)), archive.Close()))
	text, err := json.MarshalIndent(known, "", "  ")
	must(t, err)
	for name, content := range map[string][]byte{"data.zip": data.Bytes(), "backup": backup, "notes.json": append(text, '\n')} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

func openTransaction(t *testing.T, c clustertest.Cluster, db dbtest.Database) (known notes) {
	t.Helper()
	ctx, node := clustertest.Context(t), plainAPI(t, c)
	begun, err := node.Begin(ctx, &api.BeginRequest{Name: "trip", TimeoutMs: uint32(api.MaxTimeout.Milliseconds())})
	must(t, err)
	known.Transaction = begun.GetTransaction()
	onShards, err := c.Client.Prepare(ctx, known.Transaction, client.Put("trip", "booked"), client.Add("trips", 1))
	must(t, err)
	seat, err := c.Client.Try(ctx, known.Transaction,
		client.Reservation{Try: serviceURL + "/try", Confirm: serviceURL + "/confirm", Cancel: serviceURL + "/cancel", Payload: []byte(`"seat"`)})
	must(t, err)

	resource, err := node.GetResource(ctx, &api.GetResourceRequest{Name: "ledger"})
	must(t, err)
	enlist := &api.EnlistRequest{Transaction: known.Transaction, Resource: "ledger"}
	must(t, db.QueryRowContext(ctx, resource.GetIdentityQuery()).Scan(&enlist.Identity, &enlist.Role))
	enlisted, err := node.Enlist(ctx, enlist)
	must(t, err)
	known.Identity, _, _ = strings.Cut(enlist.GetIdentity(), "/")
	known.Branch = slices.Concat(enlisted.GetBegin(), []string{"INSERT INTO entries VALUES ('trip')"}, enlisted.GetPrepare())
	must(t, prepareBranch(ctx, db, known.Branch))
	inLedger, err := node.Prepare(ctx, &api.PrepareRequest{Transaction: known.Transaction, Branches: []*api.Branch{enlisted.GetBranch()}})
	must(t, err)
	known.Receipts = []string{string(onShards.Receipt), string(seat.Receipt), inLedger.GetReceipt()}
	return known
}
