package node

import (
	"context"
	"errors"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/observe/buildinfo"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// comparePoll is how often a replica asks for its peers' digests, until a majority has its own.
const comparePoll = time.Second

// scrubbed is a replica that can be checked. [replica.Group] documents the methods.
type scrubbed interface {
	Scrub(context.Context) error
	Leading() bool
	RequestDigests(context.Context) error
	LatestDigest() *wire.Digest
	ConfirmDigest()
}

// rewrite is the scrub of the files that memory has a copy of: the identity and the journal.
func (m *member) rewrite() {
	for pace.Pause(m.life, m.config.ScrubInterval) {
		if err := errors.Join(m.dir.scrub(m.logger), m.disk.Checkpoint()); err != nil {
			m.fail(err)
		}
	}
}

// scrub reads a replica's files through from time to time, and then has the replicas compared if this one leads.
func (m *member) scrub(ctx context.Context, group scrubbed) {
	for pace.Pause(ctx, m.config.ScrubInterval) {
		select {
		case m.scrubbing <- struct{}{}:
		case <-ctx.Done():
			return
		}
		err := group.Scrub(ctx)
		<-m.scrubbing
		switch {
		case errors.Is(err, replica.ErrDamaged):
			m.fail(err)
			return
		case err == nil:
			metrics.Scrubs.Inc()
		case ctx.Err() == nil:
			m.logger.Warn("the check of stored data has not finished", "error", err)
		}
		if group.Leading() && m.router.Level() > fsm.Level1 {
			_ = group.RequestDigests(ctx) // the next leader will
		}
	}
}

// compare holds each digest of a replica against those of its peers.
func (m *member) compare(ctx context.Context, name string, group scrubbed) {
	var confirmed, reported *wire.Digest
	for pace.Pause(ctx, min(comparePoll, m.config.ScrubInterval/4)) {
		own := group.LatestDigest()
		if own == confirmed {
			continue
		}
		members := m.router.Roster()
		asking, cancel := context.WithTimeout(ctx, comparePoll)
		descriptions := membership.DescribeAll(asking, members, m.describe)
		cancel()
		replicas := roster.ReplicaSet(members, name).GetWanted()
		counts, independent := map[string]int{}, map[string]int{}
		for _, node := range roster.Nodes(replicas) {
			// Another version may encode the same state in another way.
			if theirs := descriptions[node].GetDigests()[name]; theirs.GetIndex() == own.GetIndex() && descriptions[node].GetVersion() == buildinfo.Version() {
				if counts[theirs.GetHash()]++; !theirs.GetInherited() {
					independent[theirs.GetHash()]++
				}
			}
		}
		for hash, count := range independent {
			switch majority := 2*count > len(replicas); {
			case hash == own.GetHash() && (majority || counts[hash] == len(replicas)):
				confirmed = own
				group.ConfirmDigest()
				metrics.Comparisons.Inc()
			case majority:
				m.fail(replica.Diverged(name, own.GetIndex()))
			}
		}
		if len(counts) > 1 && reported != own {
			reported = own
			metrics.Mismatches.Inc()
			m.logger.Error("the replicas of a group differ in their state", "group", name, "entry", own.GetIndex(), "hashes", counts)
		}
	}
}
