package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/gofrs/flock"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/internal/replica"
	"github.com/decree/decree/internal/route"
)

// format is the version of the data directory's layout.
const format = 1

const (
	identityFile = "identity.json"
	lockFile     = "lock"
	groupsDir    = "groups"
)

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path     string
	lock     *flock.Flock
	identity atomic.Pointer[wire.Identity]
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

func (d *dataDir) load(node string) error {
	path := filepath.Join(d.path, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(d.logs()); err == nil {
			return fmt.Errorf("the data directory %s has logs but no %s, so it is not known whose they are", d.path, identityFile)
		}
		return d.save(&wire.Identity{Format: format, Node: node, Directory: rand.Text()})
	}
	if err != nil {
		return err
	}
	// Unknown fields pass here, so that a newer format is called that.
	var identity wire.Identity
	switch err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &identity); {
	case identity.GetFormat() > format:
		return fmt.Errorf("the data directory %s has format %d, and this version of Decree reads up to %d; run a newer one",
			d.path, identity.GetFormat(), format)
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", path, err)
	case identity.GetDirectory() == "" || identity.GetFounded() && !wellFormed(identity.GetCharter()):
		return fmt.Errorf("%s is damaged: fields are missing", path)
	case identity.GetNode() != node:
		return fmt.Errorf("the data directory %s belongs to node %s, not to %s", d.path, identity.GetNode(), node)
	}
	d.identity.Store(&identity)
	return nil
}

func wellFormed(charter *wire.Charter) bool {
	return len(charter.GetPlan().GetShards()) > 0 && len(charter.GetDirectories()) == len(charter.GetPlan().GetNodes())
}

// save replaces the identity, durably and all at once.
func (d *dataDir) save(identity *wire.Identity) error {
	data, err := protojson.MarshalOptions{Multiline: true, UseProtoNames: true}.Marshal(identity)
	if err != nil {
		return err
	}
	path := filepath.Join(d.path, identityFile)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	if err := errors.Join(replica.SyncDir(d.path), replica.SyncDir(filepath.Dir(filepath.Clean(d.path)))); err != nil {
		return err
	}
	d.identity.Store(identity)
	return nil
}

// agree records the one charter that this directory will ever agree to.
func (d *dataDir) agree(charter *wire.Charter, founded bool) error {
	old := d.identity.Load()
	return d.save(&wire.Identity{Format: format, Node: old.GetNode(), Directory: old.GetDirectory(), Charter: charter, Founded: founded})
}

// found makes this node's logs, and only then calls it a member.
func (d *dataDir) found(charter *wire.Charter) error {
	groups := map[string][]replica.Member{}
	for _, placement := range hosted(charter.GetPlan(), d.identity.Load().GetNode()) {
		groups[placement.GetGroup()] = membersOf(charter, placement)
	}
	if err := errors.Join(replica.CreateDisk(d.logs(), groups, charter), replica.SyncDir(d.path)); err != nil {
		return err
	}
	return d.agree(charter, true)
}

// hosted lists the groups that have a replica on a node.
func hosted(plan *wire.Plan, node string) []*wire.Placement {
	return slices.DeleteFunc(route.Groups(plan), func(p *wire.Placement) bool { return !slices.Contains(p.GetNodes(), node) })
}

func membersOf(charter *wire.Charter, placement *wire.Placement) []replica.Member {
	var members []replica.Member
	for _, node := range placement.GetNodes() {
		members = append(members, replica.Member{Node: node, Directory: directoryOf(charter, node)})
	}
	return members
}

// directoryOf is the id of the directory that a node was founded with, or empty.
func directoryOf(charter *wire.Charter, node string) string {
	if i := slices.Index(charter.GetPlan().GetNodes(), node); i >= 0 && wellFormed(charter) {
		return charter.GetDirectories()[i]
	}
	return ""
}
