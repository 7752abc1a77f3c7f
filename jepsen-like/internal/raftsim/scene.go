package raftsim

import "slices"

// pattern steers a healthy group into one rare order of events, and reports whether it got there.
// Clients and the library's time-outs may get in its way, which is no anomaly.
type pattern struct {
	name   string
	voters int // the least that it needs
	steer  func(*scene) bool
}

// scene is a group as a pattern finds it.
type scene struct {
	*cluster
	g      *group
	leader *instance
	term   uint64
	// The followers, in two halves. Each makes a majority with the leader.
	followers, near, far []string
}

func (c *cluster) play(p pattern) bool {
	if !c.settle() {
		return false
	}
	g := pick(c.dice, c.groups...)
	c.dropRetired(g)
	voters := g.voters()
	leader := c.commit(g, voters, electionLimit)
	if leader == nil || len(voters) < p.voters || len(voters)%2 == 0 {
		return false
	}
	followers := shuffled(c.dice, slices.DeleteFunc(voters, func(node string) bool { return node == leader.name }))
	half := len(followers) / 2
	s := &scene{c, g, leader, leader.Stats().Term, followers, followers[:half:half], followers[half:]}
	c.tell("pattern %s on %s: %s leads term %d, with %v near and %v far", p.name, g.name, leader.name, s.term, s.near, s.far)
	if !p.steer(s) {
		return false
	}
	c.count(event(p.name))
	return true
}

// goOnWith requires a healthy majority to commit.
func (s *scene) goOnWith(nodes ...string) *instance {
	leader := s.commit(s.g, nodes, settleLimit)
	if leader == nil {
		s.report("%s: the healthy majority %v takes no write for %v: %s", s.g.name, nodes, settleLimit, s.g.describe())
	}
	return leader
}

// resigns requires the leader to give up its term within a few election time-outs.
func (s *scene) resigns(why string) bool {
	const limit = 5 * electionTimeout
	gone := s.await(limit, func() bool { return !s.leader.Leading() || s.leader.Stats().Term > s.term })
	if !gone {
		s.report("%s: %s still leads %v after %s", s.g.name, s.leader.name, limit, why)
	}
	return gone
}

// news matches what would tell the leader of a later term.
func (s *scene) news(p *packet) bool {
	return p.to == s.leader.name && p.call.GetGroup() == s.g.name && p.term() > s.term
}

// usurp has a near follower stand for election. A transfer takes less time than the leader needs to doubt itself.
func (s *scene) usurp() bool {
	heir := s.g.on(s.near[0])
	s.g.prefer(heir.name)
	return s.await(4*electionTimeout, func() bool { return heir.Stats().Term > s.term }) && s.leader.Leading()
}

// outrun commits until the logs of the running replicas no longer reach back to where they end now.
func (s *scene) outrun() bool {
	const trailing = 17 // the least that a replica keeps behind a snapshot
	for goal := s.g.ledger.length() + 2*max(s.snapshotEntries, trailing) + 2; s.g.ledger.length() < goal; {
		if !s.finish(s.write(s.leader, 0)) {
			return false
		}
	}
	return true
}
