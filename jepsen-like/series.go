package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/report"
	"github.com/decree/decree/jepsen-like/internal/run"
	"github.com/decree/decree/jepsen-like/internal/scenario"
)

func (s *settings) execute(ctx context.Context, out io.Writer) (err error) {
	if s.check != "" {
		return recheck(out, s.check)
	}
	if s.binary == "" {
		var dir string
		if dir, err = os.MkdirTemp("", "decree-faults-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		var flags []string
		if s.race {
			flags = []string{"-race"}
		}
		if s.binary, err = localcluster.BuildNode(ctx, dir, flags...); err != nil {
			return err
		}
	}
	if s.campaign != "" {
		return s.runCampaign(ctx, out)
	}
	if s.scenario == "" {
		return s.series(ctx, out)
	}
	dir := run.Folder(s.out, s.scenario)
	if err := scenario.Blocking(ctx, s.binary, dir, out); err != nil {
		return fmt.Errorf("%w: %w; the logs are in %s", errInvalid, err, dir)
	}
	return nil
}

// series goes on past an invalid run to the end of the round, so that one look shows all failures.
func (s *settings) series(ctx context.Context, out io.Writer) error {
	var total run.Tally
	runs, invalid, began := 0, 0, time.Now()
	for runs == 0 || invalid == 0 && (total.Hits < s.minFaults || total.Transactions() < s.minTransactions) {
		for _, size := range s.sizes {
			for _, name := range s.workloads {
				options := s.Options
				options.Workload, options.Nodes, options.Seed = name, size, s.Seed+uint64(runs)
				options.TLS = s.TLS || s.someTLS && options.Seed%2 == 1
				result, err := s.runOne(ctx, out, run.Folder(s.out, name), options)
				if err != nil {
					return err
				}
				if runs, total = runs+1, total.Plus(result.Tally); !result.Valid() {
					invalid++
				}
			}
		}
	}
	fmt.Fprintf(out, "total: %d of %d runs valid in %v; %v\n", runs-invalid, runs, time.Since(began).Round(time.Second), total)
	if invalid > 0 {
		return fmt.Errorf("%w: %d of %d runs", errInvalid, invalid, runs)
	}
	return nil
}

func (s *settings) runOne(ctx context.Context, out io.Writer, dir string, options run.Options) (*run.Result, error) {
	fmt.Fprintf(out, "%s on %d nodes, seed %d, TLS %t\n", options.Workload, options.Nodes, options.Seed, options.TLS)
	result, err := run.Run(ctx, s.binary, dir, options)
	if err != nil {
		return nil, err
	}
	return result, publish(out, dir, result)
}

func recheck(out io.Writer, dir string) error {
	result, err := run.Recheck(dir)
	if err != nil {
		return err
	}
	if err := publish(out, dir, result); err != nil || result.Valid() {
		return err
	}
	return fmt.Errorf("%w: %s", errInvalid, dir)
}

func publish(out io.Writer, dir string, result *run.Result) error {
	path := filepath.Join(dir, "report.html")
	// First, since a closed pipe ends the process, and an older report may have another verdict.
	err := report.Save(path, result)
	if report.Print(out, result); err == nil {
		fmt.Fprintln(out, " ", path)
	}
	return err
}
