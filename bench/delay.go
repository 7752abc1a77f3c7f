package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
)

const (
	// oneWay is the delay between any two nodes. Clients have none.
	oneWay = 10 * time.Millisecond
	// distantAccounts are enough for few conflicts, and open soon over the delay.
	distantAccounts = 20_000
)

var roundTrips = metric{"%.2f", " round trips", func(s sample) float64 { return float64(s.P50) / float64(2*oneWay) }, true}

// delay counts the round trips that a commit takes, for a client at the leaders' node.
func (l *lab) delay(ctx context.Context) error {
	rows := l.delayRows()
	for _, clients := range []int{1, 64} {
		rows = append(rows, row{label: fmt.Sprintf("etcd's transfer, %s", clientCount(clients)), metric: roundTrips,
			own: l.steady("etcd, with the delay", clients, distant(l.openDistantEtcd))})
	}
	return l.compare(ctx, l.rounds, "Peer", rows...)
}

// quickDelay is Decree alone, for tuning.
func (l *lab) quickDelay(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "Peer", l.delayRows()...)
}

func (l *lab) delayRows() (rows []row) {
	for _, each := range []struct {
		clients int
		goal    float64
	}{{1, 1.3}, {64, 1.8}} {
		add := func(label string, w work, goal float64) {
			rows = append(rows, row{label: label + ", " + clientCount(each.clients), metric: roundTrips, goal: goal,
				own: l.steady(label+", with the delay", each.clients, distant(l.openDistantDecree(w)))})
		}
		add("Across shards", payments(2, 2), each.goal)
		add("Across shards, named", namedPayments, each.goal)
		add("One shard", payments(2, 1), 0)
	}
	return rows
}

func clientCount(clients int) string {
	if clients == 1 {
		return "one client"
	}
	return fmt.Sprint(clients, " clients")
}

type distantOpener func(context.Context, *network.Network) (*subject, error)

// distant gives a system a network with the delay, for as long as it runs.
func distant(open distantOpener) opener {
	return func(ctx context.Context) (*subject, error) {
		between := network.New()
		between.Latency = oneWay
		s, err := open(ctx, between)
		if err != nil {
			return nil, errors.Join(err, between.Close())
		}
		stop := s.close
		s.close = func() error { return errors.Join(stop(), between.Close()) }
		return s, nil
	}
}

func proxyTo(between *network.Network, to *localcluster.Node) (string, error) {
	address, err := between.Proxy(network.Path{To: to.Name}, "127.0.0.1:0", to.Peer)
	if err != nil {
		return "", err
	}
	return address.String(), nil
}

func (l *lab) openDistantDecree(w work) distantOpener {
	return func(ctx context.Context, between *network.Network) (*subject, error) {
		d, err := l.startDecree(ctx, shape{accounts: distantAccounts, via: func(_, to *localcluster.Node) (string, error) { return proxyTo(between, to) }})
		if err != nil {
			return nil, err
		}
		leader, err := d.soleLeader(ctx)
		var near *client.Client
		if err == nil {
			near, err = client.New(client.Config{Endpoints: []string{leader.Listen}})
		}
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
		s := d.subject(w(&decree{client: near, bank: d.bank.Through(near)}))
		s.close = func() error { return errors.Join(near.Close(), d.Close()) }
		return s, nil
	}
}

// startGathered is startDecree, and waits until one node leads every group.
func (l *lab) startGathered(ctx context.Context, s shape) (*decree, error) {
	d, err := l.startDecree(ctx, s)
	if err != nil {
		return nil, err
	}
	if _, err := d.soleLeader(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// soleLeader waits until one node leads every group.
func (d *decree) soleLeader(ctx context.Context) (leader *localcluster.Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = localcluster.Until(ctx, func() error {
		status, err := d.client.Status(ctx)
		for i, group := range status.GetGroups() {
			if i == 0 {
				leader = d.Node(group.GetLeader())
			}
			if leader == nil || group.GetLeader() != leader.Name {
				return fmt.Errorf("%s is not led where the others are", group.GetName())
			}
		}
		return err
	})
	return leader, err
}

func (l *lab) openDistantEtcd(ctx context.Context, between *network.Network) (*subject, error) {
	e, err := l.startEtcd(ctx, between)
	if err != nil {
		return nil, err
	}
	leader, err := e.leader(ctx)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.client.SetEndpoints(leader.Listen)
	return e.open(ctx, distantAccounts)
}
