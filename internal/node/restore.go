package node

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/wire"
)

// Restored is what a backup holds.
type Restored struct {
	*wire.BackupHeader
	Checksum string
	*backup.Contents
}

// Restore fills an unused data directory from a backup. Nodes so filled bootstrap a new cluster when they are started.
func Restore(config Config, from string) (_ *Restored, err error) {
	addresses, err := config.addresses()
	if err != nil {
		return nil, err
	}
	file, err := backup.Open(from)
	if err != nil {
		return nil, fmt.Errorf("the backup %s: %w", from, err)
	}
	defer file.Close()
	old := proto.CloneOf(file.GetClusterConfig().GetPlan())
	if old.Backup = file.Checksum; file.Level == fsm.Level1 {
		old.Quota = fsm.RaisedQuota(old.GetQuota())
	}
	plan, err := config.Shape.Plan(slices.Sorted(maps.Keys(addresses)), old)
	if err != nil {
		return nil, fmt.Errorf("%w; --peers must list all of the new cluster's nodes, the same on each", err)
	}
	contents, err := file.Verify() // so that one which this build cannot read is refused now
	if err != nil {
		return nil, fmt.Errorf("the backup %s: %w", from, err)
	}
	dir, err := openDataDir(config.Data, config.ID)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if dir.identity.Load().GetClusterConfig() != nil {
		return nil, fmt.Errorf("the data directory %s belongs to a cluster; restore into an empty one", dir.path)
	}
	if err := copyFile(from, dir.seed()); err != nil {
		return nil, err
	}
	return &Restored{file.BackupHeader, file.Checksum, contents}, dir.update(func(identity *wire.Identity) {
		identity.Restored, identity.Repairing, identity.Roster = plan, false, nil
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return replaceFile(to, source)
}

// openSeed returns the backup that a cluster configuration starts from.
func (d *dataDir) openSeed(clusterConfig *wire.ClusterConfig) (*backup.File, error) {
	file, err := backup.Open(d.seed())
	if err == nil && file.Checksum != clusterConfig.GetPlan().GetBackup() {
		err = errors.Join(errors.New("it is another than was restored"), file.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("the backup %s: %w; copy the right one there", d.seed(), err)
	}
	return file, nil
}
