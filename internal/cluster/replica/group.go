// Package replica runs one node's replica of one Raft group. It is the only
// package that knows hashicorp/raft, and fix.go lists where it corrects that.
//
// Invariants:
//   - A proposal that fails may still be applied. Callers send it again.
//   - After ReadBarrier, the local state holds all that anyone saw before the call.
//   - No entry counts toward a majority, here or on a peer, before it is synced: see store.
//   - Nothing that was stored is applied or sent before its checksum has been checked.
//   - A replica that cannot write its log or read an entry applies nothing
//     more, and reports that through Config.Fail.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

// Log is a group's log, as the code on its leader uses it.
type Log interface {
	// Propose logs a command and returns its result.
	Propose(context.Context, *wire.Command) (*wire.Result, error)
	// Record logs commands whose results nobody needs. Unless they are urgent,
	// they wait a little for others, to ride in their entry.
	Record(ctx context.Context, commands []*wire.Command, urgent bool) error
	// Hurry ends that wait.
	Hurry()
	// ReadBarrier makes the next read of the local state linearizable.
	ReadBarrier(context.Context) error
	// Leading is a guess: a leader learns late that it is deposed.
	Leading() bool
	// Leadership follows that guess, for WhileLeading.
	Leadership() *Leadership
}

// Errors of Propose and ReadBarrier.
var (
	ErrNotLeader = errors.New("this node does not lead the group")
	ErrBusy      = errors.New("the group's queue is full")
	ErrClosed    = errors.New("the node is shutting down")
)

// ErrDamaged matches an error after which a replica's stored data is of no use to this build.
var ErrDamaged = errors.New("damaged")

// ErrNoTrace matches damage that a later start would not find again.
var ErrNoTrace = errors.New("no trace")

type damage struct{ error }

func (d damage) Unwrap() []error { return []error{d.error, ErrDamaged} }

type traceless struct{ error }

func (t traceless) Unwrap() []error { return []error{t.error, ErrDamaged, ErrNoTrace} }

// Config describes a replica.
type Config struct {
	Group string
	// Since is that of this replica's Member.
	Since   uint64
	Machine Machine
	// Rows is from Disk.Rows, if the machine keeps its rows there.
	Rows    *storage.Store
	Network *Network
	// ElectionTimeout is the silence after which a follower stands for election.
	// The library checks at random intervals, so it takes one to three of these.
	ElectionTimeout time.Duration
	// SnapshotEntries is the most entries between two snapshots.
	SnapshotEntries int
	// PreferredLeader, if set, names the node that should lead if it can.
	PreferredLeader func() string
	Logger          *slog.Logger
	// Fail is told why the node has to stop. It must not block.
	Fail func(error)
}

// Group is a running replica. It implements Log.
type Group struct {
	config       Config
	self         Member
	raft         *raft.Raft
	store        *store
	transport    transport
	inbox        chan incoming
	lastBurst    time.Time     // for serve alone
	vacancy      *vacancy      // the same
	snapshotting chan struct{} // keeps an older snapshot of its own from finishing after a leader's; a mutex would stop a simulation's clock
	digest       atomic.Pointer[wire.Digest]
	inherited    atomic.Bool   // see wire.Digest
	started      chan struct{} // closed once raft is set
	applier      *applier
	proposals    proposals
	flight       flight
	quorum       *quorum
	ledTerm      atomic.Uint64 // the latest term in which an entry of this node's own applied
	leadership   Leadership
	laggards     laggards
	contacts     sync.Map // raft.ServerID to *contact
	steppedDown  atomic.Bool
	life         context.Context
	end          context.CancelFunc
	ending       sync.Mutex // keeps whileOpen from joining the workers once Close may wait for them
	workers      sync.WaitGroup
}

// entriesPerAppend, with the limits on an entry, bounds what the leader loads for one follower.
const entriesPerAppend = 16

