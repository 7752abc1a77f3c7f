package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
)

// A cluster is bootstrapped in two steps. A node that has heard every listed peer
// writes down a cluster configuration of their directories' ids, once and for good. It becomes
// a member when every peer has written down that same cluster configuration. So no directory
// takes part in two clusters, and one that was emptied takes part in none.

const (
	bootstrapPoll    = 50 * time.Millisecond
	introduceTimeout = time.Second
	// bootstrapQuiet keeps nodes that are started together from reporting that they wait.
	bootstrapQuiet = time.Second
)

// bootstrap gets its node into a cluster.
type bootstrap struct {
	dir    *dataDir
	dialer *dialer
	shape  Shape
	listed []string // the names in --peers, sorted
	peers  map[string]*grpc.ClientConn
	logger *slog.Logger
	// The listed nodes may be no fit set of initial members, and yet do to find a cluster by.
	plan       *wire.Plan
	planErr    error
	unanswered int
	began      time.Time
	// wait is longer than a running cluster takes to call at a member's address again.
	wait time.Duration
	// calledBy is a cluster that takes this node's address for its member of that name.
	calledBy atomic.Pointer[string]
}

// newBootstrap holds the settings against the data directory, and dials the listed peers.
func newBootstrap(config Config, b *dialer, logger *slog.Logger) (_ *bootstrap, err error) {
	f := &bootstrap{dir: b.dir, dialer: b, shape: config.Shape, listed: slices.Sorted(maps.Keys(b.listed)), logger: logger, began: time.Now(),
		wait: max(config.ElectionTimeout, DefaultElectionTimeout) * 5 / 4}
	switch identity := f.dir.identity.Load(); {
	case identity.GetBootstrapped():
		if err := cmp.Or(standing(identity.GetRoster(), identity, f.dir.path), f.shape.fit(identity.GetClusterConfig().GetPlan())); err != nil {
			return nil, err
		}
		self := roster.Member(identity.GetRoster(), config.ID)
		if names := memberNames(identity.GetRoster()); len(config.Peers) == 0 && len(names) > 1 && self.GetAddress() != b.listed[config.ID] {
			return nil, fmt.Errorf("--peers is missing, and the cluster has the members %s; give at least %s=%s", list(names), config.ID, cmp.Or(self.GetAddress(), "HOST:PORT"))
		}
	case identity.GetRepairing():
		f.listed = b.everyone()
	case identity.GetRestored() != nil:
		f.plan, f.planErr = f.shape.like(identity.GetRestored(), f.listed).Plan(f.listed, identity.GetRestored())
	default:
		if err := f.dir.checkNote(); err != nil && len(f.listed) == 1 {
			return nil, err
		}
		f.plan, f.planErr = f.shape.Plan(f.listed, nil)
	}
	f.peers, err = b.connectOthers(config.ID)
	return f, err
}

// Close ends the connections, which a member does not need.
func (f *bootstrap) Close() error {
	closeAll(f.peers)
	return nil
}

func (f *bootstrap) self() *wire.Introduction {
	return &wire.Introduction{Identity: f.dir.identity.Load(), Plan: f.plan}
}

// meet returns each listed node's introduction, or else why none came.
func (f *bootstrap) meet(ctx context.Context) ([]*wire.Introduction, []error) {
	ctx, cancel := context.WithTimeout(ctx, introduceTimeout)
	defer cancel()
	all, errs := make([]*wire.Introduction, len(f.listed)), make([]error, len(f.listed))
	var calls sync.WaitGroup
	for i, node := range f.listed {
		if conn := f.peers[node]; conn == nil {
			all[i] = f.self()
		} else {
			calls.Go(func() { all[i], errs[i] = f.introduce(ctx, node, conn) })
		}
	}
	calls.Wait()
	return all, errs
}

