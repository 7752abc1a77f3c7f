package containers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestSecretsInTheEnvironmentStayOutOfTheLog(t *testing.T) {
	s := newSite(t)
	for _, entry := range []string{"RESOURCE=postgres://u:hunter2@127.0.0.1/db", "RESOURCE=a=postgres://u:hunter2@127.0.0.1:port/db",
		"RESOURCE=a=redis://u:hunter2@127.0.0.1", "SERVICE_HEADER=Authorization: hunter2", "SERVICE_HEADER=127.0.0.1=Bearer hunter2"} {
		c := s.plainNodes("DECREE_NODE_RESOURCES=hunter2", "DECREE_NODE_"+entry)[0]
		s.start(c)
		s.awaitExit(c)
		if log := c.Log(); c.Failure() == nil || strings.Contains(log, "hunter2") || !strings.Contains(log, "DECREE_NODE_RESOURCES") {
			t.Errorf("%s gave %v: %s", entry, c.Failure(), log)
		}
	}
}

func TestTheNodesOfALocalClusterIgnoreTheShellsSettings(t *testing.T) {
	s := newSite(t)
	c := s.container("local", "", []string{"local", "--port", "0"},
		[]string{"DECREE_NODE_LOCAL_NODES=1", "DECREE_NODE_LOCAL_DATA=" + t.TempDir(), "DECREE_NODE_TOKENS=/missing", "DECREE_TLS_CA=/missing"}, nil)
	s.start(c)
	s.awaitLog(c, "The cluster is ready")
	if s.stop(c); strings.Contains(c.Log(), "n2  pid") {
		t.Errorf("it has started more than one node: %s", c.Log())
	}
}

func TestTheClientsFlagsComeFromTheEnvironment(t *testing.T) {
	s := newSite(t)
	decree, err := clustertest.ClientBinary()
	clustertest.Must(t, err)
	cluster := clustertest.NewWith(t, localcluster.Options{Nodes: 1, Locked: true, Args: []string{"--shards", "1"}})
	cluster.Revive(t)
	node, token := cluster.Nodes[0], filepath.Join(t.TempDir(), "token")
	clustertest.Must(t, os.WriteFile(token, []byte(node.Token(security.Read)), 0o600))
	env := []string{"DECREE_ENDPOINTS=" + node.Listen, "DECREE_TLS_CA=" + node.Set.Config("").CA, "DECREE_TOKEN=stale", "DECREE_TOKEN_FILE=" + token,
		"DECREE_JSON=true", "DECREE_TIMEOUT=soon"}
	if output, err := s.run("", env, decree, "status", "--timeout", "1m"); err != nil || !strings.HasPrefix(output, "{") {
		t.Errorf("got %v: %s", err, output)
	}
	if output, err := s.run("", env, decree, "status"); err == nil || !strings.Contains(output, "DECREE_TIMEOUT") {
		t.Errorf("a bad time-out gave %v: %s", err, output)
	}
}
