package fault

import (
	"fmt"
	"slices"

	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// The families that harm a node's disk.
const (
	power   = "power"
	stall   = "stall"
	corrupt = "corrupt"
)

func (f Fault) needsDisks() bool { return f.Family == power || f.Family == stall }

// alone keeps the other lanes still. What such a fault checks is promised only while the other nodes are up and connected.
func (f Fault) alone() bool { return f.Family == stall || f.Family == corrupt }

// Needs says what a cluster has to be started with.
func Needs(faults []Fault) testbed.With {
	return testbed.With{Proxies: slices.ContainsFunc(faults, func(f Fault) bool { return f.Lane == Links }),
		Disks: slices.ContainsFunc(faults, Fault.needsDisks)}
}

// NodeArgs has the nodes look for damage often, if there will be any.
func NodeArgs(faults []Fault) []string {
	if slices.ContainsFunc(faults, func(f Fault) bool { return f.Family == corrupt }) {
		return []string{"--scrub-interval", "1s"}
	}
	return nil
}

// Feasible leaves out the faults that need disks if none can be mounted, and
// says so. That is an error if they were asked for by name.
func Feasible(faults []Fault, names []string, canMount func() error) (_ []Fault, leftOut string, _ error) {
	if !Needs(faults).Disks {
		return faults, "", nil
	}
	reason := canMount()
	if reason == nil {
		return faults, "", nil
	}
	for _, f := range faults {
		if f.needsDisks() && (slices.Contains(names, f.Family) || slices.Contains(names, f.Name)) {
			return nil, "", fmt.Errorf("the fault %s needs a disk of its own: %w", f.Family, reason)
		}
	}
	return slices.DeleteFunc(slices.Clone(faults), Fault.needsDisks), fmt.Sprintf("%s and %s, since %v", power, stall, reason), nil
}
