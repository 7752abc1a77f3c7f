package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/grpc"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"google.golang.org/protobuf/proto"
)

// A node hears of a later roster from its replica of the coordinator, or from any
// peer: each is one that the coordinator has committed. It writes the roster down
// before it acts on it, and so never goes back to an earlier one.
const (
	ownRosterPoll  = 50 * time.Millisecond
	peerRosterPoll = 500 * time.Millisecond
)

var (
	errUnknownNode = errors.New("this node knows no such member")
	// errRemoved ends a node that has done all it had to.
	errRemoved = errors.New("this node has been removed from the cluster")
)

// peer is another member.
type peer struct {
	*route.Peer
	stop context.CancelFunc
}

// standing returns nil if a roster has a directory as its member.
func standing(r *wire.Roster, identity *wire.Identity, path string) error {
	switch self := roster.Member(r, identity.GetNode()); {
	case self == nil:
		return fmt.Errorf("%w, and its data directory %s can be deleted", errRemoved, path)
	case self.GetDirectory() != identity.GetDirectory():
		return fmt.Errorf("%s has been replaced, and the data directory %s is no longer its own; "+
			"if the replacement has not been started elsewhere, empty the directory and start again", identity.GetNode(), path)
	default:
		return nil
	}
}

func (m *member) followCoordinator() {
	for pace.Pause(m.life, ownRosterPoll) {
		if state := m.coordinatorState(); state != nil {
			var latest *wire.Roster
			var cluster string
			if state.View(func(s coordinator.Machine) { latest, cluster = s.Roster() }); cluster == m.cluster {
				m.learn(latest)
			}
		}
	}
}

// catchUp asks the coordinator itself whenever a group has refused a call for the layout that it went by.
func (m *member) catchUp() {
	for {
		select {
		case <-m.router.Stale():
		case <-m.life.Done():
			return
		}
		asking, cancel := context.WithTimeout(m.life, introduceTimeout)
		latest, _ := membership.Latest(asking, m.router) // or else the caller comes again
		cancel()
		m.learn(latest)
	}
}

func (m *member) followPeer(ctx context.Context, conn *grpc.ClientConn) {
	for theirs := (*wire.Introduction)(nil); pace.Pause(ctx, peerRosterPoll); {
		own := m.dir.identity.Load()
		request := &wire.IntroduceRequest{RosterAfter: own.GetRoster().GetVersion()}
		if version := theirs.GetRosterVersion(); version != 0 && version < request.GetRosterAfter() {
			request.Caller = own
		}
		asking, cancel := context.WithTimeout(ctx, introduceTimeout)
		theirs, _ = wire.NewFoundingClient(conn).Introduce(asking, request)
		cancel()
		m.hear(theirs.GetIdentity())
	}
}

// hear takes another node's roster, if that is of this cluster.
func (m *member) hear(other *wire.Identity) {
	if other.GetBootstrapped() && other.GetClusterConfig().GetCluster() == m.cluster && wellFormed(other) {
		m.learn(other.GetRoster())
	}
}

// announce has the roster show the address that this node was started with.
func (m *member) announce(address string) {
	self := &wire.Member{Node: m.node, Directory: m.dir.identity.Load().GetDirectory(), Address: address}
	for m.life.Err() == nil {
		ctx, cancel := context.WithTimeout(m.life, introduceTimeout)
		latest, err := membership.Announce(ctx, m.router, self)
		if cancel(); err == nil {
			m.learn(latest)
			return
		}
	}
}

// learn acts on a roster, unless it knows a later one.
func (m *member) learn(latest *wire.Roster) {
	if latest.GetVersion() > m.dir.identity.Load().GetRoster().GetVersion() {
		if err := m.adopt(latest); err != nil {
			m.fail(err)
		}
	}
}

