package node

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// backupFile has a sound checksum, whatever is added to its shard's snapshot.
func backupFile(t *testing.T, retention time.Duration, added string) string {
	t.Helper()
	old := threeNodes()
	old.Plan.Quota, old.Plan.NameRetention = 1<<20, int64(retention)
	header, err := proto.Marshal(&wire.BackupHeader{ClusterConfig: old})
	must(t, err)
	var first, second bytes.Buffer
	_, firstErr := replica.WriteSnapshot(&first, coordinator.New().Snapshot())
	_, secondErr := replica.WriteSnapshot(&second, shard.New().Snapshot())
	data := fmt.Appendf(nil, "%s%d\n", wire.BackupMagic, fsm.Features)
	for _, piece := range [][]byte{header, first.Bytes(), nil, append(second.Bytes(), added...), nil} {
		data = append(binary.AppendUvarint(data, uint64(len(piece))), piece...)
	}
	path, sum := filepath.Join(t.TempDir(), "backup"), sha256.Sum256(data)
	must(t, errors.Join(firstErr, secondErr, os.WriteFile(path, append(data, sum[:]...), 0o600)))
	return path
}

func TestARestoreThatIsRefusedChangesNothing(t *testing.T) {
	for want, each := range map[string]struct {
		agreed *wire.ClusterConfig
		shards int
		added  string
	}{
		"belongs to a cluster": {agreed: threeNodes()},
		"decree shard resize":  {shards: 2},
		"newer version":        {added: "\x03\x98\x06\x01"}, // a chunk with field 99
	} {
		dir := dirWith(t, &wire.Identity{Node: "n1", Directory: "d", ClusterConfig: each.agreed})
		must(t, dir.Close())
		_, err := Restore(Config{ID: "n1", Data: dir.path, Shape: Shape{Shards: each.shards}}, backupFile(t, time.Hour, each.added))
		if !says(err, want) || exists(dir.seed()) || stored(t, dir).GetRestored() != nil {
			t.Errorf("got %v, want %q; it is %v", err, want, stored(t, dir))
		}
	}
}

func TestARestoredDirectoryBootstrapsOnlyFromItsBackup(t *testing.T) {
	const retention = 100 * time.Hour
	dir, right := dirWith(t, &wire.Identity{Node: "n1", Directory: "d", Repairing: true, Roster: rosterAt(2, nil, nil)}), backupFile(t, retention, "")
	must(t, dir.Close())
	config := Config{ID: "n1", Data: dir.path}
	block(t, dir.seed())
	if _, err := Restore(config, right); err == nil || stored(t, dir).GetRestored() != nil {
		t.Errorf("it counts as restored without its copy: %v", err)
	}
	must(t, os.Remove(dir.seed()+".new"))
	restored, err := Restore(config, right)
	must(t, err)
	dir.identity.Store(stored(t, dir))
	f := starting(t, dialerTo(t, dir))
	if f.plan.GetBackup() != restored.Checksum || f.plan.GetQuota() != 1<<20 || f.plan.GetNameRetention() != int64(retention) || len(f.peers) > 0 {
		t.Fatalf("it plans %v, with %d peers", f.plan, len(f.peers))
	}
	stepWith(t, f)
	for _, harm := range []func() error{
		func() error { return os.Remove(dir.seed()) },
		func() error { return copyFile(backupFile(t, time.Hour, ""), dir.seed()) },
		func() error { block(t, dir.identityPath()); return copyFile(right, dir.seed()) },
	} {
		must(t, harm())
		if did := stepWith(t, f); did != "refuses" {
			t.Fatalf("it %s", did)
		}
	}
	must(t, os.Remove(dir.identityPath()+".new"))
	did := stepWith(t, f)
	identity, replicas, err := Verify(dir.path)
	if did != "bootstraps" || err != nil || identity.GetRestored() != nil || replicas[0].Snapshot == 0 || replicas[1].Snapshot == 0 {
		t.Errorf("it %s, and is %v with %v: %v", did, identity, replicas, err)
	}
}

func TestAPlanPutsEachShardOnDistinctNodes(t *testing.T) {
	nodes := []string{"n1", "n2", "n3", "n4", "n5"}
	for _, shape := range []Shape{{}, {Shards: 7, Replicas: 5}, {Shards: layout.MaxShards, ShardNodes: []string{"n5", "n2", "n5", "n1"}}} {
		plan, err := shape.Plan(nodes, nil)
		must(t, errors.Join(err, Shape{}.fit(plan), shape.fit(plan)))
		for i, placed := range plan.GetShards() {
			distinct, err := subset("", placed.GetNodes(), plan.GetShardNodes())
			if err != nil || len(distinct) != int(plan.GetReplicas()) || i > 0 && placed.GetFirstSlot() <= plan.GetShards()[i-1].GetFirstSlot() {
				t.Errorf("%+v has %v: %v", shape, placed, err)
			}
		}
	}
	for _, shape := range []Shape{{Replicas: 2}, {Replicas: 3, ShardNodes: nodes[:2]}, {CoordinatorNodes: []string{"n1", "n2", "n2"}}, {NameRetention: 1}, {Quota: 1}} {
		if _, err := shape.Plan(nodes, nil); err == nil {
			t.Errorf("%+v passes", shape)
		}
	}
}
