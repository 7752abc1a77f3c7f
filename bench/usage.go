package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/decree/decree/internal/pace"
)

func stats(pids []int) (all []procfs.ProcStat) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil { // one that has died uses nothing
			stat, _ := process.Stat()
			all = append(all, stat)
		}
	}
	return all
}

func processorTime(pids ...int) (total time.Duration) {
	for _, stat := range stats(pids) {
		total += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return total
}

// resident is the memory of the largest process.
func resident(pids []int) (most int) {
	for _, stat := range stats(pids) {
		most = max(most, stat.ResidentMemory())
	}
	return most
}

// peakResident is the most that resident has been since the processes started.
func peakResident(pids []int) (most int, _ error) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		status, err := process.NewStatus()
		if err != nil {
			return 0, err
		}
		most = max(most, int(status.VmHWM))
	}
	return most, nil
}

// disk is the most that a node has in the files below folders of a name, or with "" in all.
func (d *decree) disk(folder string) (most int) {
	for _, node := range d.Nodes {
		total := 0
		// Files come and go meanwhile.
		_ = filepath.Walk(node.Dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && (folder == "" || strings.Contains(path[len(node.Dir):], "/"+folder+"/")) {
				total += int(info.Size())
			}
			return nil
		})
		most = max(most, total)
	}
	return most
}

// settle waits until the nodes have worked off what came before, so that it is not charged to what comes next.
func (d *decree) settle(ctx context.Context) {
	const look, idleShare, looks = time.Second, 5, 30
	for range looks {
		before := processorTime(d.pids()...)
		if !pace.Pause(ctx, look) || processorTime(d.pids()...)-before < look/idleShare {
			return
		}
	}
	fmt.Fprintf(os.Stderr, "the nodes are still busy after %v; ", looks*look)
}

// progress says what is being prepared, and returns the function that says how long it took.
func progress(format string, args ...any) (done func()) {
	began := time.Now()
	fmt.Fprintf(os.Stderr, format+": ", args...)
	return func() { fmt.Fprintln(os.Stderr, time.Since(began).Round(100*time.Millisecond)) }
}