func (m *member) adopt(latest *wire.Roster) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	switch known := m.dir.identity.Load().GetRoster().GetVersion(); {
	case m.life.Err() != nil || latest.GetVersion() < known:
		return nil
	case latest.GetVersion() > known:
		if err := m.dir.update(func(identity *wire.Identity) { identity.Roster = latest }); err != nil {
			return err
		}
	}
	if err := errors.Join(m.keepNote(latest), standing(latest, m.dir.identity.Load(), m.dir.path)); err != nil {
		return err
	}
	if err := m.connect(latest); err != nil {
		return err
	}
	for group := range m.dir.identity.Load().GetAssignments() {
		if roster.ReplicaSet(latest, group) == nil {
			if err := m.giveUp(group); err != nil {
				return err
			}
		}
	}
	for _, replicaSet := range latest.GetGroups() {
		if err := m.host(replicaSet); err != nil {
			return err
		}
	}
	return nil
}

// connect keeps a way open to each member, and routes calls by the roster.
func (m *member) connect(latest *wire.Roster) error {
	old, peers, nodes := *m.peers.Load(), map[string]*peer{}, map[string]route.Node{m.node: m}
	for _, member := range latest.GetMembers() {
		name := member.GetNode()
		if name == m.node {
			continue
		}
		if peers[name] = old[name]; peers[name] == nil {
			conn, err := m.dialer.connect(name)
			if err != nil {
				return err
			}
			ctx, stop := context.WithCancel(m.life)
			// By the time that it is given up, its groups have elected others.
			p := &peer{route.NewPeer(wire.NewPeerClient(conn), 2*m.config.ElectionTimeout, m.logger.With("peer", name)), stop}
			m.workers.Go(func() { p.Run(ctx) })
			m.workers.Go(func() {
				defer conn.Close()
				m.followPeer(ctx, conn)
			})
			peers[name] = p
		}
		nodes[name] = peers[name]
	}
	m.peers.Store(&peers)
	m.router.Reroute(latest, nodes)
	for name, p := range old {
		if peers[name] == nil {
			p.stop()
		}
	}
	return nil
}

// host runs the replica of a group that is assigned to this directory, or none.
func (m *member) host(replicaSet *wire.ReplicaSet) error {
	group, assignment := replicaSet.GetGroup(), roster.AssignmentOf(roster.Assignments(replicaSet), m.dir.identity.Load().GetDirectory())
	since, held := m.dir.identity.Load().GetAssignments()[group]
	if held && (assignment == nil || assignment.GetSince() != since) {
		if err := m.giveUp(group); err != nil {
			return err
		}
		held = false
	}
	if assignment == nil || (*m.hosted.Load())[group] != nil {
		return nil
	}
	if !held {
		// Once the assignment is written down, its log must never be made anew.
		if err := m.addLog(replicaSet, assignment); err != nil {
			return err
		}
		if err := m.dir.update(func(identity *wire.Identity) { hold(identity, group, assignment.GetSince()) }); err != nil {
			return err
		}
		m.logger.Info("taking a replica", "group", group)
	}
	h, err := m.open(group, assignment.GetSince())
	if err == nil {
		all := maps.Clone(*m.hosted.Load())
		all[group] = h
		m.hosted.Store(&all)
	}
	return err
}

func (m *member) addLog(replicaSet *wire.ReplicaSet, assignment *wire.Assignment) error {
	if founders := replicaSet.GetFounders(); proto.Equal(roster.AssignmentOf(founders, assignment.GetDirectory()), assignment) {
		return m.disk.Found(replicaSet.GetGroup(), assignment.GetSince(), membership.Members(founders), roster.Slotless(m.cluster))
	}
	return m.disk.Add(replicaSet.GetGroup(), assignment.GetSince())
}

func (m *member) giveUp(group string) error {
	all := maps.Clone(*m.hosted.Load())
	if h := all[group]; h != nil {
		delete(all, group)
		m.hosted.Store(&all)
		if err := h.close(); err != nil {
			return err
		}
	}
	m.logger.Info("giving a replica up", "group", group)
	return m.disk.Drop(group, func() error {
		return m.dir.update(func(identity *wire.Identity) { delete(identity.Assignments, group) })
	})
}
