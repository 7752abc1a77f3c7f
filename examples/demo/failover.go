package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
)

const (
	accounts      = 8
	openingAmount = 1_000_000
	loadClients   = 64
	warmTransfers = 2000
)

func account(i int) string { return "acct/" + strconv.Itoa(i) }

type transfer struct {
	name     string
	from, to int
	amount   int64
}

// ledger is what the clients were told.
type ledger struct {
	mu        sync.Mutex
	committed int
	changes   [accounts]int64
	unknown   []transfer
}

func (l *ledger) note(t transfer, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, client.ErrUnknown) {
		l.unknown = append(l.unknown, t)
	} else if err == nil {
		l.committed++
		l.changes[t.from] -= t.amount
		l.changes[t.to] += t.amount
	}
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed
}

func (s *stage) failover(ctx context.Context) error {
	heading("Under load, the coordinator's leader gets SIGKILL")
	everyone, err := client.New(client.Config{Endpoints: s.Endpoints()})
	if err != nil {
		return err
	}
	defer everyone.Close()
	var deposits []client.Op
	for i := range accounts {
		deposits = append(deposits, client.Add(account(i), openingAmount))
	}
	if _, err := everyone.Do(ctx, deposits...); err != nil {
		return err
	}
	var told ledger
	victim, err := s.strike(ctx, everyone, &told)
	if err != nil {
		return err
	}
	if err := s.play(ctx, cue{args: []string{"status"}, pieces: []string{victim.Name + " (down)", "in doubt: 0"}}); err != nil {
		return err
	}
	if err := s.audit(ctx, everyone, &told); err != nil {
		return err
	}
	return s.rejoin(ctx, everyone, victim)
}

// strike kills the leader, and again if the kill happened to fall between two waves of transfers.
func (s *stage) strike(ctx context.Context, c *client.Client, told *ledger) (*localcluster.Node, error) {
	for {
		victim, err := s.Leader(ctx, c, route.Coordinator)
		if err != nil {
			return nil, err
		}
		killed, err := killUnderLoad(ctx, victim, told)
		if err != nil {
			return nil, err
		}
		if inDoubt, err := watchRecovery(ctx, c); err != nil {
			return nil, err
		} else if inDoubt > 0 {
			fmt.Printf("%d transactions were in doubt. The survivors settled them all in %.2f s.\n", inDoubt, time.Since(killed).Seconds())
			return victim, nil
		}
		fmt.Println("Nothing was in doubt at that moment. Once more:")
		if err := s.Start(ctx); err != nil {
			return nil, err
		}
	}
}

// killUnderLoad is the worst case: the node that dies also drives every
// transfer, and its clients give up, so nobody is left who knows of them.
func killUnderLoad(ctx context.Context, victim *localcluster.Node, told *ledger) (killed time.Time, err error) {
	c, err := client.New(client.Config{Endpoints: []string{victim.Listen}})
	if err != nil {
		return killed, err
	}
	defer c.Close()
	fmt.Printf("%d clients move money between %d accounts, all through %s, which leads the coordinator.\n", loadClients, accounts, victim.Name)
	goal := told.count() + warmTransfers
	load, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for id := range loadClients {
		clients.Go(func() {
			for n := 0; load.Err() == nil; n++ {
				t := transfer{fmt.Sprintf("load-%d-%d-%d", goal, id, n), rand.IntN(accounts), rand.IntN(accounts), 1 + rand.Int64N(9)}
				_, err := c.DoNamed(load, t.name, client.Add(account(t.from), -t.amount, client.Min(0)), client.Add(account(t.to), t.amount))
				told.note(t, err)
			}
		})
	}
	if err := localcluster.Until(ctx, func() error {
		if done := told.count(); done < goal {
			return fmt.Errorf("only %d transfers have committed", done)
		}
		return nil
	}); err != nil {
		return killed, err
	}
	fmt.Printf("$ kill -KILL %d    # %s, after %d transfers\n", victim.PID(), victim.Name, told.count())
	killed = time.Now()
	localcluster.Kill(victim)
	return killed, nil
}

// watchRecovery counts the transactions that it sees in doubt, until none is.
func watchRecovery(ctx context.Context, c *client.Client) (int, error) {
	inDoubt := map[string]bool{}
	err := localcluster.Until(ctx, func() error {
		list, err := c.Transactions(ctx)
		for _, t := range list.GetTransactions() {
			inDoubt[t.GetId()] = true
		}
		if len(list.GetTransactions()) > 0 || len(list.GetUnreachable()) > 0 {
			return fmt.Errorf("%d transactions are still in doubt", len(list.GetTransactions()))
		}
		return err
	})
	return len(inDoubt), err
}

// audit holds each balance, and so the total, to the outcomes.
func (s *stage) audit(ctx context.Context, c *client.Client, told *ledger) error {
	heading("The total is unchanged")
	before := told.committed
	for _, t := range told.unknown {
		if _, err := c.Outcome(ctx, t.name); err == nil {
			told.note(t, nil)
		} else if !errors.Is(err, client.ErrUnknown) {
			return err
		}
	}
	fmt.Printf("%d clients heard \"unknown\". By their names, %d of those transfers had committed.\n", len(told.unknown), told.committed-before)
	output, err := s.show(ctx, []string{"scan", "acct/"}, 0)
	if err != nil {
		return err
	}
	var total int64
	for i, line := range strings.Split(strings.TrimSpace(output), "\n") {
		_, text, _ := strings.Cut(line, "\t")
		balance, err := strconv.ParseInt(text, 10, 64)
		if err != nil || i >= accounts || balance != openingAmount+told.changes[i] {
			return fmt.Errorf("%q is not what the committed transfers add up to", line)
		}
		total += balance
	}
	if total != accounts*openingAmount {
		return fmt.Errorf("the total is %d, and was %d", total, accounts*openingAmount)
	}
	fmt.Printf("The total is %d as before, and each balance is what the %d commits add up to.\n", total, told.committed)
	return nil
}

func (s *stage) rejoin(ctx context.Context, c *client.Client, node *localcluster.Node) error {
	heading("The killed node rejoins")
	if err := s.Start(ctx); err != nil {
		return err
	}
	fmt.Printf("%s is now process %d.\n", node.Name, node.PID())
	if err := localcluster.Until(ctx, func() error {
		status, err := c.Status(ctx)
		return errors.Join(err, localcluster.CaughtUp(status))
	}); err != nil {
		return err
	}
	return s.play(ctx, cue{args: []string{"status"}, pieces: []string{"in doubt: 0"}},
		cue{append([]string{"--endpoints", node.Listen}, balances.args...), 0, balances.pieces})
}
