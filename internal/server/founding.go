package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/internal/route"
)

// A cluster is founded in two steps. A node that has heard every listed peer
// writes down a charter of their directories' ids, once and for good. It becomes
// a member when every peer has written down that same charter. So no directory
// takes part in two clusters, and one that was emptied takes part in none.

const (
	foundingPoll     = 50 * time.Millisecond
	introduceTimeout = time.Second
	// foundingQuiet keeps nodes that are started together from reporting that they wait.
	foundingQuiet = time.Second
)

// founder implements wire.FoundingServer, and gets its node into a cluster.
type founder struct {
	wire.UnimplementedFoundingServer
	dir       *dataDir
	plan      *wire.Plan
	addresses map[string]string
	peers     map[string]*grpc.ClientConn
	logger    *slog.Logger
}

// Introduce implements wire.FoundingServer.
func (f *founder) Introduce(context.Context, *wire.IntroduceRequest) (*wire.Introduction, error) {
	return f.self(), nil
}

func (f *founder) self() *wire.Introduction {
	return &wire.Introduction{Identity: f.dir.identity.Load(), Plan: f.plan}
}

// meet returns every node's introduction in the plan's order, nil where none came.
func (f *founder) meet(ctx context.Context) []*wire.Introduction {
	ctx, cancel := context.WithTimeout(ctx, introduceTimeout)
	defer cancel()
	all := make([]*wire.Introduction, len(f.plan.GetNodes()))
	var calls sync.WaitGroup
	for i, node := range f.plan.GetNodes() {
		if conn := f.peers[node]; conn == nil {
			all[i] = f.self()
		} else {
			calls.Go(func() { all[i], _ = wire.NewFoundingClient(conn).Introduce(ctx, &wire.IntroduceRequest{}) })
		}
	}
	calls.Wait()
	return all
}

// join returns once the directory is a member's.
func (f *founder) join(ctx context.Context) error {
	reported := ""
	for start, first := time.Now(), true; !f.dir.identity.Load().GetFounded(); first = false {
		all := f.meet(ctx)
		// Of two nodes that disagree, the one that came later gives way.
		awaited := f.disagreement(all)
		if awaited != nil && first {
			return awaited
		}
		if awaited == nil {
			var err error
			if awaited, err = f.step(all); err != nil {
				return err
			}
		}
		if awaited == nil {
			continue
		}
		if awaited.Error() != reported && time.Since(start) > foundingQuiet {
			reported = awaited.Error()
			f.logger.Warn("waiting to found the cluster", "because", reported)
		}
		if !route.Pause(ctx, foundingPoll) {
			return ctx.Err()
		}
	}
	return nil
}

func (f *founder) disagreement(all []*wire.Introduction) error {
	for i, node := range f.plan.GetNodes() {
		if all[i] == nil {
			continue
		}
		if name := all[i].GetIdentity().GetNode(); name != node {
			return fmt.Errorf("--peers puts %s at %s, but the node there is %q", node, f.addresses[node], name)
		}
		if all[i].GetIdentity().GetFounded() || proto.Equal(all[i].GetPlan(), f.plan) {
			continue
		}
		if flag, ours, theirs := difference(f.plan, all[i].GetPlan()); flag != "" {
			return fmt.Errorf("%s is %s here and %s on %s; all founders need the same", flag, ours, theirs, node)
		}
		return fmt.Errorf("%s plans another cluster than this node; all founders need the same version and settings", node)
	}
	return nil
}

var errNotAllAgreed = errors.New("not every peer has agreed to the charter yet")

// step moves the founding on if it can, and otherwise says what it waits for.
func (f *founder) step(all []*wire.Introduction) (awaited, err error) {
	me := f.dir.identity.Load()
	var silent, directories []string
	for i, node := range f.plan.GetNodes() {
		switch identity := all[i].GetIdentity(); {
		case identity == nil:
			silent = append(silent, node+"="+f.addresses[node])
		case identity.GetFounded():
			return nil, f.follow(identity)
		default:
			directories = append(directories, identity.GetDirectory())
		}
	}
	if len(silent) > 0 {
		return fmt.Errorf("no answer from %s", list(silent)), nil
	}
	id := sha256.Sum256([]byte(strings.Join(directories, "\n")))
	charter := &wire.Charter{Cluster: hex.EncodeToString(id[:8]), Plan: f.plan, Directories: directories}
	agreed := 0
	for _, each := range all {
		if theirs := each.GetIdentity().GetCharter(); proto.Equal(theirs, charter) {
			agreed++
		} else if theirs != nil {
			return nil, fmt.Errorf("a data directory or a setting changed while the cluster was being founded, "+
				"and %s has agreed to the earlier one; nothing is stored yet, so empty every node's directory and start again",
				each.GetIdentity().GetNode())
		}
	}
	switch {
	case agreed == len(all):
		return nil, f.dir.found(charter)
	case me.GetCharter() == nil:
		return nil, f.dir.agree(charter, false)
	default:
		return errNotAllAgreed, nil
	}
}

// follow joins the cluster of a peer that is a member, if this directory was among its founders.
func (f *founder) follow(member *wire.Identity) error {
	me, charter := f.dir.identity.Load(), member.GetCharter()
	switch {
	case proto.Equal(me.GetCharter(), charter):
		return f.dir.found(charter)
	case directoryOf(charter, me.GetNode()) == "":
		return fmt.Errorf("%s belongs to cluster %s, whose nodes are %s; %s is not one of them, so check --id and --peers",
			member.GetNode(), charter.GetCluster(), list(charter.GetPlan().GetNodes()), me.GetNode())
	default:
		return fmt.Errorf("%s has lost its data: cluster %s knows it by another directory than %s, and without its log and votes "+
			"it must not take part. Point --data at its own directory if that still exists (not at an older copy). "+
			"If not, leave it off: the cluster runs while a majority of each group is up",
			me.GetNode(), charter.GetCluster(), f.dir.path)
	}
}

// verify makes sure that the listed peers are this member's cluster. It returns
// nil once a majority says so. No Raft traffic passes between clusters in any
// case; this is so that the operator is told.
func (f *founder) verify(ctx context.Context) error {
	me := f.dir.identity.Load()
	for {
		clusters := map[string]int{}
		for i, each := range f.meet(ctx) {
			identity, listed := each.GetIdentity(), f.plan.GetNodes()[i]
			if !identity.GetFounded() {
				continue
			}
			cluster := identity.GetCharter().GetCluster()
			if cluster == me.GetCharter().GetCluster() && identity.GetNode() != listed {
				return fmt.Errorf("--peers puts %s at %s, but the node there is %s", listed, f.addresses[listed], identity.GetNode())
			}
			clusters[cluster]++
		}
		for cluster, nodes := range clusters {
			if 2*nodes <= len(f.plan.GetNodes()) {
				continue
			}
			if cluster != me.GetCharter().GetCluster() {
				return fmt.Errorf("the data directory %s belongs to cluster %s, but the nodes in --peers are cluster %s",
					f.dir.path, me.GetCharter().GetCluster(), cluster)
			}
			return nil
		}
		if !route.Pause(ctx, introduceTimeout) {
			return nil
		}
	}
}

// planFor is the founded plan, if the settings fit it, or else a new one.
func planFor(shape Shape, nodes []string, identity *wire.Identity) (*wire.Plan, error) {
	slices.Sort(nodes)
	if identity.GetFounded() {
		return identity.GetCharter().GetPlan(), shape.fit(nodes, identity.GetCharter().GetPlan())
	}
	return shape.Plan(nodes)
}
