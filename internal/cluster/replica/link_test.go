package replica

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/wire"
)

func TestALinkEndsOnlyIfItStandsStillWhileACallWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, dir := &trio{t: t}, t.TempDir()
		c.must(CreateDisk(DiskConfig{Dir: dir}, nil, nil, nil))
		disk, err := OpenDisk(DiskConfig{Dir: dir, Fail: func(err error) { t.Error(err) }})
		c.must(err)
		n := NewNetwork("c", Member{Node: "n1"}, func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }() // a peer that never answers
			return near, nil
		}, disk)
		defer func() { n.Close(); c.must(disk.Close()) }()
		way := lane{to: Member{Node: "n2"}}
		idle := n.link(way)
		if time.Sleep(time.Hour); idle.Life.Err() != nil {
			t.Error("an idle link was ended")
		}
		began := time.Now()
		_, err = n.send(way, &wire.RaftCall{})(t.Context())
		if took := time.Since(began); err == nil || !strings.Contains(err.Error(), "no reply in time") || took < callTimeout*9/10 || took > callTimeout {
			t.Errorf("after %v: %v", took, err)
		}
	})
}
