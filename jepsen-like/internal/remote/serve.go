package remote

import (
	"context"
	"fmt"
	"net/rpc"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/transport/security"
)

// ServeIfAsked never returns in a process that Start started, and does nothing in any other.
func ServeIfAsked() {
	endpoints, asked := os.LookupEnv(endpointsVariable)
	if !asked {
		return
	}
	var c *client.Client
	access, err := localcluster.OpenAccess(security.Set(os.Getenv(accessVariable)))
	if err == nil {
		c, err = client.New(access.Config(strings.Split(endpoints, ",")...))
	}
	if err == nil {
		err = rpc.RegisterName("Client", &server{client: c})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "client process:", err)
		os.Exit(1)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	os.Exit(0)
}

type server struct {
	client *client.Client
	owned  sync.Map // *client.Transaction by id

	opening   sync.Once
	databases dburl.Databases
	unopened  error
}

func (s *server) Begin(request Request, id *string) error {
	// The lease must outlive this call, so only a Begin that is late is cancelled.
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(request.Timeout, cancel).Stop()
	transaction, err := s.client.Begin(ctx, client.BeginOptions{Name: request.Name})
	if err != nil {
		return err
	}
	*id = transaction.ID()
	s.owned.Store(*id, transaction)
	return nil
}

func (s *server) Prepare(request Request, receipt *string) error {
	ctx, cancel := context.WithTimeout(context.Background(), request.Timeout)
	defer cancel()
	prepared, err := s.client.Prepare(ctx, request.Transaction, Ops(request.Changes...)...)
	*receipt = string(prepared.Receipt)
	return err
}

func (s *server) Commit(request Request, _ *string) error {
	owned, ok := s.owned.LoadAndDelete(request.Transaction)
	if !ok {
		return fmt.Errorf("this process does not own %s", request.Transaction)
	}
	ctx, cancel := context.WithTimeout(context.Background(), request.Timeout)
	defer cancel()
	transaction := owned.(*client.Transaction)
	transaction.Include(request.Receipts...)
	_, err := transaction.Commit(ctx)
	return err
}
