// Package capacity finds out how much room a cluster has left, and has its groups refuse new data when that is gone.
//
// Free disk is one node's fact, which no state machine may look at. So a group's leader logs whether
// a majority of its nodes are short of it, along with the quota, and every replica goes by that entry.
package capacity

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	pollPause  = time.Second
	limitPause = 200 * time.Millisecond
	// The default reserve is room for the logs, a compaction and the deletes that free a cluster: this, or a share of a small disk.
	defaultReserve = 1 << 30
	reserveShare   = 10
	// A rate is taken over up to so many polls, and at least so many. Only from steadyPolls on does it warn by itself.
	windowPolls, leastPolls, steadyPolls = 900, 3, 600
)

// Watcher is one node's view of the room.
type Watcher struct {
	Dir      string
	Router   *route.Router
	Describe membership.Describer
	// Settings gives the latest that this node has heard of, or nil.
	Settings func() *wire.Settings
	// Surveys tells how full this node's own replicas are, by group.
	Surveys func() map[string]*wire.Survey
	Logger  *slog.Logger

	own      atomic.Pointer[wire.Space]                   // with the default reserve
	all      atomic.Pointer[map[string]*wire.Description] // the last of each member that has ever answered
	warnings atomic.Pointer[[]string]

	disk   trend
	groups map[string]*trend
}

// Space is this node's, or nil until it is known. Its reserve follows the settings at once.
func (w *Watcher) Space() *wire.Space {
	space := proto.CloneOf(w.own.Load())
	if space != nil {
		space.Reserve = cmp.Or(w.Settings().GetDiskReserve(), space.GetReserve())
	}
	return space
}

func (w *Watcher) known() map[string]*wire.Description {
	if all := w.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Warnings asks no other node.
func (w *Watcher) Warnings() []string {
	if warnings := w.warnings.Load(); warnings != nil {
		return *warnings
	}
	return nil
}

// Run keeps the view current, until the context ends.
func (w *Watcher) Run(ctx context.Context) {
	gravity := 0
	for ok := true; ok; ok = pace.Pause(ctx, pollPause) {
		w.measure()
		members := w.Router.Roster()
		asking, cancel := context.WithTimeout(ctx, pollPause)
		all := membership.DescribeAll(asking, members, w.Describe)
		cancel()
		// Of those that have answered, or a node that is down would be warned of for good.
		room := Assess(members, all)
		if room.Gravity > gravity {
			w.Logger.Warn("the cluster is running out of room", "because", strings.Join(room.Warnings, ". "))
		}
		gravity = room.Gravity
		w.warnings.Store(&room.Warnings)
		for _, member := range members.GetMembers() {
			if last := w.known()[member.GetNode()]; all[member.GetNode()].GetSpace() == nil && last != nil && last.GetDirectory() == member.GetDirectory() {
				all[member.GetNode()] = last
			}
		}
		w.all.Store(&all)
	}
}

func (w *Watcher) measure() {
	var disk unix.Statfs_t
	if unix.Statfs(w.Dir, &disk) != nil {
		return // the node's next write tells what is wrong
	}
	free, size := int64(disk.Bavail)*int64(disk.Bsize), int64(disk.Blocks)*int64(disk.Bsize) //nolint:unconvert // their types differ by system
	space := &wire.Space{Free: free, Reserve: min(defaultReserve, size/reserveShare),
		Rate: -w.disk.add(free), Steady: len(w.disk) >= steadyPolls, Groups: map[string]*wire.Space_Group{}}
	trends := map[string]*trend{}
	for group, survey := range w.Surveys() {
		trends[group] = cmp.Or(w.groups[group], new(trend))
		space.Groups[group] = &wire.Space_Group{Used: survey.GetUsed(), Rate: trends[group].add(survey.GetUsed()),
			Limits: cmp.Or(survey.GetLimits(), &wire.Limits{Quota: survey.GetQuota()})}
	}
	w.groups = trends
	w.own.Store(space)
}

// trend is the latest samples of a size.
type trend []sample

type sample struct {
	at    time.Time
	bytes int64
}

// add returns the growth in bytes a second, or 0 if it is too early to tell.
func (t *trend) add(bytes int64) float64 {
	*t = append((*t)[max(0, len(*t)-windowPolls):], sample{time.Now(), bytes})
	if len(*t) < leastPolls {
		return 0
	}
	return float64(bytes-(*t)[0].bytes) / time.Since((*t)[0].at).Seconds()
}

// Limit logs a group's limits whenever they change and its replica leads, until the context ends. Survey is that replica's.
func (w *Watcher) Limit(ctx context.Context, group string, log replica.Log, survey func() *wire.Survey) {
	replica.WhileLeading(ctx, log, func(term context.Context) {
		for pace.Beat(term, limitPause) {
			settings, logged := w.Settings(), survey().GetLimits()
			if logged == nil || settings.GetVersion() < logged.GetVersion() || settings == nil || w.known() == nil {
				continue // the group is at level 1, or this node is behind
			}
			due := &wire.Limits{Version: settings.GetVersion(), Quota: settings.GetQuota(), SnapshotRetention: settings.GetSnapshotRetention(),
				ShortOfDisk: shortOfDisk(roster.ReplicaSet(w.Router.Roster(), group), w.known())}
			if !proto.Equal(due, logged) {
				_, _ = log.Propose(term, &wire.Command{Now: int64(w.Router.Clock().Seen()), Kind: &wire.Command_Limit{Limit: due}}) // or else next time
			}
		}
	})
}

// InForce reports whether the members that answered show their groups going by a version of the settings.
func InForce(version uint64, members *wire.Roster, all map[string]*wire.Description) bool {
	for _, group := range members.GetGroups() {
		for _, node := range roster.Nodes(group.GetWanted()) {
			space := all[node].GetSpace().GetGroups()[group.GetGroup()]
			if limits := space.GetLimits(); space != nil && (limits.GetVersion() < version || limits.GetShortOfDisk() != shortOfDisk(group, all)) {
				return false
			}
		}
	}
	return true
}

func shortOfDisk(group *wire.ReplicaSet, all map[string]*wire.Description) bool {
	short := 0
	for _, node := range roster.Nodes(group.GetWanted()) {
		if space := all[node].GetSpace(); space.GetFree() < space.GetReserve() {
			short++
		}
	}
	return 2*short > len(group.GetWanted())
}
