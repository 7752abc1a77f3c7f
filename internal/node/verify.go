package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// Verify checks all that a stopped node has stored, and changes none of it. Its error is of what belongs to no one replica.
func Verify(path string) (_ *wire.Identity, _ []replica.Verified, err error) {
	if entries, err := os.ReadDir(path); err != nil || len(entries) == 0 {
		return nil, nil, fmt.Errorf("%s is no data directory: %w", path, cmp.Or(err, errors.New("it is empty")))
	}
	dir := &dataDir{path: path}
	if _, err := os.Stat(dir.lockPath()); err == nil {
		if dir, err = lockDataDir(path); err != nil {
			return nil, nil, fmt.Errorf("%w; stop the node first", err)
		}
		defer dir.Close()
	}
	identity, err := dir.read()
	if identity == nil && err == nil {
		err = fmt.Errorf("%s is no data directory: it has no %s", path, identityFile)
	}
	if identity.GetRestored() != nil && !identity.GetBootstrapped() && err == nil {
		return identity, nil, fmt.Errorf("%s is restored but has no replica until its node starts; decree backup verify checks the backup", path)
	}
	if !identity.GetBootstrapped() {
		return identity, nil, cmp.Or(err, fmt.Errorf("%s holds no replica: its node has not joined a cluster with it", path))
	}
	replicas, journalErr := replica.Verify(dir.diskConfig(identity))
	return identity, replicas, errors.Join(err, journalErr)
}
