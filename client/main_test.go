package client_test

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// shared is three nodes for the examples, and for tests that break nothing.
var shared clustertest.Cluster

// endpoints stands for the addresses in the examples' own configuration.
var endpoints []string

var must = clustertest.Must

func TestMain(m *testing.M) {
	status, err := withSharedCluster(m.Run)
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(status)
}

func withSharedCluster(run func() int) (status int, err error) {
	binary, err := clustertest.NodeBinary()
	if err != nil {
		return 0, err
	}
	if shared.Cluster, err = localcluster.New(localcluster.Options{Binary: binary, Nodes: 3}); err != nil {
		return 0, err
	}
	defer func() {
		for _, node := range shared.Nodes {
			err = errors.Join(err, node.Crashes())
		}
		err = errors.Join(err, shared.Close())
	}()
	ctx, cancel := context.WithTimeout(context.Background(), clustertest.Patience)
	defer cancel()
	endpoints = shared.Endpoints()
	if shared.Client, err = client.New(client.Config{Endpoints: endpoints, Timeout: clustertest.Patience}); err != nil {
		return 0, err
	}
	defer shared.Client.Close()
	if err := shared.Start(ctx); err != nil {
		return 0, err
	}
	return run(), nil
}

func TestSDKLinksNoServerCodeAndNoDriver(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./sqlbranch", "./barrier", "./outbox").Output()
	must(t, err)
	const module = "github.com/decree/decree/"
	for path := range strings.FieldsSeq(string(output)) {
		domain, _, _ := strings.Cut(path, "/")
		standard := !strings.Contains(domain, ".")
		own := slices.Contains([]string{"api", "client", "client/sqlbranch", "client/barrier", "client/outbox", "internal/outbox/eventtable", "internal/sql/xa", "internal/transport/batch", "internal/pace"}, strings.TrimPrefix(path, module))
		tracingAPI := path == "github.com/cespare/xxhash/v2" ||
			domain == "go.opentelemetry.io" && !strings.Contains(path, "/sdk") && !strings.Contains(path, "/exporters")
		if !standard && !own && !tracingAPI && domain != "google.golang.org" && domain != "golang.org" {
			t.Errorf("the SDK links %s", path)
		}
	}
}
