package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/internal/observe/load"
)

// etcd is three members. It borrows a cluster's layout: ports, directories and processes.
type etcd struct {
	*localcluster.Cluster
	client *clientv3.Client
}

// startEtcd has the members reach each other through a network, unless that is nil.
func (l *lab) startEtcd(ctx context.Context, between *network.Network) (_ *etcd, err error) {
	program, err := l.etcd()
	if err != nil {
		return nil, err
	}
	e := &etcd{}
	if e.Cluster, err = localcluster.New(localcluster.Options{Binary: program, Nodes: 3}); err != nil {
		return nil, err
	}
	var peers, advertised []string
	for _, n := range e.Nodes {
		address := n.Peer
		if between != nil {
			if address, err = proxyTo(between, n); err != nil {
				return nil, errors.Join(err, e.Cluster.Close())
			}
		}
		peers, advertised = append(peers, n.Name+"=http://"+address), append(advertised, address)
	}
	for i, n := range e.Nodes {
		n.Args = []string{"--name", n.Name, "--data-dir", n.Dir, "--log-level", "error", "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", "http://" + n.Listen, "--advertise-client-urls", "http://" + n.Listen,
			"--listen-peer-urls", "http://" + n.Peer, "--initial-advertise-peer-urls", "http://" + advertised[i]}
		err = errors.Join(err, n.Start())
	}
	if err == nil {
		e.client, err = clientv3.New(clientv3.Config{Endpoints: e.Endpoints(), Logger: zap.NewNop()})
	}
	if err != nil {
		return nil, errors.Join(err, e.Cluster.Close())
	}
	if _, err := e.leader(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *etcd) Close() error { return errors.Join(e.client.Close(), e.Cluster.Close()) }

func (e *etcd) leader(ctx context.Context) (leader *localcluster.Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = localcluster.Until(ctx, func() error {
		for _, leader = range e.Nodes {
			if status, err := e.client.Status(ctx, leader.Listen); err == nil && status.Leader == status.Header.GetMemberId() {
				return nil
			}
		}
		return errors.New("etcd has no leader")
	})
	return leader, err
}

func etcdKey(account int) string { return "bench-abcdef/{0}" + strconv.Itoa(account) } // as long as Decree's

func (e *etcd) fill(ctx context.Context, keys int, value string) error {
	const batch = 128 // etcd's limit
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(32)
	for first := 0; first < keys; first += batch {
		all.Go(func() error {
			var ops []clientv3.Op
			for i := first; i < min(first+batch, keys); i++ {
				ops = append(ops, clientv3.OpPut(etcdKey(i), value))
			}
			_, err := e.client.Txn(ctx).Then(ops...).Commit()
			return err
		})
	}
	return all.Wait()
}

func (e *etcd) pids() (pids []int) {
	for _, node := range e.Nodes {
		pids = append(pids, node.PID())
	}
	return pids
}

func (l *lab) openEtcd(accounts int) opener {
	return func(ctx context.Context) (*subject, error) {
		e, err := l.startEtcd(ctx, nil)
		if err != nil {
			return nil, err
		}
		return e.open(ctx, accounts)
	}
}

// open fills the accounts. If that fails, it stops the members.
func (e *etcd) open(ctx context.Context, accounts int) (*subject, error) {
	if err := e.fill(ctx, accounts, strconv.Itoa(load.OpeningBalance)); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return &subject{pids: e.pids(), close: e.Close,
		step: func(ctx context.Context, random *rand.Rand) error {
			from := random.IntN(accounts)
			return e.transfer(ctx, etcdKey(from), etcdKey((from+1+random.IntN(accounts-1))%accounts), load.Amount(random))
		},
		audit: func(ctx context.Context) error {
			all, err := e.client.Get(ctx, "bench-", clientv3.WithPrefix())
			if err != nil {
				return err
			}
			var balances []string
			for _, kv := range all.Kvs {
				balances = append(balances, string(kv.GetValue()))
			}
			return load.AddsUp(balances, accounts)
		},
		killLeader: func(ctx context.Context) error {
			leader, err := e.leader(ctx)
			if err == nil {
				leader.Signal(syscall.SIGKILL)
			}
			return err
		},
	}, nil
}

// transfer reads both accounts in one request, and then swaps both, reading again in the else branch.
func (e *etcd) transfer(ctx context.Context, from, to string, amount int64) error {
	reads := []clientv3.Op{clientv3.OpGet(from), clientv3.OpGet(to)}
	response, err := e.client.Txn(ctx).Then(reads...).Commit()
	for first := true; err == nil && (first || !response.Succeeded); first = false {
		var unchanged []clientv3.Cmp
		var values []string
		for _, each := range response.Responses {
			kv := each.GetResponseRange().GetKvs()[0]
			unchanged = append(unchanged, clientv3.Compare(clientv3.ModRevision(string(kv.GetKey())), "=", kv.GetModRevision()))
			values = append(values, string(kv.GetValue()))
		}
		if values[0], values[1], err = move(values[0], values[1], amount); err == nil {
			response, err = e.client.Txn(ctx).If(unchanged...).Then(clientv3.OpPut(from, values[0]), clientv3.OpPut(to, values[1])).Else(reads...).Commit()
		}
	}
	return err
}
