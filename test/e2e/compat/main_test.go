package compat

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

var write = flag.String("write", "", "write this version's data directory and backup into `DIR`")

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// eachFormat runs a subtest for each folder of stored data.
func eachFormat(t *testing.T, test func(t *testing.T, dir string)) {
	t.Helper()
	dirs, err := filepath.Glob("testdata/format-*")
	if must(t, err); len(dirs) == 0 {
		t.Fatal("there is no stored data")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir) })
	}
}

// serviceAddress is fixed, since the stored sagas and relays name it.
const (
	serviceAddress = "127.0.0.1:19417"
	serviceURL     = "http://" + serviceAddress
)

// service notes each request as its path and its body.
type service struct {
	mu    sync.Mutex
	heard []string
}

// startService fails the requests to some paths.
func startService(t *testing.T, failing ...string) *service {
	t.Helper()
	s := &service{}
	server := &httptest.Server{Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure shows in what was heard
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.heard = append(s.heard, r.URL.Path+" "+string(body)); slices.Contains(failing, r.URL.Path) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, `{"id":7}`) // the node may have left
	})}}
	// Another run of these tests may have the port.
	clustertest.Eventually(t, func() (err error) {
		server.Listener, err = net.Listen("tcp", serviceAddress)
		return err
	})
	server.Start()
	t.Cleanup(server.Close)
	return s
}

// await returns all that was heard once it includes these, each request once.
func (s *service) await(t *testing.T, requests ...string) (heard []string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		heard = slices.Compact(slices.Sorted(slices.Values(s.heard)))
		if slices.ContainsFunc(requests, func(request string) bool { return !slices.Contains(heard, request) }) {
			return fmt.Errorf("the service has heard %q, want %q", heard, requests)
		}
		return nil
	})
	return heard
}

// plainAPI is for transactions with no lease, which the SDK does not open.
func plainAPI(t *testing.T, c clustertest.Cluster) api.DecreeClient {
	t.Helper()
	conn, err := grpc.NewClient(c.Nodes[0].Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	return api.NewDecreeClient(conn)
}

// ledger starts a MariaDB or MySQL database. Its identity is a row, so a test can make the same one again.
func ledger(t *testing.T, statements ...string) dbtest.Database {
	t.Helper()
	db, err := dbtest.Own(t, api.Database_mysql).Create(clustertest.Context(t), "ledger", append(statements, "CREATE TABLE entries (note text)")...)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return dbtest.Database{Database: db}
}

func prepareBranch(ctx context.Context, db dbtest.Database, statements []string) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
