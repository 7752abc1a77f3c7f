package fault

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/jepsen-like/internal/testbed"
	"github.com/decree/decree/test/rig/release"
)

// UpgradeFamily is not among "all", since its runs start on other programs.
const UpgradeFamily = "upgrade"

// besideUpgrade are the families that the first release promises to survive, and has the flags for.
var besideUpgrade = []string{"kill", "pause", "partition", "delay", "clock", "crash", "client", "database", "power"}

// Upgrade takes a cluster from the first release to the present node, one node at a time.
type Upgrade struct {
	release.Programs
	present  string
	wentBack bool
}

// NewUpgrade builds the release, if it can take a run's other faults.
func NewUpgrade(ctx context.Context, faults []Fault, present string) (*Upgrade, error) {
	if at := slices.IndexFunc(faults, func(f Fault) bool { return !slices.Contains(besideUpgrade, f.Family) }); at >= 0 {
		return nil, fmt.Errorf("the fault %s cannot go with an upgrade; choose from %s", faults[at].Family, strings.Join(besideUpgrade, ", "))
	}
	programs, err := release.Build(ctx)
	return &Upgrade{Programs: programs, present: present}, err
}

// Fault moves one node on. Once in a run it takes one back instead, while that is still allowed.
func (u *Upgrade) Fault() Fault {
	return Fault{UpgradeFamily, UpgradeFamily, Processes, func(ctx context.Context, s *Scene) (Effect, error) {
		nodes, to, target := s.shuffled(), u.present, " to the present"
		old := func(n *localcluster.Node) bool { return n.Binary == u.Node }
		at, upgraded := slices.IndexFunc(nodes, old), slices.IndexFunc(nodes, func(n *localcluster.Node) bool { return !old(n) })
		if at < 0 {
			return Effect{Target: "all are upgraded"}, nil
		}
		if upgraded >= 0 && !u.wentBack && s.Random.IntN(2) == 0 {
			at, to, target, u.wentBack = upgraded, u.Node, " back to "+release.Commit, true
		}
		signal := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[s.Random.IntN(2)]
		return Effect{nodes[at].Name + target, true}, errors.Join(s.Alive(), swap(ctx, nodes[at], signal, to))
	}}
}

func swap(ctx context.Context, node *localcluster.Node, signal syscall.Signal, binary string) error {
	if signal == syscall.SIGKILL {
		localcluster.Kill(node)
	} else {
		node.Signal(signal)
		if err := stopsCleanly(ctx, node); err != nil {
			return err
		}
	}
	node.Binary = binary
	return restart(ctx, []*localcluster.Node{node})
}

// Finish upgrades the nodes that are left, and waits until the cluster has raised its level.
func (u *Upgrade) Finish(ctx context.Context, bed *testbed.Bed) error {
	for _, node := range bed.Nodes {
		if node.Binary == u.Node {
			if err := errors.Join(bed.Alive(), swap(ctx, node, syscall.SIGTERM, u.present)); err != nil {
				return err
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	return localcluster.Until(ctx, func() error {
		members, err := bed.Observer.Members(ctx)
		if members.GetLevel() != fsm.Features {
			return errors.Join(err, fmt.Errorf("the cluster has not raised its level: %v", members))
		}
		return nil
	})
}

// TryOldPrograms runs the release's SDK and command line against a calm cluster.
func (u *Upgrade) TryOldPrograms(ctx context.Context, bed *testbed.Bed) error {
	env := append(os.Environ(), "DECREE_ENDPOINTS="+strings.Join(bed.Endpoints(), ","))
	if bed.Set != "" {
		env = append(env, "DECREE_TLS_CA="+bed.Set.Config("").CA, "DECREE_TOKEN="+bed.Token(security.Admin))
	}
	for _, each := range []struct {
		line []string
		want string
	}{
		{[]string{u.Application}, ""},
		{[]string{u.CommandLine, "txn", "add release/alice -16", "add release/bob 16"}, "committed"},
		{[]string{u.CommandLine, "get", "release/bob"}, "31"},
		{[]string{u.CommandLine, "saga", "show", "release-saga"}, "completed"},
		{[]string{u.CommandLine, "status"}, "coordinator"},
	} {
		command := exec.CommandContext(ctx, each.line[0], each.line[1:]...)
		command.Env = env
		if output, err := command.CombinedOutput(); err != nil || !strings.Contains(string(output), each.want) {
			return errors.Join(err, fmt.Errorf("the release's %q printed %.500q, and should have %q", each.line, output, each.want))
		}
	}
	return nil
}
