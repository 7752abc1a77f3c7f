package replica

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// farAway is the round trip from which it pays to send an entry before the last is answered.
	// Below it a second entry would mostly wait for the first's sync, and fewer commands would share each.
	farAway = 4 * time.Millisecond
	// distanceMemory is how soon a route that has got longer is noticed.
	distanceMemory = 30 * time.Second
)

// distance is the shortest recent round trip of a link. Load makes most of them longer, but not that one.
type distance struct {
	mu       sync.Mutex
	shortest time.Duration
	measured time.Time
}

func (d *distance) note(sent time.Time) {
	now := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if trip := now.Sub(sent); trip <= d.shortest || now.Sub(d.measured) > distanceMemory {
		d.shortest, d.measured = trip, now
	}
}

// distanceTo is unknown while a peer is out of reach.
func (n *Network) distanceTo(peer Member) (_ time.Duration, known bool) {
	n.mu.Lock()
	l := n.links[lane{to: peer.process()}]
	n.mu.Unlock()
	if l == nil || l.Life.Err() != nil {
		return 0, false
	}
	l.distance.mu.Lock()
	defer l.distance.mu.Unlock()
	return l.distance.shortest, !l.distance.measured.IsZero()
}

// distanceToMajority is the least time that an entry takes, or 0 if that is unknown.
func (g *Group) distanceToMajority() time.Duration {
	const unknown = math.MaxInt64
	trips := make([]time.Duration, 1, 8) // its own vote takes none
	for _, id := range g.configuration().voters() {
		if voter := memberOf(id); voter != g.self {
			trip, known := g.config.Network.distanceTo(voter)
			if !known {
				trip = unknown
			}
			trips = append(trips, trip)
		}
	}
	if slices.Sort(trips); trips[len(trips)/2] == unknown {
		return 0
	}
	return trips[len(trips)/2]
}
