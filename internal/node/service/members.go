package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm/database"
)

// Cluster implements api.ClusterServer.
type Cluster struct {
	api.UnimplementedClusterServer
	*base
	catalog *database.Catalog
	caller  *callout.Caller
	flagged dburl.Databases
}

// Cluster returns the operators' side of the API.
func (s *Service) Cluster() Cluster {
	return Cluster{base: s.base, catalog: s.Catalog, caller: s.Caller, flagged: s.Databases}
}

// Backup implements api.ClusterServer.
func (c Cluster) Backup(_ *api.BackupRequest, stream api.Cluster_BackupServer) error {
	ctx, cancel := context.WithTimeout(stream.Context(), api.DefaultTimeout)
	defer cancel()
	settings, err := c.settings(ctx)
	if err != nil {
		return err
	}
	// A restore starts from the plan.
	config := proto.CloneOf(c.clusterConfig)
	config.Plan.Quota, config.Plan.NameRetention = settings.GetQuota(), settings.GetNameRetention()
	if err := backup.Take(stream.Context(), c.router, config, stream.Send); err != nil {
		return unavailable(err)
	}
	return nil
}

// ListMembers implements api.ClusterServer.
func (c Cluster) ListMembers(ctx context.Context, _ *api.ListMembersRequest) (*api.Members, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	latest, stale := c.latestRoster(ctx)
	list := c.list(ctx, latest)
	list.Stale = stale
	return list, nil
}

// latestRoster falls back on what this node last heard.
func (c Cluster) latestRoster(ctx context.Context) (_ *wire.Roster, stale bool) {
	ctx, cancel := brief(ctx)
	defer cancel()
	latest, err := membership.Latest(ctx, c.router)
	if err != nil {
		return c.router.Roster(), true
	}
	return latest, false
}

func (c Cluster) list(ctx context.Context, r *wire.Roster) *api.Members {
	descriptions := membership.DescribeAll(ctx, r, c.describe)
	list := &api.Members{Level: roster.Level(r), Awaited: membership.Awaited(r, descriptions)}
	for _, member := range r.GetMembers() {
		description := descriptions[member.GetNode()]
		entry := &api.Member{Name: member.GetNode(), Address: member.GetAddress(), Reachable: description != nil, Version: description.GetVersion()}
		for _, group := range r.GetGroups() {
			if slices.Contains(roster.Nodes(roster.Assignments(group)), member.GetNode()) {
				entry.Groups = append(entry.Groups, group.GetGroup())
				entry.Lag = max(entry.GetLag(), lag(descriptions, member.GetNode(), group.GetGroup()))
			}
			if assignment := roster.AssignmentOf(group.GetWanted(), member.GetDirectory()); assignment.GetSince() > group.GetSettled() {
				entry.State = api.Member_joining
			}
		}
		if member.GetLeaving() {
			entry.State = api.Member_leaving
		} else if member.GetDirectory() == "" {
			entry.State = api.Member_invited
		}
		list.Members = append(list.Members, entry)
	}
	for _, group := range r.GetGroups() {
		if group.GetChanging() != 0 {
			list.Moving = append(list.Moving, group.GetGroup())
		}
	}
	return list
}

// lag is how many entries a node's replica has applied fewer than the most advanced, or 0 if the node is down.
func lag(descriptions map[string]*wire.Description, node, group string) uint32 {
	if descriptions[node] == nil {
		return 0
	}
	var furthest uint64
	for _, description := range descriptions {
		furthest = max(furthest, description.GetApplied()[group])
	}
	return wire.Capped(furthest - descriptions[node].GetApplied()[group])
}

func (c Cluster) change(ctx context.Context, choose func(context.Context, *wire.Roster) (*wire.MemberChange, error)) (*api.Members, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	latest, err := c.changeRoster(ctx, choose)
	if err != nil {
		return nil, err
	}
	return c.list(ctx, latest), nil
}

