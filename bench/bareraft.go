package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/observe/load"
)

// Bare Raft is three processes that apply empty commands. The load runs inside
// the leader, so a round holds no trip from a client. Several clients' commands share an entry.
const bareRaftCommand = "bare-raft"

func (l *lab) bareRaft(clients int) arm {
	return arm{fmt.Sprintf("bare Raft, %d clients", clients), func(ctx context.Context) (s sample, err error) {
		self, err := os.Executable()
		if err != nil {
			return s, err
		}
		c, err := localcluster.New(localcluster.Options{Binary: self, Nodes: 3})
		if err != nil {
			return s, err
		}
		defer func() { err = errors.Join(err, c.Close()) }()
		for _, n := range c.Nodes {
			n.Args = []string{bareRaftCommand, n.Dir, n.Listen, strings.Join(c.Endpoints(), ","), strconv.Itoa(clients), l.duration.String()}
			if err := n.Start(); err != nil {
				return s, err
			}
		}
		var first *localcluster.Node
		select {
		case <-c.Nodes[0].Exited():
			first = c.Nodes[0]
		case <-c.Nodes[1].Exited():
			first = c.Nodes[1]
		case <-c.Nodes[2].Exited():
			first = c.Nodes[2]
		case <-ctx.Done():
			return s, ctx.Err()
		}
		if json.Unmarshal([]byte(first.LastWords()), &s.Reading) != nil {
			return s, errors.New(first.LastWords())
		}
		return s, nil
	}}
}

// serveBareRaft returns once it has led and measured.
func serveBareRaft(args []string) error {
	dir, self := args[0], args[1]
	clients, clientsErr := strconv.Atoi(args[3])
	duration, durationErr := time.ParseDuration(args[4])
	if err := errors.Join(clientsErr, durationErr, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	store, storeErr := raftboltdb.NewBoltStore(filepath.Join(dir, "log.db"))
	cache, cacheErr := raft.NewLogCache(512, store)
	transport, transportErr := raft.NewTCPTransport(self, nil, 3, 10*time.Second, io.Discard)
	if err := errors.Join(storeErr, cacheErr, transportErr); err != nil {
		return err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = raft.ServerID(self), io.Discard
	r, err := raft.NewRaft(config, &raft.MockFSM{}, cache, store, raft.NewInmemSnapshotStore(), transport)
	if err != nil {
		return err
	}
	var members raft.Configuration
	for address := range strings.SplitSeq(args[2], ",") {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(address), Address: raft.ServerAddress(address)})
	}
	if err := r.BootstrapCluster(members).Error(); err != nil {
		return err
	}
	<-r.LeaderCh()
	step := func(context.Context, *rand.Rand) error { return r.Apply(nil, 0).Error() }
	if clients > 1 {
		step = coalescing(r)
	}
	running := load.Start(context.Background(), clients, step)
	time.Sleep(warmUp)
	meter := running.Reset()
	time.Sleep(duration)
	if reading := meter.Read(); reading.Failure == nil {
		return json.NewEncoder(os.Stdout).Encode(reading)
	}
	return meter.Read().Failure
}

func coalescing(r *raft.Raft) load.Step {
	const entriesInFlight = 2
	waiting := make(chan chan error, 4096)
	for range entriesInFlight {
		go func() {
			for first := range waiting {
				batch := []chan error{first}
				for more := true; more; {
					select {
					case next := <-waiting:
						batch = append(batch, next)
					default:
						more = false
					}
				}
				err := r.Apply(nil, 0).Error()
				for _, done := range batch {
					done <- err
				}
			}
		}()
	}
	return func(context.Context, *rand.Rand) error {
		done := make(chan error, 1)
		waiting <- done
		return <-done
	}
}
