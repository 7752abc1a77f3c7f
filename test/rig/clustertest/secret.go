package clustertest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
)

// PutSecret writes a file into the secrets directory of each node.
func PutSecret(t *testing.T, name, secret string, nodes ...*localcluster.Node) {
	t.Helper()
	for _, node := range nodes {
		dir := filepath.Join(node.Dir, "secrets")
		Must(t, os.MkdirAll(dir, 0o700))
		Must(t, os.WriteFile(filepath.Join(dir, name), []byte(secret+"\n"), 0o600))
	}
}
