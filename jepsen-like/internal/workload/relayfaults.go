package workload

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

func relayFaults(broker *localnats.Server) []fault.Fault {
	harm := func(do func()) strike {
		return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
			if !broker.Running() {
				return fault.Effect{}, fmt.Errorf("nats-server exited by itself: %s", broker.Log())
			}
			do()
			scene.Hold(ctx)
			broker.Signal(syscall.SIGCONT)
			ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
			defer cancel()
			return fault.Effect{Target: broker.Name, Hit: true}, broker.Restart(ctx)
		}
	}
	return []fault.Fault{
		{Family: "broker", Name: "kill-broker", Lane: "broker", Strike: harm(broker.Kill)},
		{Family: "broker", Name: "pause-broker", Lane: "broker", Strike: harm(func() { broker.Signal(syscall.SIGSTOP) })},
		{Family: "relay", Name: "kill-relay", Lane: fault.Processes, Strike: killRelay},
	}
}

func killRelay(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
	list, err := scene.Observer.Relays(ctx)
	if alive := scene.Alive(); err != nil || alive != nil {
		return fault.Effect{Target: "found no relay"}, alive
	}
	node := scene.Node(list.GetRelays()[0].GetNode())
	localcluster.Kill(node)
	scene.Hold(ctx)
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	return fault.Effect{Target: node.Name + ", which runs the relays", Hit: true}, errors.Join(node.Start(), localcluster.Until(ctx, func() error {
		_, err := node.Digests(ctx) // it answers once the replicas are open
		return err
	}))
}