// introduce takes another node's answer for none, if a name has led there: DNS may not have caught up yet.
func (f *bootstrap) introduce(ctx context.Context, node string, conn *grpc.ClientConn) (*wire.Introduction, error) {
	answer, err := wire.NewFoundingClient(conn).Introduce(ctx, &wire.IntroduceRequest{})
	if other := answer.GetIdentity().GetNode(); err == nil && other != node && named(f.dialer.address(node)) {
		return nil, fmt.Errorf("%s %.70q", leadsElsewhere, other)
	}
	return answer, err
}

const leadsElsewhere = "its name leads to the node"

// join returns once the directory is a member's.
func (f *bootstrap) join(ctx context.Context) error {
	reported := ""
	for first := true; !f.dir.identity.Load().GetBootstrapped(); first = false {
		all, errs := f.meet(ctx)
		// Of two nodes that disagree, the one that came later gives way.
		awaited := f.disagreement(all)
		if awaited != nil && first {
			return awaited
		}
		if awaited == nil {
			var err error
			if awaited, err = f.step(ctx, all, errs); err != nil {
				return err
			}
		}
		if awaited == nil {
			continue
		}
		if awaited.Error() != reported && time.Since(f.began) > bootstrapQuiet {
			reported = awaited.Error()
			f.logger.Warn("waiting to bootstrap the cluster, or to join it", "because", reported)
		}
		if !pace.Pause(ctx, bootstrapPoll) {
			return ctx.Err()
		}
	}
	return nil
}

// members returns those who belong to a cluster already.
func members(all []*wire.Introduction) []*wire.Introduction {
	return slices.DeleteFunc(slices.Clone(all), func(each *wire.Introduction) bool { return !each.GetIdentity().GetBootstrapped() })
}

func (f *bootstrap) disagreement(all []*wire.Introduction) error {
	bootstrapping := f.plan != nil && len(members(all)) == 0
	for i, node := range f.listed {
		if all[i] == nil {
			continue
		}
		if name := all[i].GetIdentity().GetNode(); name != node {
			return fmt.Errorf("--peers puts %s at %s, but the node there is %q", node, f.dialer.address(node), name)
		}
		if !bootstrapping || all[i].GetPlan() == nil || proto.Equal(all[i].GetPlan(), f.plan) {
			continue
		}
		if flag, ours, theirs := difference(f.plan, all[i].GetPlan()); flag != "" {
			return fmt.Errorf("%s is %s here and %s on %s; all initial members need the same", flag, ours, theirs, node)
		}
		return fmt.Errorf("%s plans another cluster than this node; all initial members need the same version and settings", node)
	}
	return nil
}

// noteCall keeps emptied nodes, whose --peers lists only such, from bootstrapping a second cluster in the place of theirs.
func (f *bootstrap) noteCall(addressee string) {
	me := f.dir.identity.Load()
	cluster, node, _ := strings.Cut(addressee, "/")
	if node != me.GetNode() || !xa.ValidCluster(cluster) || cluster == me.GetClusterConfig().GetCluster() {
		return
	}
	if f.calledBy.Swap(&cluster) == nil && me.GetBootstrapped() {
		f.logger.Error("another cluster takes this node for its member; clients that know both would get answers from either",
			"cluster", me.GetClusterConfig().GetCluster(), "other", cluster)
	}
}

// hint is the part of a failure to connect that is worth telling.
func hint(err error) string {
	text := status.Convert(err).Message()
	if at := strings.Index(text, "tls: "); at >= 0 {
		return " (" + strings.TrimSuffix(text[at:], `"`) + ")"
	}
	if strings.HasPrefix(text, leadsElsewhere) {
		return " (" + text + ")"
	}
	if strings.Contains(text, "lookup ") {
		return " (its name does not resolve)"
	}
	if strings.Contains(text, "server preface") {
		return " (it hung up; all nodes need TLS from one authority, or none)"
	}
	return ""
}

var errNotAllAgreed = errors.New("not every peer has agreed to the cluster configuration yet")

