package explore

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// stage is how far a reader has got with taking its snapshot.
type stage uint8

const (
	idle stage = iota
	askingFirst
	askingSecond
	askingCoordinator
	holding
	draining
	fixing
	releasing
	given
)

// snapshotReader takes one snapshot, and then reads it at any replica, any number of times.
type snapshotReader struct {
	stage   stage
	owed    set    // the commits from before it began
	arrival uint64 // the clock of the shard that is picking a timestamp
	at      uint64
	mark    uint64
	cut     set // what its snapshot of the database has

	// Each is a state's number plus 1, or 0: of a former leader, and of a replica as it began a read that is still under way.
	deposed, begun [2]stateNumber
	served         set // the shards
	seen           [2]set
}

var snapshotOps = []*wire.Op{{Kind: wire.Op_GET, Key: snapshotKey}}

// question is a read that a shard begins in one state, and completes in another.
type question struct {
	shard        int
	begun, ended stateNumber
	at           uint64
}

type answer struct {
	outcome string
	seen    set
}

const served = "served"

func (s *snapshots) ask(q question) (answer, error) {
	if known, found := s.answers[q]; found {
		return known, nil
	}
	g := s.shards[q.shard]
	machine, err := g.restore(g.states[q.begun].snapshot)
	if err != nil {
		return answer{}, err
	}
	reading, result := machine.ReadAt(snapshotOps, shard.FootprintOf(snapshotOps), q.at, 0)
	if reading != nil {
		err = replica.ReadSnapshot(bytes.NewReader(g.states[q.ended].snapshot), replica.NewState(machine))
		result = reading.Step()
	}
	a := answer{outcome: served}
	switch {
	case result == nil:
		a.outcome = "ahead of the clock"
	case result.GetBlocked() != nil:
		a.outcome = "blocked"
	case result.GetTooOld():
		a.outcome = "too old"
	default:
		value, _ := strconv.Atoi(string(result.GetFound()[0].GetItems()[0].GetValue())) // a missing key is the empty set
		a.seen = set(value)
	}
	s.answers[q] = a
	s.outcomes[a.outcome]++
	return a, err
}

func (s *snapshots) read(w *snapshotWorld, index int, begun, ended stateNumber) error {
	r := &w.reader
	a, err := s.ask(question{index, begun, ended, r.at})
	if err != nil || a.outcome != served {
		return err
	}
	if r.served.has(1<<index) && r.seen[index] != a.seen {
		return fmt.Errorf("repeatable: %s has served the set %b at %d, and now %b", shardName(index), r.seen[index], r.at, a.seen)
	}
	r.served, r.seen[index] = r.served|1<<index, a.seen
	return nil
}

func at(stage stage) func(*snapshotWorld) bool {
	return func(w *snapshotWorld) bool { return w.reader.stage == stage }
}

func (s *snapshots) addReader() {
	s.add("the reader begins", at(idle), func(w *snapshotWorld) error {
		w.reader.stage, w.reader.owed = askingFirst, w.committed(math.MaxUint64)
		return nil
	})
	for index := range s.shards {
		s.addClock(index)
		s.addReads(index)
	}
	s.add("the coordinator tells its clock", at(askingCoordinator), func(w *snapshotWorld) error {
		if w.reader.stage, w.reader.at = given, max(w.reader.at, s.coordinator.states[w.coordinator].view); s.SQL {
			w.reader.stage = holding
		}
		return nil
	})
	if s.SQL {
		s.addCut()
	}
}

func (s *snapshots) addClock(index int) {
	clock := func(w *snapshotWorld) uint64 { return s.shards[index].states[w.shards[index]].view }
	s.add(shardName(index)+" tells its clock", at(askingFirst+stage(index)), func(w *snapshotWorld) error {
		r := &w.reader
		if s.Picks {
			r.arrival = cmp.Or(r.arrival, clock(w))
			if a, err := s.ask(question{index, w.shards[index], w.shards[index], r.arrival}); err != nil || a.outcome != served {
				return err
			}
		}
		if r.stage, r.arrival, r.at = r.stage+1, 0, max(r.at, clock(w)); s.Picks && r.stage == askingCoordinator {
			r.stage = given
		}
		return nil
	})
}

func (s *snapshots) addReads(index int) {
	name := shardName(index)
	s.add(name+" logs the snapshot's timestamp", at(given), func(w *snapshotWorld) error { return s.advance(w, index, w.reader.at, &wire.Advance{}) })
	s.add(name+" is read", at(given), func(w *snapshotWorld) error { return s.read(w, index, w.shards[index], w.shards[index]) })
	if s.Deposes {
		s.add(name+" elects a new leader", func(w *snapshotWorld) bool { return w.reader.deposed[index] == 0 }, func(w *snapshotWorld) error {
			w.reader.deposed[index] = w.shards[index] + 1
			return nil
		})
		s.add("the former leader of "+name+" is read", func(w *snapshotWorld) bool { return w.reader.stage == given && w.reader.deposed[index] != 0 },
			func(w *snapshotWorld) error {
				return s.read(w, index, w.reader.deposed[index]-1, w.reader.deposed[index]-1)
			})
	}
	if s.Cleans && index == 0 {
		s.add(name+" cleans up", nil, func(w *snapshotWorld) error { return s.advance(w, index, 0, &wire.Advance{Clean: true}) })
		s.add(name+" begins a long read", at(given), func(w *snapshotWorld) error { w.reader.begun[index] = w.shards[index] + 1; return nil })
		s.add(name+" completes it", func(w *snapshotWorld) bool { return w.reader.begun[index] != 0 },
			func(w *snapshotWorld) error { return s.read(w, index, w.reader.begun[index]-1, w.shards[index]) })
	}
}

// addCut has no gate, so any vote may come in the middle of the hold.
func (s *snapshots) addCut() {
	s.add("the reader holds the database", at(holding), func(w *snapshotWorld) error {
		answer, err := s.coordinate(w, &wire.Command{Kind: &wire.Command_Hold{Hold: &wire.Hold{Resources: []string{resource}}}})
		w.reader.stage, w.reader.mark = draining, answer.GetMark()
		return err
	})
	s.add("a listing has no commit left", func(w *snapshotWorld) bool {
		return w.reader.stage == draining && w.visible == w.committed(math.MaxUint64)
	},
		func(w *snapshotWorld) error { w.reader.stage = fixing; return nil })
	s.add("the reader fixes its snapshot there", at(fixing), func(w *snapshotWorld) error { w.reader.stage, w.reader.cut = releasing, w.visible; return nil })
	s.add("the reader releases the database", at(releasing), func(w *snapshotWorld) error {
		r := &w.reader
		answer, err := s.coordinate(w, &wire.Command{Kind: &wire.Command_Release{Release: &wire.Hold{Resources: []string{resource}, Mark: r.mark, Timestamp: r.at}}})
		if answer.GetTimestamp() == 0 {
			r.stage, r.mark, r.cut = holding, 0, 0
			s.outcomes["broken"]++
		} else {
			r.stage, r.at = given, answer.GetTimestamp()
		}
		return err
	})
}
