package sim

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// Freeze implements backup.Freezer. Its hold often ends early, as on a node that pauses, so that the confirmation has to tell.
func (m *member) Freeze(ctx context.Context) (*replica.Frozen, error) {
	if err := m.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	g, c := m.group, m.group.cluster
	l := c.dice.roll("freeze "+g.name, nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	if g.leader == m && !l.oneIn(4) {
		m.catchUp(len(g.log))
	}
	spared := l.IntN(len(c.groups)) > 2 // or else no backup of many groups would get through
	if !spared && l.oneIn(5) && c.weather != fair {
		g.depose(l) // its state stands still, while the group's goes on
	}
	m.holds++
	release := sync.OnceFunc(func() { c.locked(func() { m.holds-- }) })
	hold := time.Second
	if !spared && l.oneIn(4) {
		hold = time.Millisecond
	}
	time.AfterFunc(l.between(1, hold), release)
	index, digest := m.applied, replica.Digest(m.machine)
	g.frozen[digest], m.froze = append(g.frozen[digest], index), append(m.froze, index)
	return &replica.Frozen{Image: replica.Image{Chunks: m.machine.Snapshot()}, Release: release, Log: m, Moved: func() (moved bool) {
		c.locked(func() { moved = m.applied != index })
		return moved
	}}, nil
}

// watchSeal returns the judge of a confirmation. A false one spoils a backup only if another group froze later still.
func (m *member) watchSeal() func(*wire.Result) {
	g := m.group
	chosen := len(g.log)
	return func(*wire.Result) {
		if !slices.ContainsFunc(m.froze, func(index int) bool { return index >= chosen }) {
			g.cluster.fail("backup: %s confirms a state of %s that lacks what was chosen before the call", m.process.node.name, g.name)
		}
	}
}

// taken is a backup that a node has streamed to its end.
type taken struct {
	began time.Duration
	file  []byte
}

// midway reports whether a commit or a move is between two logs.
func (a *audit) midway() bool {
	return len(a.staged) > 0 || a.layout().GetMove() != nil
}

// takeBackups plays an operator who does so until the context ends, at the worst moments.
func (c *client) takeBackups(ctx context.Context) {
	for pace.Pause(ctx, c.between(1, time.Second/2)) {
		c.cluster.await(pick(c.luck, 0, time.Second), c.cluster.audit.midway)
		_, _ = send(c, func(s *service.Service, ctx context.Context, _ *api.BackupRequest) (*taken, error) {
			return c.cluster.takeBackup(ctx, s)
		}, &api.BackupRequest{}) // one counts even if its answer is lost
	}
}

func (c *cluster) takeBackup(ctx context.Context, s *service.Service) (*taken, error) {
	b := &taken{began: c.now()}
	ctx, cancel := context.WithTimeout(ctx, 4900*time.Millisecond) // no sum of its own time-outs and pauses, which would race with it
	defer cancel()
	err := backup.Take(ctx, s.Router, s.ClusterConfig, func(piece *api.BackupPiece) error {
		b.file = append(append(b.file, piece.GetData()...), piece.GetChecksum()...)
		return nil
	})
	if err == nil {
		c.locked(func() { c.backups = append(c.backups, b); c.note(BackupTaken, fmt.Sprint("begun at ", b.began)) })
	}
	return b, err
}

// snapshots reads a backup as a restore does, by group.
func (b *taken) snapshots() (_ *wire.ClusterConfig, _ map[string][]byte, err error) {
	temporary, err := os.CreateTemp("", "decree-sim-backup-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, os.Remove(temporary.Name())) }()
	_, err = temporary.Write(b.file)
	if err := errors.Join(err, temporary.Close()); err != nil {
		return nil, nil, err
	}
	file, err := backup.Open(temporary.Name())
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	snapshots := map[string][]byte{}
	for _, group := range backup.Groups(file.GetClusterConfig()) {
		var data bytes.Buffer
		if err := file.WriteSnapshot(group, &data); err != nil {
			return nil, nil, err
		}
		snapshots[group] = data.Bytes()
	}
	return file.GetClusterConfig(), snapshots, nil
}

// checkBackup is for a cluster that has stopped.
func (c *cluster) checkBackup(b *taken) error {
	config, snapshots, err := b.snapshots()
	if err != nil {
		return err
	}
	cut, err := c.findCut(snapshots, b.began)
	if err != nil {
		return err
	}
	return c.checkRestore(config, snapshots, cut)
}

// findCut returns the entries of all logs that a backup holds. All groups must have been
// in those states at one moment after it began, so it has all that was acknowledged by then.
func (c *cluster) findCut(snapshots map[string][]byte, began time.Duration) ([]*entry, error) {
	from, until, moved := began, time.Duration(math.MaxInt64), ""
	for _, name := range slices.Sorted(maps.Keys(snapshots)) {
		g := c.group(name)
		sum := sha256.Sum256(snapshots[g.name])
		indexes := g.frozen[hex.EncodeToString(sum[:])] // several, if the entries between them changed nothing
		if len(indexes) == 0 {
			return nil, fmt.Errorf("it has a state of %s that no replica froze", g.name)
		}
		from = max(from, g.log[slices.Min(indexes)-1].chosen)
		if next := slices.Max(indexes); next < len(g.log) && g.log[next].chosen < until {
			until, moved = g.log[next].chosen, g.name
		}
	}
	if until < from {
		return nil, fmt.Errorf("it is no cut: it lacks what %s chose at %v, and its start or another group's state is of %v", moved, until, from)
	}
	return slices.DeleteFunc(slices.Clone(c.chosen), func(e *entry) bool { return e.chosen > from }), nil
}
