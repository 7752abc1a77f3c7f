package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

// witnessWait, in election time-outs, is how long a node that starts waits for peers that do not answer.
const witnessWait = 2.5

// witnessesOf returns this node's records of another's directory. It reads the file, so that a node which is starting can answer too.
func (d *dataDir) witnessesOf(directory string) ([]*wire.Witness, error) {
	if directory == "" {
		return nil, nil
	}
	records, err := witness.Read(d.logs())
	return slices.DeleteFunc(records, func(record *wire.Witness) bool { return record.GetDirectory() != directory }), err
}

// hearWitnesses asks every peer whether this directory has gone back in time, before a replica runs.
// The replicas would be told too, but might by then have elected a leader with peers that know no better.
// It also returns the highest feature level that a roster shows.
func (m *member) hearWitnesses(ctx context.Context) (level uint32, _ error) {
	peers, err := m.dialer.connectOthers(m.node)
	defer closeAll(peers)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(witnessWait*float64(m.config.ElectionTimeout)))
	defer cancel()
	me := m.dir.identity.Load()
	level = roster.Level(me.GetRoster())
	var mu sync.Mutex
	var calls sync.WaitGroup
	for name, conn := range peers {
		calls.Go(func() {
			request := &wire.IntroduceRequest{RosterAfter: me.GetRoster().GetVersion(), WitnessesOf: me.GetDirectory()}
			answer, _ := wire.NewFoundingClient(conn).Introduce(ctx, request, grpc.WaitForReady(true))
			mu.Lock()
			defer mu.Unlock()
			level = max(level, roster.Level(answer.GetIdentity().GetRoster()))
			for _, record := range answer.GetWitnesses() {
				if err == nil && !givenUp(me, record) {
					err = m.disk.Confront(name, record)
				}
			}
			if err != nil {
				cancel()
			}
		})
	}
	calls.Wait()
	return level, err
}

// givenUp reports whether a directory knows of a replica, and that it is no longer to run it.
func givenUp(me *wire.Identity, record *wire.Witness) bool {
	present := roster.AssignmentOf(roster.Assignments(roster.ReplicaSet(me.GetRoster(), record.GetGroup())), me.GetDirectory())
	return record.GetSince() <= me.GetRoster().GetVersion() && (present == nil || present.GetSince() != record.GetSince())
}
