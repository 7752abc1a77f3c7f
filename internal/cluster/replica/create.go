package replica

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/wire"
)

// seedIndex is where a backup's state stands in a restored log. It is not 1: the
// placeholder of an installed snapshot would then pass for the start of the log.
const seedIndex = 2

// Seed writes the snapshot that a group starts from.
type Seed func(group string, snapshot io.Writer) error

// CreateDisk fills a new directory with a replica of each group. Every bootstrapping node
// writes the same two entries, the members and the cluster configuration, so no command ever
// meets a state machine that lacks its settings. Unless seed is nil, a snapshot takes the first one's place.
func CreateDisk(disk DiskConfig, groups map[string][]Member, clusterConfig *wire.ClusterConfig, seed Seed) error {
	// What is there is the rest of a bootstrap that a crash cut short.
	if err := errors.Join(os.RemoveAll(disk.Dir), os.MkdirAll(disk.Dir, 0o700)); err != nil {
		return err
	}
	for name, members := range groups {
		if err := createLog(disk.home(name), members, clusterConfig, seed); err != nil {
			return err
		}
	}
	return errors.Join(journal.Create(disk.journalFiles()), SyncDir(disk.Dir))
}

// firstEntries is the members and the cluster configuration.
func firstEntries(group string, members []Member, clusterConfig *wire.ClusterConfig) (voters raft.Configuration, _ []*raft.Log, _ error) {
	command := &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: clusterConfig}}
	if clusterConfig.GetPlan().GetLayout() != nil {
		command.Group = group
	}
	bootstrap, err := EncodeCommand(command)
	for _, member := range members {
		voters.Servers = append(voters.Servers, raft.Server{ID: member.id(), Address: member.address()})
	}
	return voters, []*raft.Log{{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(voters)},
		{Index: 2, Term: 1, Type: raft.LogCommand, Data: SealEntry(bootstrap)}}, err
}

func createLog(h home, members []Member, clusterConfig *wire.ClusterConfig, seed Seed) error {
	voters, entries, err := firstEntries(filepath.Base(h.dir), members, clusterConfig)
	if err != nil {
		return err
	}
	log, err := newLog(h, 1)
	if err != nil {
		return err
	}
	if seed == nil {
		err = log.store(entries...)
	} else {
		entries[1].Index = seedIndex + 1
		err = errors.Join(writeSeed(h, voters, seed), log.store(entries[1]))
	}
	return errors.Join(err, log.close())
}

func writeSeed(h home, voters raft.Configuration, seed Seed) error {
	snapshots, err := openSnapshots(h, nil, slog.New(slog.DiscardHandler), func(error) {})
	if err != nil {
		return err
	}
	sink, err := snapshots.Create(raft.SnapshotVersionMax, seedIndex, 1, voters, 1, transport{})
	if err != nil {
		return err
	}
	if err := seed(filepath.Base(h.dir), sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
