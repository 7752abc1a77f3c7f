package replica

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

func TestATermThatCannotBeWrittenStopsTheNodeWithoutAPanic(t *testing.T) {
	c, dir, failures := &trio{t: t}, t.TempDir(), make(chan error, 100)
	self, fail := Member{Node: "n1", Directory: "d"}, func(err error) { failures <- err }
	c.must(CreateDisk(DiskConfig{Dir: dir}, map[string][]Member{"g": {self}}, &wire.ClusterConfig{}, nil))
	disk, err := OpenDisk(DiskConfig{Dir: dir, Groups: map[string]uint64{"g": 0}, Fail: fail})
	c.must(err)
	group, err := Open(Config{Group: "g", Machine: NewState(shard.New()), Network: NewNetwork("c", self, nil, disk),
		ElectionTimeout: time.Hour, SnapshotEntries: 16, Logger: slog.New(slog.DiscardHandler), Fail: fail})
	c.must(err)
	c.must(group.store.log.db.Close())
	if reply, _ := group.handle(incoming{RaftCall: &wire.RaftCall{Kind: wire.RaftCall_APPEND, Term: 9}}); reply.GetYes() {
		t.Error("it took the append")
	}
	if err := <-failures; !strings.Contains(err.Error(), "writing the log") {
		t.Errorf("it stops with %v", err)
	}
	c.must(errors.Join(group.Close(), disk.Close()))
}

func TestAGapInTheLogIsAnErrorAndNoPanic(t *testing.T) {
	c := newTrio(t)
	log, err := openLog(DiskConfig{Dir: c.nodes[0].dir}.home("g"), false)
	c.must(err)
	c.must(errors.Join(log.store(placeholder(4, 1)), log.db.Close()))
	if _, err := c.open(c.nodes[0].dir, c.dial); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

// lostFuture is one that the library has left in a queue.
type lostFuture chan error

func (f lostFuture) Error() error { return <-f }

func TestAWaitForTheLibraryEndsWithTheReplica(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		g.life, g.end = context.WithTimeout(t.Context(), time.Second)
		defer g.end()
		future := make(lostFuture)
		defer close(future)
		if err := g.await(future); !errors.Is(err, ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}
