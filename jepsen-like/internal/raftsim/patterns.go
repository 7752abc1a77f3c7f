package raftsim

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

var patterns = []pattern{
	{"late-reply", 3, lateReply},
	{"read-on-new-leader", 3, readOnNewLeader},
	{"read-on-slow-leader", 3, readOnSlowLeader},
	{"leader-cut-off", 3, leaderCutOff},
	{"late-seal", 3, lateSeal},
	{"deposed-by-heartbeat", 3, deposedByHeartbeat},
	{"late-snapshot", 3, lateSnapshot},
	{"loss-in-install", 3, lossInInstall},
	{"long-catch-up", 3, longCatchUp},
	{"unsynced-followers", 3, unsyncedFollowers},
	{"unsynced-leader", 3, unsyncedLeader},
	{"stalled-leader", 3, stalledLeader},
	{"stall-in-change", 3, stallInChange},
	{"blackout", 1, blackout},
}

// lateReply delivers the answers to a read's heartbeat when another leader has committed, and a second read waits.
func lateReply(s *scene) bool {
	s.net.hold(s.news)
	release := s.net.hold(func(p *packet) bool {
		return p.reply != nil && p.call.GetGroup() == s.g.name && p.to == s.leader.name && slices.Contains(s.far, p.from)
	})
	if !s.finish(s.read(s.leader)) || !s.usurp() || s.commit(s.g, s.near, electionTimeout) == nil {
		return false
	}
	unaware, read := s.leader.Leading(), s.read(s.leader)
	s.pause(s.latency)
	release()
	s.finish(read)
	return unaware
}

// readOnNewLeader reads from a leader that has just been elected, and has yet to apply the last acknowledged write.
func readOnNewLeader(s *scene) bool {
	s.pause(electionTimeout)
	if !s.finish(s.write(s.leader, 0)) {
		return false
	}
	s.net.cut(around(s.leader.name))
	for _, p := range s.processes(s.followers...) {
		p.applyDelay.Store(int64(electionTimeout / 4))
	}
	heir := s.leaderAmong(s.g, s.followers, electionLimit)
	if heir == nil {
		return false
	}
	behind := heir.machine.read().entries < s.g.ledger.length()
	return s.finish(s.read(heir)) && behind
}

// readOnSlowLeader reads from a leader whose followers have applied more than it has.
func readOnSlowLeader(s *scene) bool {
	s.leader.applyDelay.Store(int64(2 * electionTimeout))
	s.write(s.leader, 0)
	return s.await(2*electionTimeout, func() bool { return s.leader.machine.read().entries < s.g.ledger.length() }) && s.finish(s.read(s.leader))
}

// leaderCutOff breaks the leader's connections under an append, and refuses it new ones.
func leaderCutOff(s *scene) bool {
	s.write(s.leader, 0)
	s.pause(s.latency / 8)
	s.net.cut(around(s.leader.name))
	s.write(s.leader, 0)
	reached := s.goOnWith(s.followers...) != nil && s.resigns("it was cut off")
	s.pause(2 * electionTimeout) // its work has to end
	return reached
}

// lateSeal seals a frozen state when another leader has committed.
func lateSeal(s *scene) bool {
	var frozen *replica.Frozen
	if !s.finish(s.send(s.leader, func(ctx context.Context) (err error) { frozen, err = s.leader.Freeze(ctx); return err })) {
		return false
	}
	s.net.hold(around(s.leader.name))
	if s.goOnWith(s.followers...) == nil {
		return false
	}
	s.finish(s.send(s.leader, func(ctx context.Context) error { return s.seal(ctx, s.leader, frozen) }))
	return true
}

// deposedByHeartbeat lets a heartbeat be the leader's first news of its heir, while a write waits in its queue.
func deposedByHeartbeat(s *scene) bool {
	s.net.hold(func(p *packet) bool { return s.news(p) && !p.isHeartbeat() })
	if !s.usurp() {
		return false
	}
	write := s.write(s.leader, 0) // the transfer holds it back
	reached := s.await(electionTimeout/2, func() bool { return s.leader.Stats().Term > s.term })
	s.finish(write)
	return reached
}

