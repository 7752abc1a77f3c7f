package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/pace"
)

// status is how a branch stands on one server, in the words of pg_xact_status.
type status string

const (
	absent     status = ""
	prepared   status = "in progress"
	committed  status = "committed"
	rolledBack status = "aborted"
)

// walRecord gives a branch a status. The zero branch and status make a heartbeat.
type walRecord struct {
	id     fsm.BranchID
	status status
	at     time.Duration
}

// instance is a database server that is or was a primary. A branch's xid is the
// number of its prepare record, so a new timeline gives lost xids out again.
type instance struct {
	name     string // another after each restart
	wal      []walRecord
	branches map[fsm.BranchID]status
	// forks holds, for each earlier timeline, how many of its records this one has.
	forks []int
	// shipped is how many records its standby had when that was last worked out.
	shipped int
	cut     bool // from its standby
}

// pair is one database: a primary, and a standby that has a prefix of its log.
type pair struct {
	identity string
	primary  *instance
	servers  map[string]*instance // by every name that they have had
	// deposed is the last primary, which takes writes on old connections until fencedAt.
	deposed  *instance
	fencedAt time.Duration
}

// replication is what a run's databases are set up for.
type replication struct {
	// synchronous means that a write is acknowledged only once the standby has it.
	synchronous bool
	lag         time.Duration
	// blind means that a promoted server does not tell where it forked.
	blind bool
}

// start makes a server the primary. As with MariaDB's server ids, another database's may have the same name.
func (p *pair) start(s *instance) {
	s.name = fmt.Sprintf("s%d", len(p.servers)+1)
	p.primary, p.servers[s.name] = s, s
}

// write returns the new record's number. It shows at once, whatever the standby has.
func (d *databases) write(s *instance, id fsm.BranchID, to status) int {
	s.wal, s.branches[id] = append(s.wal, walRecord{id, to, d.cluster.now()}), to
	return len(s.wal)
}

// ship brings the standby up to the present, and returns how many records it has.
func (d *databases) ship(s *instance) int {
	for !s.cut && s.shipped < len(s.wal) && s.wal[s.shipped].at+d.lag <= d.cluster.now() {
		s.shipped++
	}
	return s.shipped
}

func (d *databases) cutLink(s *instance) {
	d.ship(s)
	s.cut = true
}

// acknowledged waits for a record as its writer does. The caller does not hold the mutex.
func (d *databases) acknowledged(ctx context.Context, s *instance, record int) bool {
	done := !d.synchronous
	for pause := d.lag; !done && pace.Pause(ctx, pause); pause = 100 * time.Millisecond {
		d.cluster.locked(func() { done = d.ship(s) >= record })
	}
	return done
}

// promote replaces a primary by its standby, which gets a standby of its own at once.
func (d *databases) promote(p *pair, unfenced time.Duration) {
	old := p.primary
	d.cutLink(old)
	p.deposed, p.fencedAt = old, d.cluster.now()+unfenced
	p.start(&instance{wal: slices.Clone(old.wal[:old.shipped]), branches: map[fsm.BranchID]status{},
		forks: append(slices.Clip(old.forks), old.shipped), shipped: old.shipped})
	for _, record := range p.primary.wal {
		p.primary.branches[record.id] = record.status
	}
}

// connect returns the server that a caller's connection leads to.
func (d *databases) connect(p *pair, l luck) *instance {
	if d.cluster.now() < p.fencedAt && !l.oneIn(3) {
		return p.deposed
	}
	return p.primary
}

func (s *instance) statusOf(xid uint64) status {
	if xid == 0 || xid > uint64(len(s.wal)) || s.wal[xid-1].status != prepared {
		return absent
	}
	return s.branches[s.wal[xid-1].id]
}