func (c Cluster) changeRoster(ctx context.Context, choose func(context.Context, *wire.Roster) (*wire.MemberChange, error)) (*wire.Roster, error) {
	latest, err := membership.Change(ctx, c.router, func(r *wire.Roster) (*wire.MemberChange, error) { return choose(ctx, r) })
	if _, refused := errors.AsType[membership.Objection](err); refused {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if err != nil {
		return nil, unsettled(err)
	}
	return latest, nil
}

// AddMember implements api.ClusterServer.
func (c Cluster) AddMember(ctx context.Context, request *api.AddMemberRequest) (*api.Members, error) {
	if err := errors.Join(membership.CheckName(request.GetName()), membership.CheckAddress(request.GetAddress())); err != nil {
		return nil, invalid(err)
	}
	invited := &wire.Member{Node: request.GetName(), Address: request.GetAddress(),
		Coordinator: request.GetDuty() != api.AddMemberRequest_shards, Shards: request.GetDuty() != api.AddMemberRequest_coordinator}
	return c.change(ctx, func(_ context.Context, r *wire.Roster) (*wire.MemberChange, error) {
		if m := roster.Member(r, invited.GetNode()); m.GetAddress() == invited.GetAddress() && !m.GetLeaving() &&
			m.GetCoordinator() == invited.GetCoordinator() && m.GetShards() == invited.GetShards() {
			return nil, nil
		}
		return &wire.MemberChange{Kind: &wire.MemberChange_Add{Add: invited}}, nil
	})
}

// RemoveMember implements api.ClusterServer.
func (c Cluster) RemoveMember(ctx context.Context, request *api.RemoveMemberRequest) (*api.Members, error) {
	name := request.GetName()
	if err := membership.CheckName(name); err != nil {
		return nil, invalid(err)
	}
	return c.change(ctx, func(ctx context.Context, r *wire.Roster) (*wire.MemberChange, error) {
		if m := roster.Member(r, name); m.GetLeaving() || m == nil && roster.Vacated(r, name, "") {
			return nil, nil
		}
		change := &wire.MemberChange{Version: r.GetVersion(), Kind: &wire.MemberChange_Remove{Remove: name}}
		next, err := roster.Apply(r, int(c.clusterConfig.GetPlan().GetReplicas()), change)
		if err != nil || next.GetObjection() != "" {
			return change, err
		}
		up := membership.DescribeAll(ctx, r, c.describe)
		for _, group := range next.GetRoster().GetGroups() {
			if down := absent(r, group.GetWanted(), up); group.GetChanging() == next.GetRoster().GetVersion() && 2*len(down) >= len(group.GetWanted()) {
				return nil, membership.Objection(fmt.Sprintf("without %s, %s would have no majority while %s is down; start, replace or remove that first",
					name, group.GetGroup(), strings.Join(down, ", ")))
			}
		}
		return change, c.checkLed(ctx, r, name)
	})
}

// ReplaceMember implements api.ClusterServer.
func (c Cluster) ReplaceMember(ctx context.Context, request *api.ReplaceMemberRequest) (*api.Members, error) {
	name, address := request.GetName(), request.GetAddress()
	err := membership.CheckName(name)
	if err == nil && address != "" {
		err = membership.CheckAddress(address)
	}
	if err != nil {
		return nil, invalid(err)
	}
	return c.change(ctx, func(ctx context.Context, r *wire.Roster) (*wire.MemberChange, error) {
		return c.replacement(ctx, r, name, address)
	})
}

// Abandon replaces a damaged member at its own request. The answer's objection is final, and an error may pass.
func (c Cluster) Abandon(ctx context.Context, damaged *wire.Member) (*wire.RosterAnswer, error) {
	answer := &wire.RosterAnswer{}
	var err error
	answer.Roster, err = membership.Change(ctx, c.router, func(r *wire.Roster) (*wire.MemberChange, error) {
		// Where a directory's id cannot tell, the address does: its successor may be running elsewhere.
		m := roster.Member(r, damaged.GetNode())
		same := m.GetDirectory() == damaged.GetDirectory()
		if m.GetDirectory() == "" || damaged.GetDirectory() == "" {
			same = m.GetAddress() == damaged.GetAddress()
		}
		if m == nil || m.GetLeaving() || !same {
			answer.Objection = fmt.Sprintf("cluster %s does not have this directory as its member %s", c.clusterConfig.GetCluster(), damaged.GetNode())
			return nil, nil
		}
		return c.replacement(ctx, r, damaged.GetNode(), damaged.GetAddress())
	})
	return answer, err
}

func (c Cluster) replacement(ctx context.Context, r *wire.Roster, name, address string) (*wire.MemberChange, error) {
	if m := roster.Member(r, name); m != nil && m.GetDirectory() == "" && (address == "" || address == m.GetAddress()) {
		return nil, nil
	}
	up := membership.DescribeAll(ctx, r, c.describe)
	if up[name] != nil {
		return nil, membership.Objection(name + " is up; stop it first, or else add a new node and then remove this one")
	}
	if err := checkSpare(r, name, up); err != nil {
		return nil, err
	}
	return &wire.MemberChange{Kind: &wire.MemberChange_Replace{Replace: &wire.Member{Node: name, Address: address}}}, c.checkLed(ctx, r, name)
}

// checkSpare objects unless each of a node's groups has a majority without it: as it was, as it will be, and at any
// step between, where all who are down may be voters at once. A leader is no proof of that: the node may be just back.
func checkSpare(r *wire.Roster, node string, up map[string]*wire.Description) error {
	for _, group := range r.GetGroups() {
		all := roster.Assignments(group)
		earlier := slices.DeleteFunc(slices.Clone(all), func(assignment *wire.Assignment) bool { return assignment.GetSince() > group.GetSettled() })
		if slices.Contains(roster.Nodes(all), node) && 2*len(absent(r, all, up)) >= min(len(earlier), len(group.GetWanted())) {
			return membership.Objection(fmt.Sprintf("%s has no majority without %s; bring its nodes back, or restore a backup. "+
				"If %[2]s had not finished joining, remove it instead", group.GetGroup(), node))
		}
	}
	return nil
}

// absent names the assignments whose directories do not answer.
func absent(r *wire.Roster, assignments []*wire.Assignment, up map[string]*wire.Description) []string {
	return roster.Nodes(slices.DeleteFunc(slices.Clone(assignments), func(assignment *wire.Assignment) bool {
		return up[assignment.GetNode()] != nil && roster.Member(r, assignment.GetNode()).GetDirectory() == assignment.GetDirectory()
	}))
}

// checkLed objects if one of a node's groups has no leader. That node may then hold the only copy of a commit.
func (c Cluster) checkLed(ctx context.Context, r *wire.Roster, node string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*surveyTimeout)
	defer cancel()
	for _, group := range r.GetGroups() {
		if !slices.Contains(roster.Nodes(roster.Assignments(group)), node) {
			continue
		}
		if _, _, err := c.router.Survey(ctx, group.GetGroup()); err != nil {
			return membership.Objection(fmt.Sprintf("%s has no majority, so its replicas cannot change; bring its nodes back, or restore a backup", group.GetGroup()))
		}
	}
	return nil
}
