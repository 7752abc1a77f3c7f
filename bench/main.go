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
	"strings"
	"sync"
	"syscall"
	"time"
)

// lab is what all runs share.
type lab struct {
	node     string // programs
	etcd     func() (string, error)
	duration time.Duration
	rounds   int
	plot     string
	soak     time.Duration
	samples  map[string][]sample // by arm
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
	l := &lab{samples: map[string][]sample{}}
	only := flag.String("only", "peers,curve,failover,size,outbox", "the parts to run, of "+strings.Join(partNames(), ", "))
	flag.DurationVar(&l.duration, "duration", 4*time.Second, "how long each run is measured")
	flag.IntVar(&l.rounds, "rounds", 3, "how many runs each median is taken from")
	flag.StringVar(&l.plot, "plot", "curve.svg", "the `FILE` for the plot of the curve")
	flag.DurationVar(&l.soak, "soak", 10*time.Minute, "how long the soak lasts")
	flag.StringVar(&l.node, "node", "", "a decree-node `FILE` (default build one)")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	if i := slices.IndexFunc(chosen, func(name string) bool { return parts[name] == nil }); i >= 0 {
		return fmt.Errorf("there is no part %q; choose from %s", chosen[i], strings.Join(partNames(), ", "))
	}
	if l.rounds < 1 || l.duration <= 0 || l.soak <= 0 {
		return errors.New("-rounds, -duration and -soak must be above 0")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "decree-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	l.etcd = sync.OnceValues(func() (string, error) { return build(ctx, dir, "etcd", "go.etcd.io/etcd/server/v3") })
	if l.node == "" {
		l.node, err = build(ctx, dir, "decree-node", "./cmd/node", "-C", "..")
	}
	for _, name := range chosen {
		if err == nil {
			err = parts[name](l, ctx)
		}
	}
	return err
}

func build(ctx context.Context, dir, name, source string, flags ...string) (string, error) {
	binary := filepath.Join(dir, name)
	if output, err := exec.CommandContext(ctx, "go", slices.Concat([]string{"build"}, flags, []string{"-o", binary, source})...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w: %s", name, err, output)
	}
	return binary, nil
}
