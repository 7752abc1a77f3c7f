package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// claimTimeout covers an election.
const claimTimeout = 2 * time.Second

// follow joins the cluster of a peer that is a member: as one of its initial members, or on an invitation.
func (f *bootstrap) follow(ctx context.Context, member *wire.Identity) (awaited, err error) {
	me, clusterConfig := f.dir.identity.Load(), member.GetClusterConfig()
	if proto.Equal(me.GetClusterConfig(), clusterConfig) {
		return nil, f.dir.bootstrap(clusterConfig)
	}
	if me.GetRestored() != nil {
		return nil, fmt.Errorf("%s was filled from a backup, to bootstrap a new cluster, but %s is running as a member of cluster %s; "+
			"stop the old nodes, and restore on each of them. To join that cluster instead, empty the directory",
			f.dir.path, member.GetNode(), clusterConfig.GetCluster())
	}
	latest := member.GetRoster()
	// Settings that do not fit would stop it at its next start.
	misfit := f.shape.fit(clusterConfig.GetPlan())
	if misfit == nil {
		ctx, cancel := context.WithTimeout(ctx, claimTimeout)
		defer cancel()
		answer, err := wire.NewFoundingClient(f.peers[member.GetNode()]).Claim(ctx,
			&wire.Member{Node: me.GetNode(), Directory: me.GetDirectory(), Address: f.dialer.listed[me.GetNode()]})
		if answer.GetObjection() != "" {
			return nil, errors.New(answer.GetObjection())
		}
		if err == nil {
			latest = answer.GetRoster()
		} else if self := roster.Member(latest, me.GetNode()); !f.mayGiveUp() || me.GetRepairing() || self != nil && self.GetDirectory() == "" {
			return fmt.Errorf("%s has not passed on this node's claim; the coordinator may have no majority", member.GetNode()), nil
		}
	}
	switch self := roster.Member(latest, me.GetNode()); {
	case self == nil:
		return nil, fmt.Errorf("%s belongs to cluster %s, whose nodes are %s; %s is not one of them. Check --id and --peers, or first run: decree member add %[4]s=%s",
			member.GetNode(), clusterConfig.GetCluster(), list(memberNames(latest)), me.GetNode(), f.dialer.listed[me.GetNode()])
	case self.GetDirectory() == me.GetDirectory():
		return nil, f.dir.enter(clusterConfig, latest)
	case misfit != nil:
		return nil, misfit
	default:
		return nil, fmt.Errorf("%s has lost its data: cluster %s knows it by another directory than %s, and without its log and votes "+
			"it must not take part. Point --data at its own directory if that still exists (not at an older copy). "+
			"If not, run this, and start it again: decree member replace %[1]s", me.GetNode(), clusterConfig.GetCluster(), f.dir.path)
	}
}

// mayGiveUp counts a claim that got no answer. After a few, what a peer last heard has to do.
func (f *bootstrap) mayGiveUp() bool {
	const tries = 2
	f.unanswered++
	return f.unanswered >= tries
}

func memberNames(r *wire.Roster) (names []string) {
	for _, member := range r.GetMembers() {
		names = append(names, member.GetNode())
	}
	return names
}
