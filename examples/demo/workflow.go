package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/examples/checkout"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/sql/dburl"
)

// workflowStage adds a worker, which is this program again.
type workflowStage struct {
	sqlStage
	client *client.Client
	worker *exec.Cmd
}

func showWorkflow(ctx context.Context, base stage) error {
	s := &workflowStage{sqlStage: sqlStage{stage: base}}
	defer s.killWorker()
	return s.withDatabases(ctx, func(resources []string) error {
		return s.perform(ctx, "decree-node", resources, s.start, s.connected(s.takeOrders, s.killAndDeploy, s.compensate))
	})
}

// connected plays acts that need the stage's client.
func (s *workflowStage) connected(acts ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		if s.client, err = client.New(client.Config{Endpoints: s.Endpoints()}); err != nil {
			return err
		}
		defer s.client.Close()
		return inOrder(ctx, acts...)
	}
}

// work is a worker's whole life.
func work(release int) func(context.Context, stage) error {
	return func(ctx context.Context, _ stage) error {
		c, err := client.New(client.Config{Endpoints: strings.Split(os.Getenv("DECREE_ENDPOINTS"), ",")})
		if err != nil {
			return err
		}
		defer c.Close()
		databases, err := dburl.OpenAll(strings.Fields(os.Getenv("DATABASES")))
		if err != nil {
			return err
		}
		shop := checkout.Shop{Orders: databases["orders"].DB, Billing: databases["billing"].DB, Release: release}
		return workflow.Worker{Build: fmt.Sprint(release)}.Serve(ctx, c, shop.Workflow())
	}
}

func (s *workflowStage) startWorker(release string) error {
	fmt.Printf("$ decree-demo worker %s &    # release %[1]s of examples/checkout\n", release)
	s.worker = exec.Command(filepath.Join(s.bin, "decree-demo"), "worker", release)
	s.worker.Env = append(os.Environ(), "DECREE_ENDPOINTS="+strings.Join(s.Endpoints(), ","), "DATABASES=orders="+s.sides[0].url+" billing="+s.sides[1].url)
	s.worker.Stderr, s.worker.SysProcAttr = os.Stderr, localcluster.DiesWithParent()
	return s.worker.Start()
}

func (s *workflowStage) killWorker() {
	if s.worker != nil && s.worker.Process != nil {
		_, _ = s.worker.Process.Kill(), s.worker.Wait() // it reports the signal
	}
	s.worker = nil
}

// reach waits until a run is at a step.
func (s *workflowStage) reach(ctx context.Context, name, step string) error {
	return localcluster.Until(ctx, func() error {
		run, err := s.client.GetWorkflow(ctx, name)
		if err == nil && run.GetStep() != step {
			err = fmt.Errorf("%s is not at %s: %v", name, step, run)
		}
		return err
	})
}

func placeOrder(name string, price int) cue {
	return cue{args: []string{"workflow", "start", "order", "--name", name, "--input", fmt.Sprintf(`{"item": "book", "price": %d}`, price)}}
}

func approve(name string) cue {
	return cue{args: []string{"workflow", "signal", name, "approved", `"ann"`}}
}

func awaitOrder(name string, status int, pieces ...string) cue {
	return cue{[]string{"workflow", "show", name, "--wait", "--timeout", "30s"}, status, pieces}
}

func (s *workflowStage) takeOrders(ctx context.Context) error {
	heading("Two orders each reserve a book and a courier, side by side. One is approved, and paid across both databases")
	if err := s.startWorker("1"); err != nil {
		return err
	}
	if err := s.play(ctx, cue{args: []string{"txn", "put stock/book 5", "put couriers 5"}}, placeOrder("order-17", 30), placeOrder("order-18", 20), approve("order-17")); err != nil {
		return err
	}
	if err := errors.Join(s.reach(ctx, "order-18", "approved"), s.reach(ctx, "order-17", "cool-off")); err != nil {
		return err
	}
	return s.play(ctx, cue{args: []string{"workflow", "list"}, pieces: []string{"cool-off", "approved"}})
}

func (s *workflowStage) killAndDeploy(ctx context.Context) error {
	heading("The worker and the leading node get SIGKILL. A second release, which screens orders before they are paid, takes over")
	leader, err := s.Leader(ctx, s.client, route.Coordinator)
	if err != nil {
		return err
	}
	fmt.Printf("$ kill -KILL %d %d    # the worker, and %s\n", s.worker.Process.Pid, leader.PID(), leader.Name)
	s.killWorker()
	localcluster.Kill(leader)
	if err := s.startWorker("2"); err != nil {
		return err
	}
	if err := s.play(ctx, approve("order-18"), awaitOrder("order-17", 0, `"screened":false`), awaitOrder("order-18", 0, `"screened":true`),
		cue{args: []string{"workflow", "history", "order-18"}, pieces: []string{"screening", api.SagaCompleted}}); err != nil {
		return err
	}
	return s.expectBalances(ctx, 50, 150)
}

func (s *workflowStage) compensate(ctx context.Context) error {
	heading("An order that the account cannot pay gives its reservations back")
	if err := s.play(ctx, placeOrder("order-19", 500), approve("order-19"), awaitOrder("order-19", exitAborted, "affected 0 rows"),
		cue{args: []string{"get", "stock/book", "couriers"}, pieces: []string{"stock/book\t3", "couriers\t3"}}); err != nil {
		return err
	}
	s.killWorker()
	return s.expectBalances(ctx, 50, 150)
}
