package failover

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for ids to expire. The command line is parsed later, and still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// followTime is how soon nodes and relays have to follow a switch-over.
const followTime = 5 * time.Second

// bank is one node, and a database that it knows as "orders".
type bank struct {
	clustertest.Cluster
	pair dbtest.Pair
	// db makes a new connection for each use, and so follows the service address.
	db  dbtest.Database
	api api.DecreeClient
}

var schema = []string{"CREATE TABLE debits (name VARCHAR(64) PRIMARY KEY)"}

// newBank remembers commits for the shortest window, unless the flags say otherwise.
func newBank(t *testing.T, kind api.Database, mode localdb.Mode, flags ...string) bank {
	t.Helper()
	pair := dbtest.OwnPair(t, kind, mode)
	db := pair.Database(t, schema...)
	b := start(t, db, db.URL, flags...)
	b.pair = pair
	return b
}

func start(t *testing.T, db dbtest.Database, url string, flags ...string) bank {
	t.Helper()
	b := bank{db: db, Cluster: clustertest.Start(t, 1, append([]string{"--shards", "1", "--resource", "orders=" + url, "--failover-window", "1s"}, flags...)...)}
	conn, err := grpc.NewClient(b.Nodes[0].Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	b.api = api.NewDecreeClient(conn)
	return b
}

// repoint restarts the node with another URL for the database.
func (b bank) repoint(t *testing.T, url string) {
	t.Helper()
	node := b.Nodes[0]
	localcluster.Kill(node)
	node.Args[slices.Index(node.Args, "--resource")+1] = "orders=" + url
	b.Revive(t)
}

// open returns a pool that keeps its connections, as an application's does.
func open(t *testing.T, url string) dbtest.Database {
	t.Helper()
	pool, err := dburl.Open(url)
	must(t, err)
	t.Cleanup(func() { must(t, pool.Close()) })
	return dbtest.Database{Database: localdb.Database{DB: pool.DB, Kind: pool.Kind, URL: url}}
}

// debit is half in the database, and half on the shards.
func debit(db dbtest.Database, name string) func(context.Context, *client.Unit) error {
	return func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put(name, "credited"))
		tx, err := sqlbranch.Begin(unit, "orders", db.DB)
		if err != nil {
			return err
		}
		return tx.ExecRows(ctx, 1, "INSERT INTO debits VALUES ('"+name+"')")
	}
}

// requestTime keeps ids short-lived, which the tests wait out.
const requestTime = 8 * time.Second

func (b bank) transfer(ctx context.Context, db dbtest.Database, name string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	_, err := b.Client.AtomicWith(ctx, client.AtomicOptions{Name: name}, debit(db, name))
	return err
}

// commit tries until a transfer has committed.
func (b bank) commit(t *testing.T, db dbtest.Database, name string) {
	t.Helper()
	clustertest.Eventually(t, func() error { return b.transfer(t.Context(), db, name) })
}

// commitAround holds a transfer just past its commit point while something happens, and then needs it to commit.
func (b bank) commitAround(t *testing.T, db dbtest.Database, name string, meanwhile func()) {
	t.Helper()
	b.pastCommitPoint(t, func() error { return b.transfer(t.Context(), db, name) }, meanwhile)
}

// pastCommitPoint holds recovery too, which would finish the branches within half a second.
func (b bank) pastCommitPoint(t *testing.T, commit func() error, meanwhile func()) {
	t.Helper()
	recovery, err := b.Nodes[0].Hold(t.Context(), faults.Recovering)
	must(t, err)
	trap, err := b.Nodes[0].Hold(t.Context(), faults.Decided)
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- commit() }()
	select {
	case <-trap.Reached:
	case err := <-done:
		t.Fatalf("the transaction ended before its commit point: %v", err)
	}
	meanwhile()
	trap.Release()
	recovery.Release()
	must(t, <-done)
}

// age waits until every id so far has expired, and has been past the shortest window for many sweeps.
func (b bank) age(t *testing.T) {
	t.Helper()
	b.outlast(t, requestTime+api.IDMargin+5*time.Second)
}

// outlast waits until so much cluster time has passed.
func (b bank) outlast(t *testing.T, span time.Duration) {
	t.Helper()
	now := func() time.Duration {
		clock, err := b.api.GetClock(t.Context(), &api.GetClockRequest{})
		must(t, err)
		return time.Duration(clock.GetNowNs())
	}
	until := now() + span
	clustertest.Eventually(t, func() error {
		if at := now(); at < until {
			return fmt.Errorf("cluster time is %v of %v", at, until)
		}
		return nil
	})
}

// expectWhole waits until nothing is in doubt, and needs both halves of each transfer and no heuristic outcome.
func (b bank) expectWhole(t *testing.T, names ...string) {
	t.Helper()
	b.Settle(t)
	for _, name := range names {
		b.Expect(t, name, "credited")
		if !b.debited(t, name) {
			t.Errorf("%s has its credit and no debit", name)
		}
	}
	if heuristics := b.heuristics(t); len(heuristics) > 0 {
		t.Errorf("the heuristic outcomes are %v", heuristics)
	}
}

