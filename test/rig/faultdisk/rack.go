package faultdisk

import (
	"errors"
	"path/filepath"

	"github.com/decree/decree/internal/local/localcluster"
)

// Rack holds a disk for each node of a cluster.
type Rack map[*localcluster.Node]*Disk

// Place is for localcluster.Options. The data directory lies below the
// disk's root, so that its own name has to be synced too, and can be removed.
func (r Rack) Place(node *localcluster.Node) error {
	disk, err := Mount(node.Dir)
	if err == nil {
		r[node], node.Dir = disk, filepath.Join(node.Dir, "data")
	}
	return err
}

// LosePower stops the nodes at once, and leaves their disks ready for a restart.
// It returns how many unsynced changes were lost or torn.
func (r Rack) LosePower(loss Loss, nodes ...*localcluster.Node) (lost int, err error) {
	// First, or a sync under way could still land after its node's death.
	for _, node := range nodes {
		err = errors.Join(err, r[node].Cut())
	}
	localcluster.Kill(nodes...)
	for _, node := range nodes {
		own, failure := r[node].PowerOn(loss)
		lost, err = lost+own, errors.Join(err, failure)
		loss.Seed++
	}
	return lost, err
}

// Crash kills a node, at the moment of its disk's cut if there has been one. The disk loses nothing yet.
func (r Rack) Crash(node *localcluster.Node) error {
	err := r[node].Cut()
	node.Kill()
	return errors.Join(err, r[node].Resume())
}

// Close closes the disks.
func (r Rack) Close() (err error) {
	for _, disk := range r {
		err = errors.Join(err, disk.Close())
	}
	return err
}
