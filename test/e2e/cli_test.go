package e2e

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/test/rig/clustertest"
)

// TestCommandLine runs the scripts in testdata, which keep to keys of their own.
func TestCommandLine(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	dead, err := c.FreeAddress()
	must(t, err)
	testscript.Run(t, c.Scripts(t, "LIVE", c.Nodes[0].Listen, "DEAD", dead))
}
