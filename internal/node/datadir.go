package node

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

const (
	identityFile = "identity.json"
	lockFile     = "lock"
	groupsDir    = "groups"
	// secretsDir is the operator's. The node never writes there, and a repair leaves it alone.
	secretsDir = "secrets"
	// seedFile is a backup, from its restore until the bootstrap.
	seedFile = "backup"
	// damageFile has the cause of damage that a start might not find again, until that is repaired.
	damageFile = "damaged"
)

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path     string
	lock     *flock.Flock
	identity atomic.Pointer[wire.Identity] // replaced, never changed
	updating sync.Mutex
}

func lockDataDir(path string) (*dataDir, error) {
	d := &dataDir{path: path}
	d.lock = flock.New(d.lockPath())
	switch locked, err := d.lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("--data: %w", err)
	case !locked:
		return nil, fmt.Errorf("the data directory %s is in use by another process", path)
	default:
		return d, nil
	}
}

func openDataDir(path, node string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	d, err := lockDataDir(path)
	if err != nil {
		return nil, err
	}
	identity, err := d.read()
	switch {
	case identity != nil && identity.GetNode() != node:
		err = fmt.Errorf("the data directory %s belongs to node %s, not to %s", path, identity.GetNode(), node)
	case err == nil && identity.GetRepairing():
		// The note of damage is the old directory's.
		err = errors.Join(os.RemoveAll(d.damagePath()), d.save(identity))
	case err == nil:
		// That also seals an identity of the first release, and syncs one that a killed process left unsynced.
		err = d.save(cmp.Or(identity, &wire.Identity{Node: node, Directory: rand.Text()}))
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *dataDir) Close() error { return d.lock.Close() }

func (d *dataDir) logs() string { return filepath.Join(d.path, groupsDir) }

func (d *dataDir) seed() string { return filepath.Join(d.path, seedFile) }

func (d *dataDir) lockPath() string { return filepath.Join(d.path, lockFile) }

func (d *dataDir) damagePath() string { return filepath.Join(d.path, damageFile) }

func (d *dataDir) identityPath() string { return filepath.Join(d.path, identityFile) }

func (d *dataDir) diskConfig(identity *wire.Identity) replica.DiskConfig {
	return replica.DiskConfig{Dir: d.logs(), Directory: identity.GetDirectory(), Groups: identity.GetAssignments(), Unsealed: identity.GetFormat() <= fsm.Level1}
}

// read returns nil for an unused directory. It returns a sound identity even if the directory is damaged.
func (d *dataDir) read() (*wire.Identity, error) {
	identity, err := readIdentity(d.identityPath())
	if errors.Is(err, fs.ErrNotExist) {
		_, noLogs := os.Stat(d.logs())
		if _, unnoted := os.Stat(d.damagePath()); noLogs != nil && unnoted != nil {
			return nil, nil
		}
		return nil, fmt.Errorf("the data directory %s is %w: it has been used but has no %s, so it is not known whose it is", d.path, replica.ErrDamaged, identityFile)
	}
	if err != nil {
		return nil, err
	}
	if cause, err := os.ReadFile(d.damagePath()); err == nil && !identity.GetRepairing() {
		return identity, fmt.Errorf("an earlier start found the data directory %s %w: %.1000s", d.path, replica.ErrDamaged, cause)
	}
	if records, _ := witness.Read(d.logs()); len(records) > 0 && !identity.GetBootstrapped() {
		return identity, fmt.Errorf("%s is %w: it is older than the logs beside it", d.identityPath(), replica.ErrDamaged)
	}
	return identity, nil
}

// scrub writes the identity again if its file is no longer what this process has.
func (d *dataDir) scrub(logger *slog.Logger) error {
	d.updating.Lock()
	defer d.updating.Unlock()
	stored, err := readIdentity(d.identityPath())
	if data, _ := encodeIdentity(proto.CloneOf(d.identity.Load())); err == nil {
		if again, _ := encodeIdentity(stored); bytes.Equal(data, again) {
			return nil
		}
	}
	logger.Error("the node's identity has changed on the disk, and is written again", "file", d.identityPath(), "error", err)
	return d.save(proto.CloneOf(d.identity.Load()))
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
	data, err := encodeIdentity(identity)
	if err != nil {
		return err
	}
	if err := replaceFile(d.identityPath(), bytes.NewReader(data)); err != nil {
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
	if err := replica.CreateDisk(d.diskConfig(d.identity.Load()), groups, clusterConfig, seed); err != nil {
		return err
	}
	if err := d.admit(clusterConfig, first, slices.Collect(maps.Keys(groups))); err != nil {
		return err
	}
	return os.RemoveAll(d.seed())
}

// enter makes a newcomer a member. It gets its replicas as any member does.
func (d *dataDir) enter(clusterConfig *wire.ClusterConfig, latest *wire.Roster) error {
	if err := replica.CreateDisk(d.diskConfig(d.identity.Load()), nil, clusterConfig, nil); err != nil {
		return err
	}
	return d.admit(clusterConfig, latest, nil)
}

func (d *dataDir) admit(clusterConfig *wire.ClusterConfig, r *wire.Roster, groups []string) error {
	if err := replica.SyncDir(d.path); err != nil {
		return err
	}
	return d.update(func(identity *wire.Identity) {
		identity.ClusterConfig, identity.Bootstrapped, identity.Roster = clusterConfig, true, r
		identity.Restored, identity.Repairing = nil, false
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