// step moves the bootstrap on if it can, and otherwise says what it waits for.
func (f *bootstrap) step(ctx context.Context, all []*wire.Introduction, errs []error) (awaited, err error) {
	if bootstrapped := members(all); len(bootstrapped) > 0 {
		return f.follow(ctx, bootstrapped[f.unanswered%len(bootstrapped)].GetIdentity())
	}
	if f.dir.identity.Load().GetRepairing() {
		return errors.New("no member answers"), nil
	}
	if f.planErr != nil {
		return nil, fmt.Errorf("no listed peer answers as a cluster's member%s, and they cannot bootstrap one: %w", hint(errors.Join(errs...)), f.planErr)
	}
	me := f.dir.identity.Load()
	var silent, directories []string
	for i, node := range f.listed {
		if directories = append(directories, all[i].GetIdentity().GetDirectory()); all[i].GetPlan() == nil {
			silent = append(silent, node+"="+f.dialer.address(node)+hint(errs[i]))
		}
	}
	if len(silent) > 0 {
		return fmt.Errorf("no answer from %s", list(silent)), nil
	}
	id := sha256.Sum256([]byte(strings.Join(directories, "\n")))
	clusterConfig := &wire.ClusterConfig{Cluster: hex.EncodeToString(id[:8]), Plan: f.plan, Directories: directories}
	agreed := 0
	for _, each := range all {
		if theirs := each.GetIdentity().GetClusterConfig(); proto.Equal(theirs, clusterConfig) {
			agreed++
		} else if theirs != nil {
			return nil, fmt.Errorf("a data directory or a setting changed while the cluster was being bootstrapped, "+
				"and %s has agreed to the earlier one; nothing is stored yet, so empty every node's directory and start again",
				each.GetIdentity().GetNode())
		}
	}
	switch calledBy := f.calledBy.Load(); {
	case me.GetClusterConfig() == nil && calledBy != nil:
		return nil, fmt.Errorf("the running cluster %s has a member %s at this address, so this node bootstraps no other. "+
			"To replace that member, add one of the others to --peers. To bootstrap a new cluster, stop the old one's nodes first", *calledBy, me.GetNode())
	case time.Since(f.began) < f.wait:
		return errors.New("it listens whether a running cluster calls"), nil
	case agreed == len(all):
		return nil, f.dir.bootstrap(clusterConfig)
	case me.GetClusterConfig() == nil:
		return nil, f.dir.agree(clusterConfig)
	default:
		return errNotAllAgreed, nil
	}
}

// verify makes sure that the listed peers are this member's cluster, and returns
// once a majority of them has said so. No Raft traffic passes between clusters
// in any case; this is so that the operator is told.
func (f *bootstrap) verify(m *member) error {
	defer f.Close()
	for {
		clusters, unknown := map[string]int{}, 0
		all, _ := f.meet(m.life)
		for i, each := range all {
			identity, listed := each.GetIdentity(), f.listed[i]
			m.hear(identity)
			cluster := identity.GetClusterConfig().GetCluster()
			switch {
			case identity.GetBootstrapped() && cluster == m.cluster && identity.GetNode() != listed:
				return fmt.Errorf("--peers puts %s at %s, but the node there is %s", listed, f.dialer.address(listed), identity.GetNode())
			case identity.GetBootstrapped():
				clusters[cluster]++
			case roster.Member(m.router.Roster(), listed) == nil:
				unknown++ // it has been removed, or is yet to be added
			}
		}
		for cluster, nodes := range clusters {
			if 2*nodes <= len(f.listed)-unknown {
				continue
			}
			if cluster != m.cluster {
				return fmt.Errorf("the data directory %s belongs to cluster %s, but the nodes in --peers are cluster %s", f.dir.path, m.cluster, cluster)
			}
			return nil
		}
		if !pace.Pause(m.life, introduceTimeout) || m.router.Clock().Fresh() {
			return nil
		}
	}
}
