package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/node/faults"
)

// sqlStage has an account in each of two databases.
type sqlStage struct {
	stage
	sides []side
	// schema, if set, replaces the statements that make the account.
	schema []string
}

type side struct {
	localdb.Database
	product string
	url     string // with no password in it, so that it can be shown
}

func showSQL(ctx context.Context, base stage) error {
	s := &sqlStage{stage: base}
	return s.withDatabases(ctx, func(resources []string) error {
		return s.perform(ctx, "decree-node-faults", resources, s.start, s.commitAndAbort,
			s.killBoth("before the commit point", faults.AllPrepared, "order-18", 70, 130),
			s.killBoth("after the commit point", faults.Decided, "order-19", 40, 160))
	})
}

// withDatabases gives show the nodes' flags for them.
func (s *sqlStage) withDatabases(ctx context.Context, show func(resources []string) error) (err error) {
	heading("Two databases")
	var resources []string
	for i, name := range []string{"orders", "billing"} {
		server, startErr := localdb.Start(ctx, []api.Database{api.Database_postgres, api.Database_mysql}[i])
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		if err := s.open(ctx, server, name); err != nil {
			return err
		}
		resources = append(resources, "--resource", name+"="+s.sides[i].url)
	}
	return show(resources)
}

func (s *sqlStage) open(ctx context.Context, server *localdb.Server, name string) error {
	if s.schema == nil {
		s.schema = []string{"CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)", "INSERT INTO accounts VALUES (1, 100)"}
	}
	db, err := server.Create(ctx, name, s.schema...)
	if err != nil {
		return err
	}
	product, err := db.Product(ctx)
	variable := strings.ToUpper(name) + "_PASSWORD"
	s.sides = append(s.sides, side{db, product, fmt.Sprintf("%s://%s@%s/%s?password_env=%s", db.Kind, localdb.Admin, server.Address, name, variable)})
	fmt.Printf("%s is in %s, at %s. Its account 1 holds 100.\n", name, product, server.Address)
	return errors.Join(err, os.Setenv(variable, server.Password))
}

func (s *sqlStage) move(name string, amount int) []string {
	return []string{"txn", "--name", name, "--db", "orders=" + s.sides[0].url, "--db", "billing=" + s.sides[1].url,
		fmt.Sprintf("sql billing rows 1 UPDATE accounts SET balance = balance + %d WHERE id = 1", amount),
		fmt.Sprintf("sql orders rows 1 UPDATE accounts SET balance = balance - %d WHERE id = 1 AND balance >= %[1]d", amount)}
}

func (s *sqlStage) commitAndAbort(ctx context.Context) error {
	heading("A transfer commits in both; an overdraft in neither")
	if err := s.play(ctx, cue{args: s.move("order-16", 30), pieces: []string{"committed"}},
		cue{s.move("order-17", 500), exitAborted, []string{"affected 0 rows"}}); err != nil {
		return err
	}
	return s.expectBalances(ctx, 70, 130)
}

func (s *sqlStage) expectBalances(ctx context.Context, want ...int) error {
	return s.expectAccount(ctx, 1, want...)
}

// expectAccount waits for the rows' locks.
func (s *sqlStage) expectAccount(ctx context.Context, id int, want ...int) error {
	query := fmt.Sprintf("SELECT balance FROM accounts WHERE id = %d FOR UPDATE", id)
	for i, each := range s.sides {
		var balance int
		if err := each.QueryRowContext(ctx, query).Scan(&balance); err != nil {
			return err
		}
		if fmt.Printf("%s> %s: %d\n", each.Name, query, balance); balance != want[i] {
			return fmt.Errorf("%s should hold %d", each.Name, want[i])
		}
	}
	return nil
}

func (s *sqlStage) expectPrepared(ctx context.Context, want int) error {
	for _, each := range s.sides {
		ids, err := each.Prepared(ctx)
		if fmt.Printf("prepared in %s: %v\n", each.product, ids); err != nil || len(ids) != want {
			return errors.Join(err, fmt.Errorf("%s should have %d prepared", each.Name, want))
		}
	}
	return nil
}

func (s *sqlStage) killBoth(when string, step faults.Step, name string, balances ...int) func(context.Context) error {
	return func(ctx context.Context) error {
		heading("The application and the coordinator's leader get SIGKILL " + when)
		c, err := client.New(client.Config{Endpoints: s.Endpoints()})
		if err != nil {
			return err
		}
		defer c.Close()
		killed, err := s.killAt(ctx, c, step, name)
		if err == nil {
			err = s.expectPrepared(ctx, 1)
		}
		if err == nil {
			err = s.expectBalances(ctx, balances...)
		}
		if err != nil {
			return err
		}
		fmt.Printf("Both rows were free %.2f s after the kill, with the same outcome on both sides.\n", time.Since(killed).Seconds())
		if _, err := watchRecovery(ctx, c); err != nil {
			return err
		}
		return errors.Join(s.expectPrepared(ctx, 0), s.Start(ctx))
	}
}

func (s *sqlStage) killAt(ctx context.Context, c *client.Client, step faults.Step, name string) (killed time.Time, err error) {
	leader, err := s.Leader(ctx, c, route.Coordinator)
	if err != nil {
		return killed, err
	}
	trap, err := leader.Hold(ctx, step)
	if err != nil {
		return killed, err
	}
	defer trap.Release()
	application := s.command(ctx, append([]string{"--endpoints", leader.Listen}, s.move(name, 30)...))
	if err := application.Start(); err != nil {
		return killed, err
	}
	select {
	case <-trap.Reached:
	case <-ctx.Done():
	}
	fmt.Printf("$ kill -KILL %d %d    # the application, and %s\n", application.Process.Pid, leader.PID(), leader.Name)
	killed, err = time.Now(), application.Process.Kill()
	localcluster.Kill(leader)
	_ = application.Wait() // it reports the signal
	return killed, errors.Join(ctx.Err(), err)
}
