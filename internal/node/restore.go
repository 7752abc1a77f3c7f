package node

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// Restored is what a backup holds.
type Restored struct {
	*wire.BackupHeader
	Checksum string
	coordinator.Unfinished
	// Resources is the SQL databases that the old cluster knew.
	Resources []*wire.Binding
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
	old.Backup = file.Checksum
	plan, err := config.Shape.Plan(slices.Sorted(maps.Keys(addresses)), old)
	if err != nil {
		return nil, fmt.Errorf("%w; --peers must list all of the new cluster's nodes, the same on each", err)
	}
	restored, err := inspect(file)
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
	return restored, dir.update(func(identity *wire.Identity) { identity.Restored = plan })
}

// inspect loads each group's state, so that a backup which this build cannot read is refused now.
func inspect(file *backup.File) (*Restored, error) {
	restored := &Restored{BackupHeader: file.BackupHeader, Checksum: file.Checksum}
	coordinator := coordinator.New()
	for _, group := range backup.Groups(file.GetClusterConfig()) {
		var machine replica.Machine = replica.NewState(shard.New())
		if group == route.Coordinator {
			machine = replica.NewState(coordinator)
		}
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError(file.WriteSnapshot(group, writer)) }()
		if err := errors.Join(replica.ReadSnapshot(reader, machine), reader.Close()); err != nil {
			return nil, fmt.Errorf("%s: %w", group, err)
		}
	}
	restored.Unfinished, restored.Resources = coordinator.AbandonUnfinished(), coordinator.Bindings()
	return restored, nil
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
