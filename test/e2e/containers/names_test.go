package containers

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/test/rig/clustertest"
)

// plainNodes have no TLS, which would refuse the wrong node before anything else could.
func (s *site) plainNodes(env ...string) (all []*container) {
	for _, name := range []string{"n1", "n2", "n3"} {
		all = append(all, s.container(name, name+".test", nil, append([]string{"DECREE_NODE_ID=" + name, "DECREE_NODE_DATA=/volume/data",
			"DECREE_NODE_LISTEN=:7400", "DECREE_NODE_HTTP=:7401", "DECREE_NODE_INSECURE=true", "DECREE_NODE_SHARDS=1",
			"DECREE_NODE_PEERS=n1=n1.test:7402,n2=n2.test:7402,n3=n3.test:7402"}, env...), map[string]string{"/volume": s.TempDir()}))
	}
	return all
}

func (s *site) startAll(all []*container) {
	s.Helper()
	s.publish(all...)
	for _, c := range all {
		s.start(c)
	}
	s.awaitSteady(all...)
}

func TestNodesWaitForTheirOwnNamesAndForTheirPeers(t *testing.T) {
	s := newSite(t)
	all := s.plainNodes()
	for _, c := range all {
		s.start(c)
	}
	for _, c := range all {
		s.awaitLog(c, "waiting for this node's name")
	}
	s.publish(all[:2]...)
	s.awaitLog(all[0], "n3=n3.test:7402 (its name does not resolve)")
	s.publish(all[2])
	s.awaitSteady(all...)
	s.commit(all[2], "first")

	// With no name left, a node that returns is still found where it was.
	all[2].env = append(all[2].env, "DECREE_NODE_PEERS=n1="+all[0].ip.String()+":7402,n2="+all[1].ip.String()+":7402,n3=n3.test:7402", "DECREE_NODE_PEER_LISTEN=:7402")
	s.dns.records.Clear()
	all[2].Kill()
	s.start(all[2])
	s.commit(all[2], "second")
	s.awaitSteady(all...)
}

func TestPeersLeaveAnAddressThatHasGoneSilent(t *testing.T) {
	s := newSite(t)
	all := s.plainNodes()
	s.startAll(all)
	s.commit(all[0], "before")

	// A frozen process keeps its connections open, as a vanished host does. It also keeps its directory's lock.
	old := all[2]
	old.Signal(syscall.SIGSTOP)
	_, err := syscall.Wait4(old.PID(), nil, syscall.WUNTRACED, nil)
	clustertest.Must(t, err)
	all[2] = s.container(old.Name, old.host, nil, old.env, map[string]string{"/volume": t.TempDir()})
	clustertest.Must(t, os.CopyFS(all[2].mounts["/volume"], os.DirFS(old.mounts["/volume"])))
	s.publish(all[2])
	moved := time.Now()
	s.start(all[2])
	s.awaitSteady(all...)
	t.Logf("all nodes were in touch after %v", time.Since(moved))
	for _, c := range all[:2] {
		s.awaitLog(c, "its peer has moved")
	}
	all[0].Kill()
	s.commit(all[1], "after")
	s.expectCount(all[2], 2)
}

func TestNodesSwapAddressesBeforeDNSKnows(t *testing.T) {
	s := newSite(t)
	all := s.plainNodes("DECREE_NODE_PEER_LISTEN=:7402")
	s.startAll(all)
	s.commit(all[0], "before")
	all[1].Kill()
	all[2].Kill()
	all[1].ip, all[2].ip = all[2].ip, all[1].ip
	for _, c := range all[1:] {
		s.start(c)
	}
	for _, c := range all[1:] {
		s.awaitLog(c, "peer is unreachable")
	}
	s.publish(all...)
	s.awaitSteady(all...)
	s.commit(all[1], "after")
	s.expectCount(all[2], 2)
}
