package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/input/script"
)

func (a *app) txn() *cobra.Command {
	command := &cobra.Command{
		Use:   "txn OPERATION...",
		Short: "Apply operations in order, all or nothing",
		Long: `Apply operations in order, all or nothing. Give one in each argument, or in each
line of a file. Words are quoted as in a shell.

` + script.Syntax,
		Example: `  decree txn --name order-17 'add alice -30 min 0' 'add bob 30' 'put order/17 "two books"'
  decree txn 'check stock >= 1' 'check order/17 missing' 'delete cart/9' 'get alice' 'scan acct/'
  decree txn -f order.txt
  decree txn --db orders=postgres://app@localhost/shop --db billing=mysql://app@localhost/billing \
    'sql orders rows 1 UPDATE accounts SET balance = balance - 30 WHERE id = 1 AND balance >= 30' \
    'sql billing rows 1 UPDATE accounts SET balance = balance + 30 WHERE id = 2'`,
	}
	name, input := nameFlag(command), scriptFlags(command)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		s, err := readScript(input.file, args)
		if err != nil {
			return err
		}
		return a.commit(ctx, c, *name, s, input.databases...)
	})
	return command
}

// scriptInput is where a command's operations come from, if not from its arguments, and where their statements go.
type scriptInput struct {
	file      string
	databases []string
}

func scriptFlags(command *cobra.Command) *scriptInput {
	var input scriptInput
	command.Flags().StringArrayVar(&input.databases, "db", nil, "a database for sql operations, as `NAME=URL`, under the name that the nodes know; repeatable")
	command.Flags().StringVarP(&input.file, "file", "f", "", "read operations from `FILE`, with # comments; - is standard input")
	command.Args = func(_ *cobra.Command, args []string) error {
		if (len(args) == 0) == (input.file == "") {
			return fmt.Errorf("give operations either as arguments or with -f FILE; see decree %s --help", command.Name())
		}
		return nil
	}
	return &input
}

func readScript(file string, args []string) (script.Script, error) {
	if file == "" {
		s, err := script.ParseArguments(args)
		if err != nil {
			return s, usageError{err}
		}
		return s, nil
	}
	source, label, err := openInput(file)
	if err != nil {
		return script.Script{}, err
	}
	defer source.Close()
	s, err := script.ParseFile(source)
	if err != nil {
		return s, usageError{fmt.Errorf("%s: %w", label, err)}
	}
	return s, nil
}

// openInput opens a file, or standard input for "-". The label is what messages call it.
func openInput(file string) (_ io.ReadCloser, label string, _ error) {
	if file == "-" {
		return io.NopCloser(os.Stdin), "standard input", nil
	}
	source, err := os.Open(file)
	return source, file, err
}

func randomName(kind string) string { return kind + "-" + strings.ToLower(rand.Text()[:20]) }

// nameValue refuses an empty name or timestamp: it is most likely an unset shell variable,
// and would silently take the protection away.
type nameValue string

func (n *nameValue) String() string { return string(*n) }
func (*nameValue) Type() string     { return "string" }

func (n *nameValue) Set(name string) error {
	if name == "" {
		return errors.New("it is empty")
	}
	*n = nameValue(name)
	return nil
}

func nameFlag(command *cobra.Command) *nameValue {
	var name nameValue
	command.Flags().Var(&name, "name", "an idempotency key: requests with the same `NAME` apply at most once (default random)")
	return &name
}

// commit names a request that writes, so that it can be sent again after "unknown".
func (a *app) commit(ctx context.Context, c *client.Client, name nameValue, s script.Script, databases ...string) error {
	ownName := name == "" && (len(s.Statements) > 0 || slices.ContainsFunc(s.Ops, client.Op.Writes))
	if ownName {
		name = nameValue(randomName("txn"))
	}
	var result client.Result
	var err error
	if len(s.Statements) > 0 {
		result, err = commitSQL(ctx, c, string(name), ownName, s, databases, a.timeout)
	} else {
		result, err = c.DoNamed(ctx, string(name), s.Ops...)
	}
	if bad, ok := errors.AsType[*api.OperationError](err); ok {
		return fmt.Errorf("%s: %w", s.Place(s.Positions[bad.Position-1]), bad.Err)
	}
	// A replayed reason counts the operations of the request that was decided.
	if s.Lines != nil && result.Operation > 0 && !result.Replayed {
		result.Reason = s.Place(result.Operation) + ", " + result.Reason
	}
	for _, statement := range s.Statements {
		if !a.json && !slices.Contains(result.Shards, statement.Resource) {
			result.Shards = append(result.Shards, statement.Resource)
		}
	}
	return a.result(result, err, a.outcomeAndReads)
}

func (a *app) put() *cobra.Command {
	return a.write(&cobra.Command{Use: "put KEY VALUE", Short: "Set a key", Args: arguments(2, 2), Example: `  decree put order/17 "two books"`},
		func(args []string) client.Op { return client.Put(args[0], args[1]) })
}

func (a *app) delete() *cobra.Command {
	return a.write(&cobra.Command{Use: "delete KEY", Short: "Remove a key", Args: arguments(1, 1), Example: "  decree delete cart/9"},
		func(args []string) client.Op { return client.Delete(args[0]) })
}

// write makes a command commit the one operation that its arguments stand for.
func (a *app) write(command *cobra.Command, op func(args []string) client.Op) *cobra.Command {
	name := nameFlag(command)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		return a.commit(ctx, c, *name, script.Of(op(args)))
	})
	return command
}

func (a *app) outcome() *cobra.Command {
	return &cobra.Command{
		Use:     "outcome NAME|ID",
		Short:   "Look up the outcome of a request by its idempotency key",
		Long:    "Look up the outcome of a request by its idempotency key. The exit status is the outcome's.\nWhile the key is unused, the outcome is unknown, and the reason describes the latest attempt.",
		Example: "  decree outcome order-17",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			result, err := c.Outcome(ctx, args[0])
			if id := transactionID.FindStringSubmatch(args[0]); id != nil && result.Cause == api.Cause_no_record && result.LatestAttempt == nil {
				result, err = c.OutcomeByID(ctx, id[1])
			}
			return a.result(result, err, a.outcomeAndReads)
		}),
	}
}
