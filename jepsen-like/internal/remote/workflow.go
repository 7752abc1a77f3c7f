package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
)

// Order is the input of the workflow that every process serves. Its atomic steps each enter a number in
// every store, and their undos its negative. No store would refuse the same entry twice.
type Order struct {
	// Resources are the SQL databases.
	Resources []string
	// Awaits has it wait for the signal Approval, and Fails has it fail at its end.
	Awaits, Fails bool
}

// Approval is the signal that an Order may wait for.
const Approval = "approval"

// Entries are the numbers of an Order's steps. The second and the third run side by side, and the fourth is a child's.
const Entries = 4

// Orders is for starting runs.
var Orders = workflow.Define[Order, struct{}]("order", nil)

// EntryKey counts on the shards how often a run has entered a number.
func EntryKey(run string, number int) string { return fmt.Sprintf("%s/%d", run, number) }

// Work has the process serve workflows for as long as it lives. The databases are NAME=URL.
func (p *Process) Work(databases []string) error {
	return p.calls.Call("Client.Work", Request{Databases: databases}, new(string))
}

type entry struct {
	Run       string
	Resources []string
	Number    int
}

func (s *server) enter(databases []string, e entry) func(context.Context, *client.Unit) error {
	var statements []Statement
	for _, resource := range e.Resources {
		statements = append(statements, Statement{resource, fmt.Sprintf("INSERT INTO entries (run, number) VALUES ('%s', %d)", e.Run, e.Number)})
	}
	return s.work(databases, statements, []Change{{Key: EntryKey(e.Run, e.Number), Add: 1}})
}

func (s *server) Work(request Request, _ *string) error {
	options := func(e entry) []workflow.Option {
		e.Number = -e.Number
		return []workflow.Option{workflow.Undo(s.enter(request.Databases, e)), workflow.Timeout(3 * time.Second),
			workflow.Retry{Backoff: 10 * time.Millisecond, MaxBackoff: 300 * time.Millisecond, UndoAttempts: 1000}}
	}
	step := func(w *workflow.Context, e entry) (struct{}, error) {
		return workflow.Atomic(w, fmt.Sprint("enter ", e.Number), func(ctx context.Context, unit *client.Unit) (struct{}, error) {
			return struct{}{}, s.enter(request.Databases, e)(ctx, unit)
		}, options(e)...)
	}
	child := workflow.Define("part", step)
	order := workflow.Define(Orders.Type(), func(w *workflow.Context, in Order) (_ struct{}, err error) {
		numbered := func(number int) entry { return entry{w.Name(), in.Resources, number} }
		if _, err = step(w, numbered(1)); err == nil {
			err = workflow.All(w, workflow.Go(w, func(w *workflow.Context) (struct{}, error) { return step(w, numbered(2)) }),
				workflow.Go(w, func(w *workflow.Context) (struct{}, error) { return step(w, numbered(3)) }))
		}
		if err == nil && in.Awaits {
			if _, err = workflow.Await[struct{}](w, Approval, 200*time.Millisecond); errors.Is(err, workflow.ErrTimeout) {
				err = nil
			}
		}
		if err == nil {
			_, err = workflow.Child(w, "part", child, numbered(Entries), options(numbered(Entries))...)
		}
		if err == nil && in.Fails {
			err = errors.New("it was to fail")
		}
		return struct{}{}, err
	})
	go func() {
		if err := (workflow.Worker{Build: "one", Logger: slog.New(slog.DiscardHandler)}).Serve(context.Background(), s.client, order, child); err != nil {
			panic(err)
		}
	}()
	return nil
}
