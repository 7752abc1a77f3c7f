// Command jepsen-like runs workloads against a cluster of real processes while
// it injects faults, and checks what the clients saw. See docs/fault-runs.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/jepsen-like/internal/remote"
	"github.com/decree/decree/jepsen-like/internal/run"
	"github.com/decree/decree/jepsen-like/internal/workload"
	"github.com/decree/decree/test/rig/faultdisk"
)

const (
	exitInvalid = 1
	exitError   = 2
)

// errInvalid is a verdict, whose reasons have been printed.
var errInvalid = errors.New("not valid")

func main() {
	remote.ServeIfAsked()
	faultdisk.ServeIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "jepsen-like:", strings.Join(strings.Fields(err.Error()), " "))
	if errors.Is(err, errInvalid) {
		os.Exit(exitInvalid)
	}
	os.Exit(exitError)
}

// settings are the flags. A series has a run for each workload on each size of cluster.
type settings struct {
	run.Options
	workloads                  []string
	sizes                      []int
	minFaults, minTransactions int
	out, binary                string
	race, someTLS              bool
	scenario, check, campaign  string
	sitting                    time.Duration
}

func rootCommand() *cobra.Command {
	var s settings
	root := &cobra.Command{
		Use:   "jepsen-like",
		Short: "Run workloads on real processes under faults, and check their histories",
		Example: `  go run ./jepsen-like --workload bank --faults kill,pause,partition --duration 30s --seed 7
  go run ./jepsen-like --scenario blocking
  go run ./jepsen-like --check runs/FOLDER`,
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(command *cobra.Command, _ []string) error {
			if !command.Flags().Changed("seed") {
				s.Seed = uint64(rand.Uint32())
			}
			s.someTLS = !command.Flags().Changed("tls")
			if slices.Contains(s.workloads, "all") {
				s.workloads = workload.Runnable(command.Context(), command.ErrOrStderr())
			}
			if err := s.validate(); err != nil {
				return err
			}
			return s.execute(command.Context(), command.OutOrStdout())
		},
	}
	flags := root.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&s.workloads, "workload", []string{"bank"}, "`NAME,...` of "+strings.Join(workload.Names(), ", ")+", or all")
	flags.StringSliceVar(&s.Faults, "faults", []string{"all"}, "`NAME,...` of kill, pause, partition, delay, clock, disk, power, stall, corrupt, crash, restart, wipe, resize, member, client, database, failover, broker, relay, backup, or all, or none; or upgrade, which all leaves out")
	flags.IntSliceVar(&s.sizes, "nodes", []int{3}, "the `SIZE,...` of the cluster: 3, 5, 7 or 9")
	flags.IntVar(&s.Clients, "clients", 16, "how many clients work at once")
	flags.DurationVar(&s.Duration, "duration", 30*time.Second, "how long each run's faults go on")
	flags.DurationVar(&s.Rest, "rest", 2*time.Second, "the mean time between two faults of one lane")
	flags.IntVar(&s.SnapshotEntries, "snapshot-entries", 128, "the most log entries between two snapshots")
	flags.Uint64Var(&s.Seed, "seed", 0, "the first run's seed; each later run takes the next (default random)")
	flags.BoolVar(&s.TLS, "tls", false, "give the nodes TLS and tokens (default in runs with an odd seed)")
	flags.IntVar(&s.minFaults, "min-faults", 0, "repeat the runs until this many faults have hit")
	flags.IntVar(&s.minTransactions, "min-transactions", 0, "repeat the runs until this many transactions were made")
	flags.StringVar(&s.out, "out", "runs", "the `DIR` for the runs' folders")
	flags.StringVar(&s.binary, "node", "", "a decree-node `FILE` built with -tags faults (default build one)")
	flags.BoolVar(&s.race, "race", false, "build the node with the race detector")
	flags.StringVar(&s.scenario, "scenario", "", "run the scenario `NAME` instead: blocking")
	flags.StringVar(&s.check, "check", "", "check the run saved in `DIR` again, instead")
	flags.StringVar(&s.campaign, "campaign", "", "begin or resume the campaign in `DIR` instead")
	flags.DurationVar(&s.sitting, "for", 0, "how long the campaign begins new steps (default until its goals are met)")
	root.MarkFlagsMutuallyExclusive("scenario", "check", "campaign", "workload")
	root.MarkFlagsMutuallyExclusive("node", "race")
	return root
}

// maxClients keeps a slip of the finger from exhausting the machine's ports.
const maxClients = 1000

func (s *settings) validate() error {
	for _, name := range s.workloads {
		if _, err := workload.Find(name); err != nil {
			return err
		}
	}
	switch {
	case len(s.workloads) == 0 || len(s.Faults) == 0:
		return errors.New("--workload and --faults each need a name")
	case len(s.sizes) == 0 || slices.ContainsFunc(s.sizes, func(size int) bool { return size < 3 || size > 9 || size%2 == 0 }):
		return errors.New("--nodes must be 3, 5, 7 or 9")
	case s.Clients < 1 || s.Clients > maxClients:
		return fmt.Errorf("--clients must be from 1 to %d", maxClients)
	case s.Duration <= 0 || s.Rest <= 0 || s.SnapshotEntries <= 0:
		return errors.New("--duration, --rest and --snapshot-entries must be above 0")
	case s.minFaults > 0 && !slices.ContainsFunc(s.Faults, func(name string) bool { return name != "none" }):
		return errors.New("--min-faults cannot be reached with --faults none")
	case s.sitting < 0 || s.sitting > 0 && s.campaign == "":
		return errors.New("--for needs --campaign, and a time above 0")
	case s.scenario != "" && s.scenario != "blocking":
		return fmt.Errorf("there is no scenario %q; the only one is blocking", s.scenario)
	default:
		return nil
	}
}
