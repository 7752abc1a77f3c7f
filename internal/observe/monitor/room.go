package monitor

import (
	"math"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/layout"
)

// How much room the cluster has.
var (
	usedBytes    = describe("decree_group_used_bytes", "The state that counts toward the group's quota.", "group")
	quotaBytes   = describe("decree_group_quota_bytes", "The state from which the group refuses new data. Absent if there is no quota.", "group")
	quotaLeft    = describe("decree_group_left_seconds", "The time until the group reaches its quota at the present rate, or +Inf.", "group")
	full         = describe("decree_group_full", "1 if the group refuses new data, for its quota or its nodes' disks.", "group")
	names        = describe("decree_names", "The idempotency keys that the cluster remembers.")
	freeBytes    = describe("decree_disk_free_bytes", "The free space on the disk of the node's data directory.", "node")
	reserveBytes = describe("decree_disk_reserve_bytes", "The free space below which the node is short of disk.", "node")
	diskLeft     = describe("decree_disk_left_seconds", "The time until the node is short of disk at the present rate, or +Inf.", "node")
)

func (s *Survey) collectRoom(out sink) {
	for _, group := range s.Status.GetGroups() {
		name := group.GetName()
		if group.GetQuotaBytes() > 0 {
			out.gauge(quotaBytes, float64(group.GetQuotaBytes()), name)
		}
		if group.GetLeader() == "" {
			continue
		}
		out.gauge(usedBytes, float64(group.GetUsedBytes()), name)
		out.flag(full, group.GetFull(), name)
		if group.GetQuotaBytes() > 0 {
			out.gauge(quotaLeft, timeLeft(group.SecondsLeft), name)
		}
	}
	if groups := s.Status.GetGroups(); len(groups) > 0 && !slices.ContainsFunc(groups, func(g *api.Group) bool { return !layout.IsShard(g.GetName()) && g.GetLeader() == "" }) {
		var count uint64
		for _, group := range groups {
			count += group.GetNames()
		}
		out.gauge(names, float64(count))
	}
	for _, disk := range s.Status.GetDisks() {
		out.gauge(freeBytes, float64(disk.GetFreeBytes()), disk.GetNode())
		out.gauge(reserveBytes, float64(disk.GetReserveBytes()), disk.GetNode())
		out.gauge(diskLeft, timeLeft(disk.SecondsLeft), disk.GetNode())
	}
}

// timeLeft has no end for what is not filling.
func timeLeft(seconds *uint32) float64 {
	if seconds == nil {
		return math.Inf(1)
	}
	return float64(*seconds)
}
