package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
)

// sdkStage adds a shop that is written in another language.
type sdkStage struct {
	workflowStage
	// shop is its command line, from the top of the checkout.
	shop []string
}

// application is a process of the shop. What it has printed may be read once it has ended.
type application struct {
	*exec.Cmd
	printed bytes.Buffer
}

func showSDK(shop ...string) func(context.Context, stage) error {
	return func(ctx context.Context, base stage) error {
		s := &sdkStage{shop: shop}
		s.stage = base
		s.schema = []string{"CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0))", "INSERT INTO accounts VALUES (1, 100), (2, 100)"}
		return s.withDatabases(ctx, func(resources []string) error {
			return s.perform(ctx, "decree-node-faults", resources, s.createTables, s.start, s.connected(s.transfer, s.killBeforeCommit, s.killAfterCommit, s.killItsWorker))
		})
	}
}

func (s *sdkStage) createTables(ctx context.Context) error {
	err := errors.Join(barrier.Postgres(s.sides[0].DB).CreateTable(ctx), barrier.MySQL(s.sides[1].DB).CreateTable(ctx))
	for i, table := range []outbox.Outbox{outbox.Postgres, outbox.MySQL} {
		for _, statement := range table.DDL() {
			if err == nil {
				_, err = s.sides[i].ExecContext(ctx, statement)
			}
		}
	}
	return err
}

// leaderFirst lists the nodes' HTTP ports, so that an application begins at the leading node.
func (s *workflowStage) leaderFirst(ctx context.Context) (string, error) {
	leader, err := s.Leader(ctx, s.client, route.Coordinator)
	if err != nil {
		return "", err
	}
	endpoints := []string{leader.HTTP}
	for _, node := range s.Nodes {
		if node != leader {
			endpoints = append(endpoints, node.HTTP)
		}
	}
	return strings.Join(endpoints, ","), nil
}

func (s *sdkStage) launch(ctx context.Context, args ...string) (*application, error) {
	endpoints, err := s.leaderFirst(ctx)
	if err != nil {
		return nil, err
	}
	fmt.Println("$", strings.Join(s.shop, " "), strings.Join(args, " "))
	app := &application{Cmd: exec.CommandContext(ctx, s.shop[0], slices.Concat(s.shop[1:], args)...)}
	app.Dir = filepath.Dir(s.bin)
	app.Env = append(os.Environ(), "DECREE_ENDPOINTS="+endpoints, "ORDERS_URL="+s.sides[0].URL, "BILLING_URL="+s.sides[1].URL, "PYTHONUNBUFFERED=1")
	app.Stdout, app.Stderr, app.SysProcAttr = io.MultiWriter(os.Stdout, &app.printed), os.Stderr, localcluster.DiesWithParent()
	return app, app.Start()
}

func (app *application) kill() {
	_, _ = app.Process.Kill(), app.Wait() // it reports the signal
}

func (app *application) expect(want string) error {
	if got := app.printed.String(); got != want {
		return fmt.Errorf("the shop has printed %q, and should print %q", got, want)
	}
	return nil
}

// runShop holds one command of the shop to its line of output.
func (s *sdkStage) runShop(ctx context.Context, want string, args ...string) error {
	app, err := s.launch(ctx, args...)
	if err != nil {
		return err
	}
	return errors.Join(app.Wait(), app.expect(want+"\n"))
}

func (s *sdkStage) transfer(ctx context.Context) error {
	heading("A transfer commits in both databases")
	if err := s.runShop(ctx, "committed order-16", "transfer", "order-16"); err != nil {
		return err
	}
	return s.expectBalances(ctx, 70, 130)
}

// interrupt kills a transfer, and the leading node with it, at a step of its commit.
func (s *sdkStage) interrupt(ctx context.Context, step faults.Step, name string) error {
	leader, err := s.Leader(ctx, s.client, route.Coordinator)
	if err != nil {
		return err
	}
	trap, err := leader.Hold(ctx, step)
	if err != nil {
		return err
	}
	defer trap.Release()
	app, err := s.launch(ctx, "transfer", name)
	if err != nil {
		return err
	}
	select {
	case <-trap.Reached:
	case <-ctx.Done():
	}
	err = s.expectPrepared(ctx, 1)
	fmt.Printf("$ kill -KILL %d %d    # the application, and %s\n", app.Process.Pid, leader.PID(), leader.Name)
	app.kill()
	localcluster.Kill(leader)
	return err
}

func (s *sdkStage) killBeforeCommit(ctx context.Context) error {
	heading("The application and the leading node get SIGKILL before the commit point. Both branches roll back, and a retry commits")
	return inOrder(ctx,
		func(ctx context.Context) error { return s.interrupt(ctx, faults.AllPrepared, "order-17") },
		func(ctx context.Context) error { return s.expectBalances(ctx, 70, 130) },
		func(ctx context.Context) error { return s.runShop(ctx, "committed order-17", "transfer", "order-17") },
		func(ctx context.Context) error { return s.expectBalances(ctx, 40, 160) },
		s.Start)
}

func (s *sdkStage) killAfterCommit(ctx context.Context) error {
	heading("The same after the commit point. Both branches commit, and a retry moves nothing")
	return inOrder(ctx,
		func(ctx context.Context) error { return s.interrupt(ctx, faults.Decided, "order-18") },
		func(ctx context.Context) error { return s.expectBalances(ctx, 10, 190) },
		func(ctx context.Context) error {
			return s.runShop(ctx, "committed order-18 (replayed)", "transfer", "order-18")
		},
		func(ctx context.Context) error { return s.expectBalances(ctx, 10, 190) },
		s.Start)
}

func (s *sdkStage) killItsWorker(ctx context.Context) error {
	heading("A workflow pays from account 2, and its worker gets SIGKILL. Another finishes it, and repeats no step")
	first, err := s.launch(ctx, "worker")
	if err != nil {
		return err
	}
	if err = s.runShop(ctx, "started order-19", "order", "order-19"); err == nil {
		err = s.reach(ctx, "order-19", "approved")
	}
	fmt.Printf("$ kill -KILL %d    # the worker\n", first.Process.Pid)
	first.kill()
	if err := errors.Join(err, first.expect("reserved\npaid\n")); err != nil {
		return err
	}
	second, err := s.launch(ctx, "worker")
	if err != nil {
		return err
	}
	err = s.play(ctx, approve("order-19"), awaitOrder("order-19", 0, `"shipped"`), cue{args: []string{"workflow", "history", "order-19"}})
	second.kill()
	return errors.Join(err, second.expect(""), s.expectAccount(ctx, 2, 70, 130), s.expectPrepared(ctx, 0))
}
