// Command bench measures Decree side by side with its peers, each as real
// processes on loopback with its default settings. See docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// lab is what all runs share.
type lab struct {
	dir                           string // for files that last as long
	node                          string // programs
	etcd, restate                 func() (string, error)
	duration                      time.Duration
	rounds                        int
	plot                          string
	long, soak, retention         time.Duration
	nameCount, keyCount, runCount int
	jit                           int64
	profiles                      string
	samples                       map[string][]sample // by arm
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if len(os.Args) > 1 && os.Args[1] == bareRaftCommand {
		return serveBareRaft(os.Args[2:])
	}
	if len(os.Args) > 1 && os.Args[1] == holdCommand {
		return holdARun(os.Args[2:])
	}
	l := &lab{samples: map[string][]sample{}}
	only := flag.String("only", "names,peers,curve,delay,failover,idle,size,nodes,resize,data,scans,snapshots,outbox,sagas,workflows,sleepers,java", "the parts to run, of "+strings.Join(partNames(), ", "))
	flag.DurationVar(&l.duration, "duration", 4*time.Second, "how long each run is measured")
	flag.IntVar(&l.rounds, "rounds", 3, "how many runs each median is taken from")
	flag.StringVar(&l.plot, "plot", "curve.svg", "the `FILE` for the plot of the curve")
	flag.DurationVar(&l.long, "long", 40*time.Second, "how long each run of names is measured, which should span several snapshots")
	flag.Int64Var(&l.jit, "jit", 60_000, "how many transfers a JVM makes before it is measured, so that its compiler is done")
	flag.IntVar(&l.nameCount, "names", 10_000_000, "how many names are remembered")
	flag.IntVar(&l.keyCount, "keys", 10_000_000, "how many keys data writes, a power of ten; scans, snapshots and resize write a tenth")
	flag.IntVar(&l.runCount, "runs", 1_000_000, "how many runs sleepers puts to sleep")
	flag.DurationVar(&l.soak, "soak", 30*time.Minute, "how long the soak lasts")
	flag.DurationVar(&l.retention, "retention", 5*time.Minute, "how long the soak's names are remembered")
	flag.StringVar(&l.profiles, "profile", "", "a `DIR` for the leader's profiles from the last run of names, sagas or workflows, which that slows; a -node needs -tags faults")
	flag.StringVar(&l.node, "node", "", "a decree-node `FILE` (default build one)")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	if i := slices.IndexFunc(chosen, func(name string) bool { return parts[name] == nil }); i >= 0 {
		return fmt.Errorf("there is no part %q; choose from %s", chosen[i], strings.Join(partNames(), ", "))
	}
	if err := l.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "decree-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	l.dir = dir
	l.etcd = sync.OnceValues(func() (string, error) { return build(ctx, dir, "etcd", "go.etcd.io/etcd/server/v3") })
	l.restate = sync.OnceValues(func() (string, error) { return fetchRestate(ctx, dir) })
	if l.node == "" {
		flags := []string{"-C", ".."}
		if l.profiles != "" {
			flags = append(flags, "-tags", "faults")
		}
		l.node, err = build(ctx, dir, "decree-node", "./cmd/node", flags...)
	}
	for _, name := range chosen {
		if err == nil {
			err = parts[name](l, ctx)
		}
	}
	return err
}

func (l *lab) check() error {
	switch {
	case l.rounds < 1 || l.duration <= 0 || l.long <= 0 || l.retention <= 0:
		return errors.New("-rounds, -duration, -long and -retention must be above 0")
	case l.soak < (settledAfter+1)*l.retention:
		return fmt.Errorf("-soak must be at least %d times -retention, or it ends before memory and disk can be flat", settledAfter+1)
	case l.nameCount < 10 || l.runCount < 10:
		return errors.New("-names and -runs must be at least 10")
	case l.keyCount < 1000 || strings.TrimRight(strconv.Itoa(l.keyCount), "0") != "1":
		return errors.New("-keys must be a power of ten, from 1000")
	}
	return nil
}

func build(ctx context.Context, dir, name, source string, flags ...string) (string, error) {
	binary := filepath.Join(dir, name)
	if output, err := exec.CommandContext(ctx, "go", slices.Concat([]string{"build"}, flags, []string{"-o", binary, source})...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w: %s", name, err, output)
	}
	return binary, nil
}
