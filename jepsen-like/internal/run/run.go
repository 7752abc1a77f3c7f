// Package run puts a workload, faults and a cluster together, and judges what came of it.
package run

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/remote"
	"github.com/decree/decree/jepsen-like/internal/testbed"
	"github.com/decree/decree/jepsen-like/internal/workload"
	"github.com/decree/decree/test/rig/faultdisk"
)

// Options describe one run.
type Options struct {
	Workload        string        `json:"workload"`
	Faults          []string      `json:"faults"`
	Nodes           int           `json:"nodes"`
	Clients         int           `json:"clients"`
	Duration        time.Duration `json:"duration"`
	Rest            time.Duration `json:"rest"`
	SnapshotEntries int           `json:"snapshot_entries"`
	Seed            uint64        `json:"seed"`
	TLS             bool          `json:"tls"`
}

// Command is the command line that makes such a run.
func (o Options) Command() string {
	return fmt.Sprintf("go run ./jepsen-like --workload %s --faults %s --nodes %d --clients %d --duration %v --rest %v --snapshot-entries %d --seed %d --tls=%t",
		o.Workload, strings.Join(o.Faults, ","), o.Nodes, o.Clients, o.Duration, o.Rest, o.SnapshotEntries, o.Seed, o.TLS)
}

// Run makes one run with a node from localcluster.BuildNode, and leaves its
// files in dir. An error means that there is nothing to judge.
func Run(ctx context.Context, binary, dir string, options Options) (_ *Result, err error) {
	kind, err := workload.Find(options.Workload)
	if err != nil {
		return nil, err
	}
	r := &runner{Options: options, recorder: &workload.Recorder{}}
	if r.instance, err = kind.Open(ctx, options.Faults, r.recorder); err != nil {
		return nil, err
	}
	if r.instance.Close != nil {
		defer func() { err = errors.Join(err, r.instance.Close()) }()
	}
	if binary, err = r.selectFaults(ctx, binary); err != nil {
		return nil, fmt.Errorf("%s: %w", kind.Name, err)
	}
	args := slices.Concat([]string{"--log-level", "debug", "--snapshot-entries", strconv.Itoa(options.SnapshotEntries)}, fault.NodeArgs(r.faults), r.instance.NodeArgs)
	if r.upgrade == nil { // the first release has no such flag
		args = append(args, "--cache-size", strconv.Itoa(cacheBytes))
	}
	r.bed, err = testbed.Start(ctx, localcluster.Options{Binary: binary, Nodes: options.Nodes, Dir: dir, Locked: options.TLS, Args: args}, fault.Needs(r.faults))
	if err != nil {
		return nil, err
	}
	record, err := r.observe(ctx)
	if err := errors.Join(err, r.bed.Close(), ctx.Err()); err != nil {
		return nil, err
	}
	ops, surprise := r.recorder.History()
	record.note(surprise)
	record.note(r.bed.Crashes())
	record.note(r.bed.Undamaged())
	if record.SnapshotsInstalled, err = r.bed.SnapshotsInstalled(); err != nil {
		return nil, err
	}
	if err := record.save(dir, ops); err != nil {
		return nil, err
	}
	result := judge(record, ops, kind)
	if result.Valid() {
		err = r.bed.RemoveData()
	}
	return result, err
}

// Folder names a run's folder under root.
func Folder(root, what string) string {
	return filepath.Join(root, time.Now().Format("20060102-150405.000")+"-"+what)
}

type runner struct {
	Options
	recorder *workload.Recorder
	instance *workload.Instance
	faults   []fault.Fault
	leftOut  string
	upgrade  *fault.Upgrade // nil in most runs
	bed      *testbed.Bed
	workers  []*workload.Worker
}

// selectFaults returns the node that the cluster starts with.
func (r *runner) selectFaults(ctx context.Context, binary string) (_ string, err error) {
	names := slices.DeleteFunc(slices.Clone(r.Faults), func(name string) bool { return name == fault.UpgradeFamily })
	if r.faults, err = fault.Select(append(fault.BuiltIn(), r.instance.Faults...), names); err != nil {
		return "", err
	}
	if r.faults, r.leftOut, err = fault.Feasible(r.faults, names, faultdisk.Available); err != nil || len(names) == len(r.Faults) {
		return binary, err
	}
	if r.upgrade, err = fault.NewUpgrade(ctx, r.faults, binary); err != nil {
		return "", err
	}
	r.faults = append(r.faults, r.upgrade.Fault())
	return r.upgrade.Node, nil
}

