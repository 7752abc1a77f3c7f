package replica

// Stats is how a replica stands, in its own view.
type Stats struct {
	// Term grows with each election. With pre-vote, a node that is cut off adds none.
	Term    uint64
	Applied uint64
	Leading bool
}

// Stats asks no other node.
func (g *Group) Stats() Stats {
	return Stats{Term: g.raft.CurrentTerm(), Applied: g.Applied(), Leading: g.Leading()}
}

// Machine is the replica's state. Without ReadBarrier it may be behind.
func (g *Group) Machine() Machine { return g.config.Machine }
