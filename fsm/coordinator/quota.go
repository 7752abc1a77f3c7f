package coordinator

import (
	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Names and transactions each have a share of the quota that the other cannot take: see fsm.Room.
// Outcomes and operators' commands ask for no room.

// memoryBytes bounds each kind of state that is not in the store, whatever the quota.
const memoryBytes = 2 << 30

func (c *common) used() (bytes int64) {
	for _, p := range c.parts {
		bytes += p.bytes()
	}
	return bytes
}

// room is for a kind of state that has own bytes, of which so many are in memory.
func (c *common) room(own, inMemory int64) int64 {
	return min(memoryBytes-inMemory, fsm.Room(c.settings.GetQuota(), c.used(), own))
}

func (c *common) roomForName() bool {
	return !c.shortOfDisk && c.room(c.state.requests.names.bytes, 0) > 0
}

// roomForTransaction needs no disk, since a transaction's records soon expire.
func (c *common) roomForTransaction() bool {
	own := c.used() - c.state.requests.names.bytes - c.state.sagas.bytes()
	return c.room(own, own) > 0
}

func (c *common) limits() *wire.Limits {
	return &wire.Limits{Version: c.settings.GetVersion(), Quota: c.settings.GetQuota(), ShortOfDisk: c.shortOfDisk, SnapshotRetention: c.settings.GetSnapshotRetention()}
}

func (c *common) fullRefusal() *wire.Refusal {
	why := fsm.WhyFull(c.limits(), c.used())
	if !c.shortOfDisk && fsm.Room(c.settings.GetQuota(), c.used(), c.used()) > 0 {
		why = "it has as many transactions on record as it keeps in memory"
	}
	return &wire.Refusal{Cause: api.Cause_quota, Reason: "the coordinator is full: " + why}
}

// Survey tells how full the group is, and lists the branches of names.
func (s *State) Survey() *wire.Survey {
	survey := &wire.Survey{Used: s.used(), Quota: s.settings.GetQuota(), Limits: s.limits(), Names: s.requests.names.count}
	for _, attempt := range s.staged(true) {
		survey.Prepared = append(survey.Prepared, &wire.PreparedBranch{Id: &wire.BranchId{Attempt: attempt.GetId()}, Age: attempt.GetAge()})
	}
	return survey
}