// observe takes the cluster through the faults and the calm after them.
func (r *runner) observe(ctx context.Context) (record Record, err error) {
	partner, err := remote.Start(r.bed.Cluster)
	if err != nil {
		return record, err
	}
	defer partner.Kill()
	if err := r.hire(partner); err != nil {
		return record, err
	}
	if err := r.loadBallast(ctx); err != nil {
		return record, fmt.Errorf("writing the ballast: %w", err)
	}
	if r.instance.Launch != nil {
		if err := r.instance.Launch(r.workers[0]); err != nil {
			return record, fmt.Errorf("launching %s: %w", r.Workload, err)
		}
	}
	r.recorder.Zero = time.Now()
	if r.instance.Setup != nil {
		if err := r.instance.Setup(ctx, r.workers[0]); err != nil {
			return record, fmt.Errorf("setting up %s: %w", r.Workload, err)
		}
	}
	record.Options, record.LeftOut = r.Options, r.leftOut
	for _, f := range r.faults {
		if !slices.Contains(record.Families, f.Family) {
			record.Families = append(record.Families, f.Family)
		}
	}

	stormy, endStorm := context.WithCancel(ctx)
	var working sync.WaitGroup
	for _, w := range r.workers {
		working.Go(func() {
			for stormy.Err() == nil {
				r.step(ctx, w)
			}
		})
	}
	record.Blows, err = fault.Schedule{Faults: r.faults, Seed: r.Seed, Zero: r.recorder.Zero, Duration: r.Duration, Rest: r.Rest}.Run(ctx, r.bed)
	if err == nil && r.upgrade != nil {
		err = r.upgrade.Finish(ctx, r.bed)
	}
	record.Calm = time.Since(r.recorder.Zero)
	endStorm()
	working.Wait()
	if err == nil {
		err = r.calm(ctx)
	}
	if err == nil {
		err = r.checkBallast(ctx)
	}
	if err == nil && r.upgrade != nil {
		err = r.upgrade.TryOldPrograms(ctx, r.bed)
	}
	record.note(err)
	record.Ended = time.Since(r.recorder.Zero)
	return record, nil
}

// maxConnections are shared by the workers, as by an application's goroutines. The SDK then batches their requests.
const maxConnections = 16

// hire makes the workers. Every other one knows a single node, and so stays with
// it on the minority's side of a partition. The rest know all, and move on.
func (r *runner) hire(partner *remote.Process) error {
	all := r.bed.Endpoints()
	var connections []*client.Client
	for i := range min(r.Clients, maxConnections) {
		home := i / 2 % len(all)
		endpoints := slices.Concat(all[home:], all[:home])
		if i%2 == 0 {
			endpoints = endpoints[:1]
		}
		c, err := r.bed.Connect(endpoints...)
		if err != nil {
			return err
		}
		connections = append(connections, c)
	}
	for i := range r.Clients {
		r.workers = append(r.workers, &workload.Worker{Recorder: r.recorder, Process: i, Client: connections[i%len(connections)], Partner: partner,
			Random: rand.New(rand.NewPCG(^r.Seed, uint64(i)))})
	}
	return nil
}

// leastStep keeps a worker whose requests fail at once from flooding the history.
const leastStep = 2 * time.Millisecond

// step reports whether anything committed.
func (r *runner) step(ctx context.Context, w *workload.Worker) bool {
	before, began := w.Commits, time.Now()
	r.instance.Step(ctx, w)
	if w.Commits == before {
		time.Sleep(leastStep - time.Since(began))
	}
	return w.Commits > before
}

// calm is the end of a run: every client commits again, everything settles, and the data is read.
func (r *runner) calm(ctx context.Context) error {
	if err := r.bed.Alive(); err != nil {
		return err
	}
	commitAgain := func(ctx context.Context, w *workload.Worker) error {
		if !r.step(ctx, w) {
			return fmt.Errorf("client %d commits nothing", w.Process)
		}
		return nil
	}
	if err := r.share(ctx, slices.Repeat([]workload.Task{commitAgain}, len(r.workers))); err != nil {
		return fmt.Errorf("after the faults: %w", err)
	}
	if err := patiently(ctx, r.settled); err != nil {
		return fmt.Errorf("the cluster did not settle: %w", err)
	}
	if r.instance.LastReads != nil {
		for _, w := range r.workers {
			w.Final = true
		}
		if err := r.share(ctx, r.instance.LastReads()); err != nil {
			return fmt.Errorf("the last reads: %w", err)
		}
	}
	return r.bed.Alive()
}

func (r *runner) settled(ctx context.Context) error {
	if err := r.bed.Settled(ctx); err != nil || r.instance.Settled == nil {
		return err
	}
	return r.instance.Settled(ctx)
}

// share deals tasks to the workers in turn.
func (r *runner) share(ctx context.Context, tasks []workload.Task) error {
	working, ctx := errgroup.WithContext(ctx)
	for first, w := range r.workers {
		working.Go(func() error {
			for i := first; i < len(tasks); i += len(r.workers) {
				if err := patiently(ctx, func(ctx context.Context) error { return tasks[i](ctx, w) }); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return working.Wait()
}

func patiently(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	return localcluster.Until(ctx, func() error { return try(ctx) })
}