// lateSnapshot delivers a snapshot to a follower that has had a second copy, and has acknowledged writes since.
func lateSnapshot(s *scene) bool {
	behind := s.g.on(s.far[0])
	reconnect := s.net.cut(around(behind.name))
	if !s.outrun() {
		return false
	}
	var first atomic.Pointer[wire.RaftCall]
	release := s.net.hold(func(p *packet) bool {
		if p.to != behind.name || !p.isCall(wire.RaftCall_SNAPSHOT) || p.call.GetGroup() != s.g.name {
			return false
		}
		return first.CompareAndSwap(nil, p.call) || first.Load() == p.call
	})
	reconnect()
	goal := s.g.ledger.length()
	if !s.await(settleLimit, func() bool { return behind.machine.read().entries >= goal }) || first.Load() == nil {
		return false
	}
	rejoin := s.net.cut(around(s.near...))
	if !s.finish(s.write(s.leader, 0)) {
		return false
	}
	s.pause(electionTimeout / 2)
	release()
	s.pause(s.latency)
	// That follower is now the only one of a majority to have the write.
	s.crash(loseNothing, append([]string{s.leader.name}, s.far[1:]...)...)
	rejoin()
	return s.goOnWith(append(s.near, behind.name)...) != nil
}

// lossInInstall takes the power from a deposed leader while it replaces its log, which has a stale end, by a snapshot.
func lossInInstall(s *scene) bool {
	deposed := s.leader
	reconnect := s.net.cut(around(deposed.name))
	s.write(deposed, 0)
	if s.leader = s.goOnWith(s.followers...); s.leader == nil || !s.outrun() {
		return false
	}
	before := deposed.machine.read()
	reconnect()
	reached := s.await(settleLimit, func() bool { return deposed.machine.read() != before })
	s.pause(s.dice.between(0, pick(s.dice, 0, 2*s.sync)))
	s.crash(loseSome, deposed.name)
	return reached
}

// longCatchUp has a follower miss more entries than one append carries.
func longCatchUp(s *scene) bool {
	s.net.cut(around(s.far...))
	for range 20 {
		if !s.finish(s.write(s.leader, 0)) {
			return false
		}
	}
	return true
}

// unsyncedFollowers takes the power from followers that have an entry only in memory, and goes on without the leader.
func unsyncedFollowers(s *scene) bool {
	for _, p := range s.processes(s.followers...) {
		p.drive.pace(stalled)
	}
	s.await(electionTimeout/2, s.write(s.leader, 0).ended.Load)
	s.crash(loseAll, s.names()...)
	s.start(s.followers...)
	return s.goOnWith(s.followers...) != nil
}

// unsyncedLeader takes the power from a leader that has an entry only in memory, and goes on without those who synced it.
func unsyncedLeader(s *scene) bool {
	s.net.cut(around(s.far...))
	s.leader.drive.pace(stalled)
	s.await(electionTimeout/2, s.write(s.leader, 0).ended.Load)
	s.crash(loseAll, append(s.near, s.leader.name)...)
	s.net.heal()
	s.start(s.leader.name)
	return s.goOnWith(append(s.far, s.leader.name)...) != nil
}

// stalledLeader stops the leader's disk, and nothing else.
func stalledLeader(s *scene) bool {
	s.leader.drive.pace(stalled)
	s.write(s.leader, 0)
	return s.resigns("its disk stalled") && s.goOnWith(s.followers...) != nil
}

// stallInChange stops the leader's disk just before it logs a change of members.
func stallInChange(s *scene) bool {
	s.leader.applyDelay.Store(int64(electionTimeout / 10)) // of the barrier that comes first
	committed := s.leader.Committed()
	s.changeMembers(s.g)
	if !s.await(electionTimeout, func() bool { return s.leader.Committed() > committed }) {
		return false
	}
	s.leader.drive.pace(stalled)
	s.pause(electionTimeout / 2)
	s.write(s.leader, 0)
	return s.resigns("its disk stalled in a change of members")
}

// blackout takes the power from every node: right after an acknowledgement, and then in the midst of a write.
func blackout(s *scene) bool {
	s.crash(loseAll, s.names()...)
	s.start(s.names()...)
	leader := s.goOnWith(s.g.voters()...)
	if leader == nil {
		return false
	}
	s.write(leader, 8*sectorBytes)
	writing := s.await(electionTimeout, func() bool { return leader.drive.unsynced() > 1 })
	s.crash(loseSome, s.names()...)
	return writing
}
