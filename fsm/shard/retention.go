package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// The clock is never behind cluster time, and hardly ahead of it. So a timestamp also tells its age.

const (
	// MaxClockLag is how far a snapshot that an idle shard picks may be behind cluster time.
	MaxClockLag = time.Second
	// slack makes up for that, and for a node's hearing of the time late.
	slack = 2 * MaxClockLag
	// pressedBytes is the most history that a shard keeps while its disks are short.
	pressedBytes = 64 << 20
	// cleanBytes bounds the work of one clean-up, while the log waits.
	cleanBytes = 2 << 20
	// keptSteps bounds the list of kept snapshots: each is rounded down to such a part of the retention.
	keptSteps = 16
)

// kept is a snapshot whose retention counts from a later time. In a list, both fields grow.
type kept struct {
	at    uint64
	since time.Duration
}

func (s *State) retention() time.Duration {
	return cmp.Or(time.Duration(s.limits.GetSnapshotRetention()), api.DefaultSnapshotRetention)
}

// horizon is the oldest snapshot that may be read at a cluster time.
func (s *State) horizon(now time.Duration) uint64 {
	h, edge := &s.data.history, max(now, s.now)-s.retention()-slack
	if i := slices.IndexFunc(h.kept, func(k kept) bool { return k.since >= edge }); i >= 0 {
		edge = max(min(edge, time.Duration(h.kept[i].at)), edge-api.MaxSnapshotExtension)
	}
	return max(h.horizon, uint64(max(edge, 0)))
}

// Cleanable reports whether a clean-up at a cluster time would drop anything.
func (s *State) Cleanable(now time.Duration) bool {
	h := &s.data.history
	return h.bytes > 0 && (h.oldest() <= s.horizon(now) || s.limits.GetShortOfDisk() && h.bytes > pressedBytes)
}

func (s *State) advance(command *wire.Advance) *wire.Evaluation {
	h := &s.data.history
	if command.GetOpen() && !h.open && s.Level() > fsm.Level1 {
		h.open, h.horizon = true, s.clock
	}
	if command.GetClean() {
		h.horizon = s.horizon(s.now)
		for work := 0; work < cleanBytes && s.Cleanable(s.now); {
			work += h.dropFirst()
		}
	}
	at := command.GetKeep()
	if refusal := s.unreadable(cmp.Or(at, s.clock), s.now); refusal != nil {
		return refusal
	}
	life := s.retention()
	if at != 0 {
		s.keep(at)
		life = min(life, time.Duration(at)+life+api.MaxSnapshotExtension-s.now)
	}
	return &wire.Evaluation{Timestamp: s.clock, Life: int64(max(life, 0))}
}

// keep drops the entries that have lapsed, or that the new one covers.
func (s *State) keep(at uint64) {
	h := &s.data.history
	at -= at % uint64(s.retention()/keptSteps)
	h.kept = append(slices.DeleteFunc(h.kept, func(k kept) bool { return k.at >= at || k.since < s.now-s.retention()-slack }), kept{at, s.now})
}

// kept tells a receiver which versions to keep.
func (s *State) kept() *wire.Retention {
	r := &wire.Retention{Limits: s.limits, Horizon: s.data.history.horizon}
	for _, k := range s.data.history.kept {
		r.KeptAt, r.KeptSince = append(r.KeptAt, k.at), append(r.KeptSince, int64(k.since))
	}
	return r
}

// keepAlso keeps what a giver does, and promises no more than that has sent.
func (s *State) keepAlso(theirs *wire.Retention) {
	if limits := theirs.GetLimits(); limits.GetVersion() > s.limits.GetVersion() {
		s.limits = &wire.Limits{Version: limits.GetVersion(), Quota: limits.GetQuota(), SnapshotRetention: limits.GetSnapshotRetention(), ShortOfDisk: s.limits.GetShortOfDisk()}
	}
	h := &s.data.history
	all := slices.Clone(h.kept)
	for i, at := range theirs.GetKeptAt()[:min(len(theirs.GetKeptAt()), len(theirs.GetKeptSince()))] {
		all = append(all, kept{at, time.Duration(theirs.GetKeptSince()[i])})
	}
	slices.SortStableFunc(all, func(a, b kept) int { return cmp.Compare(a.since, b.since) })
	h.horizon, h.kept = max(h.horizon, theirs.GetHorizon()), nil
	for _, next := range all {
		h.kept = append(slices.DeleteFunc(h.kept, func(k kept) bool { return k.at >= next.at }), next)
	}
}

// unreadable is why the shard does not serve a snapshot, or nil.
func (s *State) unreadable(at uint64, now time.Duration) *wire.Evaluation {
	switch {
	case !s.data.history.open:
		return &wire.Evaluation{Closed: true}
	case at < s.horizon(now):
		return &wire.Evaluation{TooOld: true}
	default:
		return nil
	}
}
