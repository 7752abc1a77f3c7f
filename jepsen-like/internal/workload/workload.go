// Package workload makes transactions through the public SDK, and records them
// in the form that their checker reads.
package workload

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// Workload is a kind of traffic, and the judge of its history.
type Workload struct {
	Name string
	// Open prepares one run, before the cluster starts. It is told which faults
	// were asked for, since some need more servers.
	Open  func(ctx context.Context, faults []string, recorder *Recorder) (*Instance, error)
	Check func([]history.Op) []checker.Anomaly
	// CommitsPerWrite, unless 0, is how many transactions lie behind each write that a client hears of.
	CommitsPerWrite int
	// Needs, unless nil, checks that the machine has another SDK's language.
	Needs func(context.Context) error
}

// Instance is a workload in one run. Only Step is required.
type Instance struct {
	// NodeArgs are added to every node's flags.
	NodeArgs []string
	// Faults can be selected beside the built-in ones.
	Faults []fault.Fault
	// Launch starts processes that may be slow to start, before the history's clock does. It records nothing.
	Launch func(*Worker) error
	// Setup writes the first state, before any fault.
	Setup Task
	// Step makes and records a transaction or a few. All workers call it at once.
	Step func(context.Context, *Worker)
	// Settled returns nil once the workload's own servers have nothing in doubt.
	Settled func(context.Context) error
	// LastReads run once all has settled, each until it returns nil.
	LastReads func() []Task
	// Close stops the workload's own servers.
	Close func() error
}

// Task is work that has to succeed.
type Task func(context.Context, *Worker) error

// All lists the workloads.
var All = []Workload{bankWorkload, appendWorkload, registerWorkload, namesWorkload, skewWorkload, phantomWorkload, sqlBankWorkload, javaBankWorkload, sagaWorkload, tccWorkload, outboxWorkload, workflowWorkload}

// Names lists the workloads' names.
func Names() (names []string) {
	for _, w := range All {
		names = append(names, w.Name)
	}
	return names
}

// Runnable is Names, less the workloads whose language this machine lacks. It says which those are.
func Runnable(ctx context.Context, out io.Writer) (names []string) {
	for _, w := range All {
		if w.Needs != nil {
			if err := w.Needs(ctx); localsdk.Skippable(err) {
				fmt.Fprintf(out, "%s is SKIPPED, because %v\n", w.Name, err)
				continue
			}
		}
		names = append(names, w.Name)
	}
	return names
}

// Find returns the workload with a name.
func Find(name string) (Workload, error) {
	if i := slices.Index(Names(), name); i >= 0 {
		return All[i], nil
	}
	return Workload{}, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(Names(), ", "))
}