// Open starts a replica from its log on the disk.
func Open(config Config) (*Group, error) {
	config.Logger = config.Logger.With("group", config.Group)
	g := &Group{config: config, started: make(chan struct{}), flight: flight{turn: make(chan struct{}, 1)}, snapshotting: make(chan struct{}, 1),
		proposals: proposals{wake: make(chan struct{}, 1)}}
	fail := func(err error) { config.Fail(fmt.Errorf("%s: %w", config.Group, err)) }
	g.self = Member{config.Network.self.Node, config.Network.self.Directory, config.Since}
	g.store = config.Network.disk.store(config.Group)
	err := g.store.recoverLog()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Group, err)
	}
	g.life, g.end = context.WithCancel(context.Background())
	g.store.replica.Store(g)
	g.applier = newApplier(config.Machine, config.SnapshotEntries, g.store.disk.sync, fail)
	g.applier.rows, g.applier.latest = config.Rows, g.store.snapshots.latest.Load
	if state, guardable := config.Machine.(interface{ guard(func(error) error) }); guardable {
		state.guard(g.applier.judge)
	}
	g.transport, g.inbox = transport{g, make(chan raft.RPC)}, make(chan incoming, inboxCalls)
	if g.raft, err = g.newRaft(g.settings()); err != nil {
		return nil, fmt.Errorf("%s: %w", config.Group, cmp.Or(g.applier.failure(), g.store.snapshots.unreadable, err))
	}
	g.store.running.Store(true)
	close(g.started)
	g.quorum = newQuorum(g)
	config.Network.groups.Store(config.Group, g)
	g.workers.Go(g.serve)
	g.workers.Go(g.dispatch)
	g.workers.Go(g.compact)
	g.workers.Go(g.hashStates)
	g.workers.Go(g.reportLeadership)
	if config.PreferredLeader != nil {
		g.workers.Go(g.transferToPreferred)
	}
	return g, nil
}

func (g *Group) settings() *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID = g.self.id()
	settings.HeartbeatTimeout = g.config.ElectionTimeout
	settings.ElectionTimeout = g.config.ElectionTimeout
	settings.LeaderLeaseTimeout = g.config.ElectionTimeout
	settings.CommitTimeout = g.config.ElectionTimeout / 4
	settings.MaxAppendEntries = entriesPerAppend
	settings.SnapshotThreshold = math.MaxUint64 // compact decides, by bytes too
	settings.TrailingLogs = minTrailingEntries
	settings.Logger = libraryLogger(g.config.Logger)
	settings.NoLegacyTelemetry = true
	return settings
}

// Leading implements Log.
func (g *Group) Leading() bool { return g.raft.State() == raft.Leader }

// Leadership implements Log.
func (g *Group) Leadership() *Leadership { return &g.leadership }

// leads is for the library's own goroutines, which start before Open has it.
func (g *Group) leads(term uint64) bool {
	<-g.started
	return g.Leading() && g.raft.CurrentTerm() == term
}

// alone reports whether it is the only voter, whose own write commits an entry.
func (g *Group) alone() bool {
	<-g.started
	return len(g.configuration().voters()) == 1
}

// Leader names the node that leads as far as this one knows, or is empty.
func (g *Group) Leader() string {
	_, id := g.raft.LeaderWithID()
	return memberOf(id).Node
}

// Err is set once the machine has failed to read a row or to apply an entry. Nothing that it says from then on may be passed on.
func (g *Group) Err() error { return g.applier.stateErr() }

// Applied is the index of the last entry handed to the state machine.
func (g *Group) Applied() uint64 { return g.raft.AppliedIndex() }

// Committed is the commit index. Unlike Applied, it has moved by the time that an entry's effects show.
func (g *Group) Committed() uint64 { return g.raft.CommitIndex() }

// reportLeadership may miss a signal of the library's, but never the last. Two
// in a row that say "leading" are two terms.
func (g *Group) reportLeadership() {
	defer g.leadership.Set(false)
	for {
		select {
		case leading := <-g.raft.LeaderCh():
			if g.leadership.Set(leading); leading {
				g.config.Logger.Info("leading", "term", g.raft.CurrentTerm())
			} else {
				g.config.Logger.Info("no longer leading")
			}
		case <-g.life.Done():
			return
		}
	}
}

// whileOpen does work on the disk before Close returns, or not at all. A reply needs that: the library's
// shutdown waits neither for a pipeline, nor for a transfer of leadership, nor for this package's own calls.
func (g *Group) whileOpen(work func() error) error {
	g.ending.Lock()
	if g.life.Err() != nil {
		g.ending.Unlock()
		return ErrClosed
	}
	g.workers.Add(1)
	g.ending.Unlock()
	defer g.workers.Done()
	return work()
}

// Close stops the replica. Unless its Network is closed, it waits for a snapshot that is on its way.
func (g *Group) Close() error {
	g.ending.Lock()
	g.end()
	g.ending.Unlock()
	g.config.Network.groups.Delete(g.config.Group)
	err := g.raft.Shutdown().Error()
	g.quorum.close()
	g.workers.Wait()
	return err
}
