package capacity

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

const (
	// A warning comes at this share of a quota, at so many reserves of free disk, or this long before either is gone.
	warnShare    = 0.8
	warnReserves = 3
	warnAhead    = 24 * time.Hour
	// fullShare of a quota counts as full. A shard refuses the write that would pass it, and so never quite gets there.
	fullShare = 0.99
)

// Assessment is how much room a cluster has.
type Assessment struct {
	// Groups has only each one's quota, whether it is full, and its time left.
	Groups   map[string]*api.Group
	Disks    []*api.Disk
	Warnings []string
	// Gravity rises with each warning, and again when a group is full.
	Gravity int
}

// Assess goes by what the members say of themselves.
func Assess(members *wire.Roster, all map[string]*wire.Description) Assessment {
	a := Assessment{Groups: map[string]*api.Group{}}
	for _, replicaSet := range members.GetGroups() {
		var furthest *wire.Description
		name := replicaSet.GetGroup()
		for _, node := range roster.Nodes(roster.Assignments(replicaSet)) {
			if all[node].GetSpace().GetGroups()[name] != nil && all[node].GetApplied()[name] >= furthest.GetApplied()[name] {
				furthest = all[node]
			}
		}
		if furthest != nil {
			a.addGroup(name, furthest.GetSpace().GetGroups()[name], furthest.GetSpace().GetSteady())
		}
	}
	for _, member := range members.GetMembers() {
		if space := all[member.GetNode()].GetSpace(); space != nil {
			a.addDisk(member.GetNode(), space)
		}
	}
	return a
}

func (a *Assessment) addGroup(name string, space *wire.Space_Group, steady bool) {
	used, quota := space.GetUsed(), space.GetLimits().GetQuota()
	group, share := &api.Group{QuotaBytes: quota, Full: true}, float64(used)/float64(quota)
	if a.Groups[name] = group; quota > 0 {
		group.SecondsLeft = secondsLeft(quota-used, space.GetRate())
	}
	switch {
	case space.GetLimits().GetShortOfDisk():
		a.warn("%s is full, since most of its nodes are short of disk; delete data, add disk or lower disk-reserve", name)
	case quota > 0 && share >= fullShare:
		remedy := "delete data"
		if !layout.IsShard(name) {
			remedy = "shorten name-retention"
		}
		a.warn("%s is full, at %s of %s; %s or run decree config set quota", name, size(used), size(quota), remedy)
	default:
		if group.Full = false; quota > 0 && share >= warnShare || steady && soon(group.SecondsLeft) {
			a.warn("%s has used %s of %s%s", name, size(used), size(quota), forecast(group.SecondsLeft))
		}
	}
	if group.GetFull() {
		a.Gravity++
	}
}

func (a *Assessment) addDisk(node string, space *wire.Space) {
	free, reserve := space.GetFree(), space.GetReserve()
	disk := &api.Disk{Node: node, FreeBytes: free, ReserveBytes: reserve, SecondsLeft: secondsLeft(free-reserve, space.GetRate())}
	a.Disks = append(a.Disks, disk)
	if free < reserve {
		a.warn("%s is short of disk, with %s free of a reserve of %s", node, size(free), size(reserve))
	} else if free/warnReserves < reserve || space.GetSteady() && soon(disk.SecondsLeft) {
		a.warn("%s has only %s of disk left above its reserve%s", node, size(free-reserve), forecast(disk.SecondsLeft))
	}
}

func (a *Assessment) warn(format string, args ...any) {
	a.Warnings = append(a.Warnings, fmt.Sprintf(format, args...))
	a.Gravity++
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// secondsLeft is nil if the room is not getting less.
func secondsLeft(room int64, rate float64) *uint32 {
	if rate <= 0 {
		return nil
	}
	return new(uint32(min(math.MaxUint32, max(0, float64(room)/rate))))
}

func soon(seconds *uint32) bool {
	return seconds != nil && time.Duration(*seconds)*time.Second < warnAhead
}

func forecast(seconds *uint32) string {
	if seconds == nil {
		return ""
	}
	var now time.Time
	return ", and is full in " + strings.TrimSpace(humanize.RelTime(now, now.Add(time.Duration(max(1, *seconds))*time.Second), "", "")) + " at the present rate"
}
