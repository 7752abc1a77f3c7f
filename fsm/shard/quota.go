package shard

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// checkQuota refuses a trial that would overfill the shard. One that does not grow it always passes.
func (s *State) checkQuota(t *trial) {
	events, runs := eventBytes(t.events...), t.runGrowth()
	if t.refusal != nil || s.fits(t.written(), events, runs) {
		return
	}
	if keys := t.growth(); keys+events+runs > 0 && !s.fits(keys, events, runs) {
		t.refusal = &wire.Refusal{Cause: api.Cause_quota, Reason: fmt.Sprintf(
			"the shard is full: %s, and this needs %d more", fsm.WhyFull(s.limits, s.used()), keys+events+runs)}
	}
}

// fits reports whether the keys, the outbox and the runs may grow by so many bytes.
func (s *State) fits(keys, events, runs int64) bool {
	quota, all := s.limits.GetQuota(), s.used()+keys+events+runs
	if s.Level() == fsm.Level1 {
		return all <= quota
	}
	// So a relay that is down cannot starve the keys, nor they the events.
	has := func(growth, own int64) bool {
		return growth <= 0 || growth <= fsm.Room(quota, all-growth, own+s.reserved)
	}
	return !s.limits.GetShortOfDisk() && has(keys, s.data.bytes) && has(events, s.outbox.bytes) && has(runs, s.runs.Bytes())
}

func (s *State) used() int64 {
	return s.data.bytes + s.outbox.bytes + s.runs.Bytes() + s.reserved + s.requests.Bytes() + int64(s.finished.Len())*fsm.RecordBytes
}

// Fullness is Survey without the branches.
func (s *State) Fullness() *wire.Survey {
	survey := &wire.Survey{Used: s.used(), Quota: s.limits.GetQuota()}
	if s.Level() > fsm.Level1 {
		survey.Limits, survey.History = s.limits, s.data.history.bytes
	}
	return survey
}

// bytes is the most by which the branch's commit can grow the shard.
func (b *branch) bytes() int64 {
	total := eventBytes(b.events...)
	for _, change := range b.runs {
		total += int64(proto.Size(change))
	}
	for _, write := range b.writes {
		if !write.GetMissing() {
			total += itemBytes(write.GetKey(), len(write.GetValue()))
		}
	}
	for _, l := range b.locks.keys {
		if l.mode == modeAdd {
			total += itemBytes(l.key, maxNumberBytes)
		}
	}
	return total
}

// written is the most by which the writes could grow the keys.
func (t *trial) written() (bytes int64) {
	for key, write := range t.writes {
		if !write.GetMissing() {
			bytes += itemBytes(key, len(write.GetValue()))
		}
	}
	return bytes
}

// growth is the number of bytes by which they would.
func (t *trial) growth() int64 {
	growth := t.written()
	for key := range t.writes {
		if old, found := t.store.get(key); found {
			growth -= itemBytes(key, len(old.value))
		}
	}
	return growth
}
