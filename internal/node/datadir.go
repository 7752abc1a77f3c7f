package node

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

const (
	identityFile = "identity.json"
	lockFile     = "lock"
	groupsDir    = "groups"
	// seedFile is a backup, from its restore until the bootstrap.
	seedFile = "backup"
)

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path     string
	lock     *flock.Flock
	identity atomic.Pointer[wire.Identity] // replaced, never changed
	updating sync.Mutex
}

func openDataDir(path, node string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	d := &dataDir{path: path, lock: flock.New(filepath.Join(path, lockFile))}
	switch locked, err := d.lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("--data: %w", err)
	case !locked:
		return nil, fmt.Errorf("the data directory %s is in use by another process", path)
	}
	if err := d.load(node); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *dataDir) Close() error { return d.lock.Close() }

func (d *dataDir) logs() string { return filepath.Join(d.path, groupsDir) }

func (d *dataDir) seed() string { return filepath.Join(d.path, seedFile) }

func (d *dataDir) load(node string) error {
	path := filepath.Join(d.path, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(d.logs()); err == nil {
			return fmt.Errorf("the data directory %s is %w: it has logs but no %s, so it is not known whose they are", d.path, replica.ErrDamaged, identityFile)
		}
		return d.save(&wire.Identity{Node: node, Directory: rand.Text()})
	}
	if err != nil {
		return err
	}
	// Unknown fields pass here, so that a newer format is called that.
	var identity wire.Identity
	switch err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &identity); {
	case identity.GetFormat() > fsm.Features:
		return fmt.Errorf("the data directory %s has format %d, and this version of Decree reads up to %d; run a newer one",
			d.path, identity.GetFormat(), fsm.Features)
	case err != nil:
		return fmt.Errorf("%s is %w: %w", path, replica.ErrDamaged, err)
	case identity.GetDirectory() == "" || identity.GetBootstrapped() && !wellFormed(&identity):
		return fmt.Errorf("%s is %w: fields are missing", path, replica.ErrDamaged)
	case identity.GetNode() != node:
		return fmt.Errorf("the data directory %s belongs to node %s, not to %s", d.path, identity.GetNode(), node)
	}
	d.identity.Store(&identity)
	return nil
}

func wellFormed(identity *wire.Identity) bool {
	shards := len(identity.GetClusterConfig().GetPlan().GetShards())
	return shards > 0 && len(identity.GetRoster().GetGroups()) == 1+shards
}

// update changes the identity.
func (d *dataDir) update(change func(*wire.Identity)) error {
	d.updating.Lock()
	defer d.updating.Unlock()
	identity := proto.CloneOf(d.identity.Load())
	change(identity)
	return d.save(identity)
}

func (d *dataDir) save(identity *wire.Identity) error {
	// The format follows the feature level, so that an older release opens the directory for just as long as it can.
	identity.Format = max(roster.Level(identity.GetRoster()), identity.GetClusterConfig().GetPlan().GetFeatures(), identity.GetRestored().GetFeatures())
	data, err := protojson.MarshalOptions{Multiline: true}.Marshal(identity)
	if err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(d.path, identityFile), bytes.NewReader(data)); err != nil {
		return err
	}
	d.identity.Store(identity)
	return nil
}

// replaceFile writes a file in a data directory, durably and all at once.
func replaceFile(path string, content io.Reader) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return errors.Join(replica.SyncDir(filepath.Dir(path)), replica.SyncDir(filepath.Dir(filepath.Dir(path))))
}

// agree records the one cluster configuration that this directory will ever agree to.
func (d *dataDir) agree(clusterConfig *wire.ClusterConfig) error {
	return d.update(func(identity *wire.Identity) { identity.ClusterConfig = clusterConfig })
}

// bootstrap makes an initial member's logs, and only then calls it a member.
func (d *dataDir) bootstrap(clusterConfig *wire.ClusterConfig) error {
	first, groups := roster.Initial(clusterConfig), map[string][]replica.Member{}
	for _, replicaSet := range first.GetGroups() {
		if roster.AssignmentOf(replicaSet.GetWanted(), d.identity.Load().GetDirectory()) != nil {
			groups[replicaSet.GetGroup()] = membership.Members(replicaSet.GetWanted())
		}
	}
	var seed replica.Seed
	if clusterConfig.GetPlan().GetBackup() != "" {
		file, err := d.openSeed(clusterConfig)
		if err != nil {
			return err
		}
		defer file.Close()
		seed = file.WriteSnapshot
	}
	if err := replica.CreateSeededDisk(d.logs(), groups, clusterConfig, seed); err != nil {
		return err
	}
	if err := d.admit(clusterConfig, first, slices.Collect(maps.Keys(groups))); err != nil {
		return err
	}
	return os.RemoveAll(d.seed())
}

// enter makes a newcomer a member. It gets its replicas as any member does.
func (d *dataDir) enter(clusterConfig *wire.ClusterConfig, latest *wire.Roster) error {
	if err := replica.CreateDisk(d.logs(), nil, clusterConfig); err != nil {
		return err
	}
	return d.admit(clusterConfig, latest, nil)
}

func (d *dataDir) admit(clusterConfig *wire.ClusterConfig, r *wire.Roster, groups []string) error {
	if err := replica.SyncDir(d.path); err != nil {
		return err
	}
	return d.update(func(identity *wire.Identity) {
		identity.ClusterConfig, identity.Bootstrapped, identity.Roster, identity.Restored = clusterConfig, true, r, nil
		for _, group := range groups {
			hold(identity, group, 0)
		}
	})
}

func hold(identity *wire.Identity, group string, since uint64) {
	if identity.Assignments == nil {
		identity.Assignments = map[string]uint64{}
	}
	identity.Assignments[group] = since
}

func heldGroups(identity *wire.Identity) []string {
	return slices.Sorted(maps.Keys(identity.GetAssignments()))
}
