package databases

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// bareShop has no cluster yet.
func bareShop(t *testing.T) shop {
	t.Helper()
	return shop{orders: dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), schema...),
		billing: dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), schema...)}
}

func (s shop) expectTransfer(t *testing.T) {
	t.Helper()
	must(t, s.Client.Atomic(t.Context(), inTurn(on("orders", s.orders, change(1, -30)), on("billing", s.billing, change(1, 30)))))
	s.expect(t, "70", "130")
}

// awaitReach waits until every node reaches both databases.
func (s shop) awaitReach(t *testing.T) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		diagnosis, err := s.Client.Diagnose(t.Context())
		reached := 0
		for _, finding := range diagnosis.GetFindings() {
			if finding.GetCheck() == "identity" && finding.GetOk() {
				reached++
			}
		}
		if reached != 2*len(s.Nodes) {
			return errors.Join(err, fmt.Errorf("the doctor finds %v", diagnosis))
		}
		return nil
	})
}

func TestDatabasesAreAddedToARunningCluster(t *testing.T) {
	s := bareShop(t)
	t.Setenv("BILLING_PASSWORD", s.billing.Server.Password)
	s.Cluster = clustertest.Start(t, 3, "--shards", "1", "--allow-secret", s.billing.Server.Address+"=env:BILLING_PASSWORD")
	orders, late := s.orders.LoggedURL("password_file=orders"), s.Nodes[2]
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, s.Others(late)...)
	if _, err := s.Client.AddResource(t.Context(), "orders", orders, false); !strings.Contains(fmt.Sprint(err), "\nn3: reading the secret in file:orders: there is no") {
		t.Fatalf("with a node that lacks the secret, adding gave %v", err)
	}

	late.Kill()
	s.Client = clustertest.Connect(t, s.Others(late)...)
	for name, url := range map[string]string{"orders": orders, "billing": s.billing.LoggedURL("password_env=BILLING_PASSWORD")} {
		_, err := s.Client.AddResource(t.Context(), name, url, false)
		must(t, err)
	}
	s.expectTransfer(t)
	s.Revive(t)
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, late)
	s.awaitReach(t)

	backup := s.Backup(t)
	localcluster.Kill(s.Nodes...)
	for _, node := range s.Nodes {
		s.expectNoPassword(t, backup, node.Dir, node.LogPath)
	}
	s.Revive(t)
	s.expectTransfer(t)

	// That is refused until a sweep has shown the commit to be finished.
	clustertest.Eventually(t, func() error { return s.Client.ForgetResource(t.Context(), "orders", false) })
	if list, err := s.Client.Resources(t.Context()); len(list.GetResources()) != 1 {
		t.Errorf("after forgetting one, the list is %v; %v", list, err)
	}

	localcluster.Kill(s.Nodes...)
	s.Cluster = clustertest.New(t, 1, "--allow-secret", s.billing.Server.Address+"=env:BILLING_PASSWORD")
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, s.Nodes...)
	s.Restore(t, backup)
	s.expectTransfer(t)
}

// expectNoPassword searches files and directories, all but the secrets directory.
func (s shop) expectNoPassword(t *testing.T, roots ...string) {
	t.Helper()
	for _, root := range roots {
		must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Dir(path) == filepath.Join(root, "secrets") {
				return err
			}
			data, err := os.ReadFile(path)
			if bytes.Contains(data, []byte(s.orders.Server.Password)) || bytes.Contains(data, []byte(s.billing.Server.Password)) {
				t.Errorf("%s has a password", path)
			}
			return err
		}))
	}
}

func TestRecoveryFollowsANewURL(t *testing.T) {
	s := bareShop(t)
	old := network.New()
	address, err := old.Proxy(network.Path{}, "127.0.0.1:0", s.orders.Server.Address)
	must(t, err)
	s.Cluster = clustertest.Start(t, 1, "--shards", "1", "--resource", "billing="+s.billing.URL,
		"--resource", "orders="+strings.Replace(s.orders.URL, s.orders.Server.Address, address.String(), 1))
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, s.Nodes...)
	transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, err = s.Client.Join(t.Context(), transaction.ID(), on("orders", s.orders, change(1, -30)))
	must(t, errors.Join(err, old.Close()))

	other := dbtest.Create(t, s.orders.Server, schema...)
	_, err = s.Client.SetResource(t.Context(), "orders", other.LoggedURL("password_file=orders"), true)
	must(t, errors.Join(err, transaction.Abort(t.Context())))
	diagnosis, err := s.Client.Diagnose(t.Context())
	if !strings.Contains(diagnosis.String(), "but the cluster knows orders as") {
		t.Errorf("with a URL of another database, the doctor finds %v; %v", diagnosis, err)
	}
	s.awaitPrepared(t, "", 1)

	_, err = s.Client.SetResource(t.Context(), "orders", s.orders.LoggedURL("password_file=orders"), false)
	must(t, err)
	s.expect(t, "100", "100")
	s.Nodes[0].Kill()
	s.Revive(t) // with the old flag
	s.expectTransfer(t)
}

func TestABadRotationShowsBeforeAConnectionEnds(t *testing.T) {
	s := bareShop(t)
	s.Cluster = clustertest.Start(t, 1, "--shards", "1")
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, s.Nodes...)
	url := s.orders.LoggedURL("password_file=orders")
	_, err := s.Client.AddResource(t.Context(), "orders", url, false)
	must(t, err)
	clustertest.PutSecret(t, "orders", "wrong", s.Nodes...)
	if diagnosis, err := s.Client.Diagnose(t.Context()); !strings.Contains(diagnosis.String(), "password authentication failed") {
		t.Errorf("the doctor finds %v; %v", diagnosis, err)
	}
	if _, err := s.Client.SetResource(t.Context(), "orders", url, false); !errors.Is(err, client.ErrWrongState) {
		t.Errorf("setting the same URL gives %v", err)
	}
}

func TestResourceCommands(t *testing.T) {
	s := bareShop(t)
	other := dbtest.Create(t, s.orders.Server)
	s.Cluster = clustertest.Start(t, 1, "--shards", "1", "--resource", "billing="+s.billing.URL)
	clustertest.PutSecret(t, "orders", s.orders.Server.Password, s.Nodes...)
	params := s.Scripts(t, "ORDERS", s.orders.LoggedURL("password_file="), "OTHER", other.LoggedURL("password_file=orders"),
		"IN_CLEAR", s.orders.URL, "PASSWORD", s.orders.Server.Password, "FLAGGED_PASSWORD", s.billing.Server.Password, "DATA", s.Nodes[0].Dir)
	params.Dir = "testdata/online"
	testscript.Run(t, params)
}
