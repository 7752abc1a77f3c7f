package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	failoverClients = 32
	// impatience is how long a client waits before it starts another transfer. etcd
	// drops a proposal that meets an election, and would say so only after 7 s.
	impatience = 100 * time.Millisecond
	// backAtWork is the commits after which a system counts as having recovered.
	backAtWork   = 500
	recoveryTime = time.Minute
	// aftermath is measured in any case, since leaders move on after an election.
	aftermath = 2 * time.Second
)

func pauseAfterKill(name string, open opener) arm {
	return arm{name + "'s pause", func(ctx context.Context) (sample, error) {
		return with(ctx, open, func(s *subject) (sample, error) {
			running := load.Start(ctx, failoverClients, func(ctx context.Context, random *rand.Rand) error {
				ctx, cancel := context.WithTimeout(ctx, impatience)
				defer cancel()
				return s.step(ctx, random)
			})
			defer running.Stop()
			pace.Pause(ctx, warmUp/2)
			meter := running.Reset()
			if err := s.killLeader(ctx); err != nil {
				return sample{}, err
			}
			ctx, cancel := context.WithTimeout(ctx, recoveryTime)
			defer cancel()
			before := meter.Read().Done
			pace.Pause(ctx, aftermath)
			err := localcluster.Until(ctx, func() error {
				if r := meter.Read(); r.Done < before+backAtWork {
					return fmt.Errorf("it has not recovered: %w", r.Failure)
				}
				return nil
			})
			return sample{Reading: meter.Read(), Time: meter.Read().Pause}, err
		})
	}}
}

// stranded is a system whose clients can all be made to use one node.
type stranded struct {
	*subject
	decree *decree
	stepOn func(*client.Client) load.Step
	// locked reports whether a lock may still be held.
	locked func(context.Context) (bool, error)
}

func (l *lab) openStrandedShards(ctx context.Context) (stranded, error) {
	d, err := l.startGathered(ctx, shape{accounts: 1000})
	if err != nil {
		return stranded{}, err
	}
	return stranded{d.subject(nil), d,
		func(c *client.Client) load.Step { return payments(2, 2)(&decree{client: c, bank: d.bank}) },
		func(ctx context.Context) (bool, error) {
			list, err := d.client.Transactions(ctx)
			return len(list.GetTransactions())+len(list.GetUnreachable()) > 0, err
		}}, nil
}

func (l *lab) openStrandedPostgres(ctx context.Context) (stranded, error) {
	d, p, s, err := l.startAtomic(ctx, withoutStandby)
	if err != nil {
		return stranded{}, err
	}
	return stranded{s, d, p.atomic, func(ctx context.Context) (locked bool, err error) {
		for _, pool := range p.pools {
			if !locked && err == nil {
				err = pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_prepared_xacts)").Scan(&locked)
			}
		}
		return locked, err
	}}, nil
}

// locksAfterKill is the worst case: the coordinator's leader drives every transaction, and its clients end with it.
func (l *lab) locksAfterKill(name string, open func(context.Context) (stranded, error)) arm {
	return arm{"locks on " + name, func(ctx context.Context) (sample, error) {
		var s stranded
		return with(ctx, func(ctx context.Context) (_ *subject, err error) {
			s, err = open(ctx)
			return s.subject, err
		}, func(*subject) (sample, error) { return s.strike(ctx) })
	}}
}

func (s stranded) strike(ctx context.Context) (sample, error) {
	leader, err := s.decree.Leader(ctx, s.decree.client, route.Coordinator)
	if err != nil {
		return sample{}, err
	}
	c, err := client.New(client.Config{Endpoints: []string{leader.Listen}})
	if err != nil {
		return sample{}, err
	}
	defer c.Close()
	living, die := context.WithCancel(ctx)
	running := load.Start(living, failoverClients, s.stepOn(c))
	pace.Pause(ctx, warmUp/2)
	killed := time.Now()
	localcluster.Kill(leader)
	pace.Pause(ctx, impatience) // so that their votes may have been sent, and they cannot clean up
	die()
	running.Stop()

	ctx, cancel := context.WithTimeout(ctx, recoveryTime)
	defer cancel()
	looks := 0
	err = localcluster.Until(ctx, func() error {
		looks++
		if locked, err := s.locked(ctx); locked || err != nil {
			return errors.Join(err, errors.New("locks are held"))
		}
		return nil
	})
	if err == nil && looks == 1 {
		fmt.Fprint(os.Stderr, "nothing was in doubt, so once more; ")
		if err := s.decree.Start(ctx); err != nil {
			return sample{}, err
		}
		return s.strike(ctx)
	}
	return sample{Time: time.Since(killed)}, err
}
