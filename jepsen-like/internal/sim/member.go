package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"path"
	"runtime"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// member is one process's replica of a group. It implements replica.Log.
type member struct {
	group      *group
	assignment *assignment
	process    *process
	life       context.Context // ends with the process, or when the node gives the replica up
	stop       context.CancelFunc
	machine    replica.Machine
	applied    int  // how many entries
	leading    bool // as far as it knows
	terms      replica.Leadership
	hint       string
	// inTerm is what its chores have been told.
	inTerm    bool
	termEnded time.Duration
	// listed has, by participant, how many commits there were when its chores last asked for a listing.
	listed map[string]uint64
	// holds counts the backups that keep entries back.
	holds int
	// froze has the lengths of the log at which they took its state.
	froze []int
	// led is the last time at which a majority followed it in a round.
	led time.Duration

	frozen      iter.Seq[*wire.Chunk] // a snapshot that is still to be written
	frozenIndex int
}

type snapshot struct {
	index int
	data  []byte
}

func (m *member) alive() bool { return m.life.Err() == nil }

// Leading implements replica.Log.
func (m *member) Leading() (leading bool) {
	m.group.cluster.locked(func() { leading = m.leading && m.alive() })
	return leading
}

// Leadership implements replica.Log.
func (m *member) Leadership() *replica.Leadership { return &m.terms }

// believe tells the chores a little later, as a real replica does. If their timers
// fell on the same instants as the group's, a seed would not replay.
func (m *member) believe(leading bool, leader string, l luck) {
	if leading || m.leading {
		time.AfterFunc(l.between(1, time.Millisecond), func() {
			m.group.cluster.locked(func() {
				m.inTerm, m.termEnded = m.leading && m.alive(), m.group.cluster.now()
				m.terms.Set(m.inTerm)
			})
		})
	}
	m.leading, m.hint = leading, leader
}

func (m *member) leader() (name string) {
	m.group.cluster.locked(func() { name = m.hint })
	return name
}

// Propose implements replica.Log.
func (m *member) Propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	c := m.group.cluster
	c.locked(func() {
		c.choreOf(ctx)
		if err := m.checkClaim(command); err != nil {
			c.fail("%v", err)
		}
	})
	if report := cmp.Or(command.GetSaga(), command.GetRunSaga().GetCommand()).GetReport(); report.GetJitter() != 0 {
		report.Jitter = c.dice.glance(fmt.Sprint("jitter ", report.GetTurn())).Uint32() | 1 // the runner's is no function of the seed
	}
	if !m.Leading() {
		return nil, replica.ErrNotLeader
	}
	data, err := replica.EncodeCommand(command)
	if err != nil {
		return nil, err
	}
	commands, err := replica.DecodeEntry(replica.SealEntry(data))
	if err != nil {
		return nil, err
	}
	e := &entry{command: commands[0]}
	if err := m.round(ctx, unordered(data, command.GetAudited() != nil || command.GetResolve() != nil), e); err != nil {
		return nil, err
	}
	return e.want, nil // catchUp has held this replica's own result against it
}

// Record implements replica.Log. Here each command takes a round of its own.
func (m *member) Record(ctx context.Context, commands []*wire.Command, _ bool) error {
	for _, command := range commands {
		if _, err := m.Propose(ctx, command); err != nil {
			return err
		}
	}
	return nil
}

// Hurry implements replica.Log.
func (*member) Hurry() {}

// ReadBarrier implements replica.Log.
func (m *member) ReadBarrier(ctx context.Context) error {
	m.group.cluster.locked(func() { m.group.cluster.choreOf(ctx) })
	if !m.Leading() {
		return replica.ErrNotLeader
	}
	_, caller, _, _ := runtime.Caller(1) // several chores begin a term with a barrier, at the same instant
	return m.round(ctx, []byte(path.Base(caller)), nil)
}

// round gets a majority's answer, to an entry unless that is nil, and then
// applies the log no further than it must. It goes on if the caller leaves.
func (m *member) round(ctx context.Context, about []byte, e *entry) error {
	g, c := m.group, m.group.cluster
	l := c.dice.roll(m.process.node.name+g.name, about)
	done := make(chan error, 1)
	c.mu.Lock()
	index, w := len(g.log), c.weather
	c.mu.Unlock()
	var arrive func()
	arrive = func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if e != nil && m.holds > 0 {
			time.AfterFunc(l.between(time.Millisecond, 20*time.Millisecond), arrive)
			return
		}
		if g.leader != m || !g.led() {
			if g.leader != m {
				c.counts[AskedDeposedLeader]++
			} else if e != nil {
				g.limbo = append(g.limbo, e)
			}
			time.AfterFunc(l.between(time.Millisecond, 500*time.Millisecond), func() { done <- replica.ErrNotLeader })
			return
		}
		if m.led = c.now(); e != nil {
			g.choose(e)
			index = len(g.log)
		}
		after(w.delay(l), func() { c.locked(func() { done <- m.finishRound(index, l.oneIn(w.loss)) }) })
	}
	after(w.delay(l), arrive)
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if e != nil {
			c.straggle(func() { <-done }) //nolint:errcheck // nobody is left to tell
		}
		return ctx.Err()
	}
}

func (m *member) finishRound(index int, lost bool) error {
	if lost || !m.alive() {
		return replica.ErrNotLeader
	}
	m.catchUp(index)
	return nil
}

func (m *member) catchUp(index int) {
	if index <= m.applied {
		return
	}
	g := m.group
	entries := g.log[m.applied:index]
	commands := make([]*wire.Command, len(entries))
	for i, e := range entries {
		commands[i] = e.command
	}
	results, err := m.machine.Apply(commands)
	if err != nil {
		g.cluster.fail("%s on %s stops: %v", g.name, m.process.node.name, err)
	}
	for i, result := range results {
		if !proto.Equal(result, entries[i].want) {
			g.cluster.fail("replicas differ: entry %d of %s gives {%v} on %s, and {%v} on a replica that was never restored",
				m.applied+i, g.name, result, m.process.node.name, entries[i].want)
		}
	}
	m.applied = index
}

// compact freezes the state now and then, and writes it out after later entries have applied.
func (m *member) compact(l luck) {
	if m.frozen == nil {
		if l.oneIn(25) && m.applied > m.assignment.snapshot.index {
			m.frozen, m.frozenIndex = m.machine.Snapshot(), m.applied
		}
		return
	}
	var data bytes.Buffer
	if _, err := replica.WriteSnapshot(&data, m.frozen); err != nil {
		m.group.cluster.fail("%s cannot write a snapshot: %v", m.group.name, err)
	}
	m.assignment.snapshot, m.frozen = snapshot{m.frozenIndex, data.Bytes()}, nil
}

func (m *member) restore(from snapshot) {
	if from.index == 0 {
		return
	}
	if err := replica.ReadSnapshot(bytes.NewReader(from.data), m.machine); err != nil {
		m.group.cluster.fail("%s cannot read a snapshot: %v", m.group.name, err)
	}
	m.applied = from.index
	m.group.cluster.counts[Restore]++
}