func (b bank) debited(t *testing.T, name string) bool {
	t.Helper()
	return b.db.Value(t, "SELECT count(*) FROM debits WHERE name = '"+name+"'") == "1"
}

// heuristics lists them as NAME:KIND, sorted.
func (b bank) heuristics(t *testing.T) (found []string) {
	t.Helper()
	list, err := b.Client.Transactions(t.Context())
	must(t, err)
	for _, each := range list.GetHeuristics() {
		found = append(found, each.GetName()+":"+each.GetKind().String())
	}
	slices.Sort(found)
	return found
}

// enlist prepares a debit as a caller over HTTP does, and returns what to vote with.
func (b bank) enlist(ctx context.Context, db dbtest.Database, name string) (*api.PrepareRequest, error) {
	begun, err := b.api.Begin(ctx, &api.BeginRequest{Name: name, TimeoutMs: uint32(api.MaxTimeout.Milliseconds())})
	if err != nil {
		return nil, err
	}
	resource, err := b.api.GetResource(ctx, &api.GetResourceRequest{Name: "orders"})
	if err != nil {
		return nil, err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	request := &api.EnlistRequest{Transaction: begun.GetTransaction(), Resource: "orders"}
	if err := conn.QueryRowContext(ctx, resource.GetIdentityQuery()).Scan(&request.Identity, &request.Role); err != nil {
		return nil, err
	}
	enlisted, err := b.api.Enlist(ctx, request)
	for _, statement := range slices.Concat(enlisted.GetBegin(), []string{"INSERT INTO debits VALUES ('" + name + "')"}, enlisted.GetPrepare()) {
		if err == nil {
			_, err = conn.ExecContext(ctx, statement)
		}
	}
	return &api.PrepareRequest{Transaction: begun.GetTransaction(), Branches: []*api.Branch{enlisted.GetBranch()},
		Operations: []*api.Operation{{Kind: &api.Operation_Put{Put: &api.Put{Key: name, Content: &api.Put_Value{Value: "credited"}}}}}}, err
}

// vote prepares a transfer over HTTP, and returns the function that commits it.
func (b bank) vote(t *testing.T, db dbtest.Database, name string) (commit func() *api.Answer) {
	t.Helper()
	request, err := b.enlist(clustertest.Context(t), db, name)
	must(t, err)
	prepared, err := b.api.Prepare(t.Context(), request)
	if must(t, err); prepared.GetEnded() != nil {
		t.Fatalf("the vote on %s: %v", name, prepared.GetEnded())
	}
	return func() *api.Answer {
		answer, err := b.api.Commit(t.Context(), &api.CommitRequest{Transaction: request.GetTransaction(), Receipts: []string{prepared.GetReceipt()}})
		must(t, err)
		return answer
	}
}

func expectOutcome(t *testing.T, answer *api.Answer, want api.Outcome) {
	t.Helper()
	if answer.GetOutcome() != want {
		t.Fatalf("the answer is %v, want %v", answer, want)
	}
}

// finding waits until doctor has a check that passes or fails, and returns it.
func (b bank) finding(t *testing.T, check string, ok bool) (found *api.Finding) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		diagnosis, err := b.Client.Diagnose(t.Context())
		for _, found = range diagnosis.GetFindings() {
			if found.GetCheck() == check && found.GetOk() == ok && found.GetResource() != "" {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("want %s with ok=%t in %v", check, ok, diagnosis))
	})
	return found
}

// inbox is a webhook that notes each payload.
type inbox struct {
	mu    sync.Mutex
	heard []string
}

// relay makes an outbox, and has it relayed. The function, if given, runs before a delivery is noted.
func (b bank) relay(t *testing.T, onDelivery func()) *inbox {
	t.Helper()
	table, err := eventtable.Parse(b.db.Kind, eventtable.DefaultName)
	must(t, err)
	b.db.Run(t, table.Create(), table.Dead().Create())
	return b.listen(t, onDelivery)
}

// listen is relay for an outbox that is there.
func (b bank) listen(t *testing.T, onDelivery func()) *inbox {
	t.Helper()
	in := &inbox{}
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		payload, _ := io.ReadAll(r.Body) // a failure shows in what was heard
		if onDelivery != nil {
			onDelivery()
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.heard = append(in.heard, string(payload))
	}))
	t.Cleanup(hook.Close)
	must(t, b.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "events", Resource: "orders", Sink: hook.URL}))
	return in
}

func emit(payload string) string {
	return "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', '17', 'paid', '" + payload + "')"
}

func (in *inbox) has(payload string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Contains(in.heard, payload)
}

func (in *inbox) await(t *testing.T, payload string) {
	t.Helper()
	clustertest.Eventually(t, func() error { return expect(in.has(payload), "%s has not been delivered", payload) })
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}
