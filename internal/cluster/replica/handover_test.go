package replica

import "testing"

func TestLeadershipGoesWhereItIsWantedAndStaysIfThatIsDown(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	for _, wanted := range c.nodes {
		c.beside.Store(wanted)
		c.until(wanted.Node+" leads", func() bool { return c.put("key") == wanted })
	}
	c.stop(c.nodes[2])
	if !c.put("later").has("key") {
		t.Error("a write is lost")
	}
}
