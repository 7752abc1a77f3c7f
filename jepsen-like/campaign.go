package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/jepsen-like/internal/campaign"
	"github.com/decree/decree/jepsen-like/internal/run"
	"github.com/decree/decree/jepsen-like/internal/workload"
)

// onShards are the workloads that start no servers of their own.
var onShards = []string{"bank", "append", "register", "names", "write-skew", "phantom", "saga", "tcc"}

// mixedFaults are counted apart, or the other tracks' kills would meet their goal, and fail-overs and damage would hardly come.
const mixedFaults = "faults in runs of every family"

func (s *settings) runCampaign(ctx context.Context, out io.Writer) error {
	version, _ := exec.CommandContext(ctx, "git", "describe", "--always", "--dirty").Output() // there may be no repository
	storm := run.Options{Faults: []string{"all"}, Clients: 16, Duration: 40 * time.Second, Rest: time.Second, SnapshotEntries: 128}
	power, upgrade, resize, load := storm, storm, storm, storm
	resize.Faults, resize.Nodes = []string{"resize", "kill", "partition"}, 9
	power.Faults = []string{"power", "partition"}
	upgrade.Faults, upgrade.Duration = []string{"upgrade", "kill", "partition"}, 30*time.Second
	// Faults are rare here, so that most of the time goes to commits.
	load.Faults, load.Clients, load.Duration, load.Rest, load.SnapshotEntries = []string{"kill", "pause"}, 256, time.Minute, 10*time.Second, 4096
	load.Nodes = 3
	err := campaign.Campaign{Dir: s.campaign, Version: cmp.Or(strings.TrimSpace(string(version)), "unknown"), For: s.sitting, Tracks: []campaign.Track{
		s.faultRuns(out, mixedFaults, 2000, 1000, workload.Runnable(ctx, out), storm),
		s.faultRuns(out, "power losses", 300, 2000, onShards, power),
		s.faultRuns(out, "upgrades", 5, 3000, []string{"bank", "names", "append", "tcc", "register"}, upgrade),
		s.faultRuns(out, "resizes", 300, 5000, workload.Names(), resize),
		s.faultRuns(out, "transactions", 5_000_000, 4000, []string{"names"}, load),
		seeds(out, "seeds", 100_000, 2500, "sim"),
		seeds(out, "seeds of the Raft adapter", 1000, 200, "raftsim"),
	}}.Run(ctx, out)
	if errors.Is(err, campaign.ErrAnomaly) {
		return fmt.Errorf("%w: %w", errInvalid, err)
	}
	return err
}

// faultRuns takes each workload in turn, on three nodes and then on five unless the options say how many.
// It keeps only the folders of runs that are not valid.
func (s *settings) faultRuns(out io.Writer, counted string, goal int, firstSeed uint64, workloads []string, options run.Options) campaign.Track {
	// More than five nodes fill two cores by themselves, and beside the seeds would commit too little to show anything.
	return campaign.Track{Counted: counted, Goal: goal, Alone: options.Nodes > 5, Step: func(ctx context.Context, number int) (campaign.Counts, string, error) {
		options, round := options, number/len(workloads)
		options.Workload, options.Seed = workloads[number%len(workloads)], firstSeed*1000+uint64(number)
		if options.Nodes == 0 {
			options.Nodes, options.TLS = 3+2*(round%2), (number+round/2)%2 == 1
		}
		dir := run.Folder(s.campaign, options.Workload)
		result, err := s.runOne(ctx, out, dir, options)
		if err != nil {
			return nil, "", err
		}
		if !result.Valid() {
			return nil, dir + ": " + options.Command(), nil
		}
		counts := campaign.Counts{"runs": 1, "faults": result.Tally.Hits, "transactions": result.Tally.Transactions()}
		for _, blow := range result.Blows {
			if name := map[string]string{"power": "power losses", "corrupt": "damaged disks", "stall": "stalled disks", "backup": "backups", "failover": "fail-overs", "resize": "resizes"}[blow.Family]; name != "" && blow.Hit {
				counts[name]++
			}
		}
		switch counted {
		case "upgrades":
			counts[counted] = 1
		case mixedFaults:
			counts[counted] = result.Tally.Hits
		}
		return counts, "", os.RemoveAll(dir)
	}}
}

// seeds wait on no real clock, so they run beside the fault runs, in the time that those leave.
func seeds(out io.Writer, counted string, goal, atOnce int, simulation string) campaign.Track {
	return campaign.Track{Counted: counted, Goal: goal, Lane: "seeds", Step: func(ctx context.Context, number int) (campaign.Counts, string, error) {
		command := exec.CommandContext(ctx, "nice", "go", "test", "./jepsen-like/internal/"+simulation, "-count=1", "-timeout=0", "-run=SeedsKeepThePromises",
			"-from", strconv.Itoa(number*atOnce), "-seeds", strconv.Itoa(atOnce))
		command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // so that go stops the test
		fmt.Fprintln(out, strings.Join(command.Args, " "))
		output, err := command.CombinedOutput()
		switch {
		case err == nil:
			return campaign.Counts{counted: atOnce}, "", nil
		case ctx.Err() != nil || !strings.Contains(string(output), "--- FAIL") && !strings.Contains(string(output), "panic: "):
			return nil, "", fmt.Errorf("%w: %.2000s", err, output)
		default:
			fmt.Fprintf(out, "%.20000s\n", output)
			return nil, strings.Join(command.Args, " "), nil
		}
	}}
}
