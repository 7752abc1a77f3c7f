package fault

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

const (
	// backups has a lane of its own, so that they are taken in the middle of other faults.
	backups Lane = "backups"
	// tallyKeys are enough to lie on several shards.
	tallyKeys     = 6
	tallyWriters  = 4
	backupTimeout = 5 * time.Second
)

func backupFaults() []Fault { return []Fault{{"backup", "backup", backups, takeBackup}} }

// tally is a number that transactions raise in several keys at once.
type tally struct {
	prefix             string
	sent, acknowledged atomic.Int64
}

func (t *tally) raise(ctx context.Context, c *client.Client) {
	var ops []client.Op
	for i := range tallyKeys {
		ops = append(ops, client.Add(fmt.Sprint(t.prefix, i), 1))
	}
	for pace.Pause(ctx, time.Millisecond) {
		t.sent.Add(1)
		if _, err := c.Do(ctx, ops...); err == nil {
			t.acknowledged.Add(1)
		}
	}
}

// takeBackup restores a backup, and wants every transaction in it whole, and all there that were acknowledged before it.
// One that another fault has cut short is a miss.
func takeBackup(ctx context.Context, s *Scene) (_ Effect, err error) {
	dir, err := os.MkdirTemp("", "decree-backup-")
	if err != nil {
		return Effect{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	file, err := os.Create(filepath.Join(dir, "backup"))
	if err != nil {
		return Effect{}, err
	}
	defer file.Close()

	t := &tally{prefix: fmt.Sprintf("backup/%x/", s.Random.Uint64())}
	taking, stop := context.WithTimeout(ctx, backupTimeout)
	var writers sync.WaitGroup
	for range tallyWriters {
		writers.Go(func() { t.raise(taking, s.Observer) })
	}
	for t.acknowledged.Load() == 0 && taking.Err() == nil {
		pace.Pause(taking, time.Millisecond)
	}
	least := t.acknowledged.Load()
	_, failure := s.Observer.Backup(taking, file, nil)
	most := t.sent.Load()
	stop()
	writers.Wait()
	if failure != nil {
		return Effect{Target: fmt.Sprintf("failed: %.200s", failure)}, nil
	}

	values, err := readRestored(ctx, s.Binary, file.Name(), t.prefix)
	if err != nil {
		return Effect{}, fmt.Errorf("restoring it: %w", err)
	}
	if len(values) != tallyKeys || slices.Min(values) != slices.Max(values) || values[0] < least || values[0] > most {
		return Effect{}, fmt.Errorf("bad-backup: %d keys that only change together are %v in it; %d changes were acknowledged before it, and %d sent by its end",
			tallyKeys, values, least, most)
	}
	return Effect{fmt.Sprintf("holds %d of %d to %d", values[0], least, most), true}, nil
}

// readRestored makes a cluster of one from a backup. It may call no service, so the run's own see nothing of it.
func readRestored(ctx context.Context, binary, backup, prefix string) (values []int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	restored, err := localcluster.New(localcluster.Options{Binary: binary, Nodes: 1, Args: []string{"--allow-service", "nothing.invalid"}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, restored.Close()) }()
	if output, err := exec.CommandContext(ctx, binary, append([]string{"restore", "--from", backup}, restored.Nodes[0].Args...)...).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	if err := restored.Start(ctx); err != nil {
		return nil, err
	}
	c, err := client.New(restored.Config(restored.Endpoints()...))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	// That waits for recovery to finish what was prepared.
	result, err := c.Do(ctx, client.Scan(prefix))
	for _, read := range result.Reads {
		value, parseErr := strconv.ParseInt(read.Value, 10, 64)
		values, err = append(values, value), errors.Join(err, parseErr)
	}
	return values, err
}
