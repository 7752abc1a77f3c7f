// Command decree is Decree's command line.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/observe/buildinfo"
)

// The exit statuses.
const (
	exitError   = 1
	exitUsage   = 2
	exitAborted = 3
	exitUnknown = 4
)

// app is the settings that all commands share.
type app struct {
	endpoints string
	timeout   time.Duration
	access    access
	printer
	hurried bool // --timeout was given, and so also ends a wait that has no limit by default
	started bool // the command line was understood
}

// usageError is a fault in what was typed.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	a := &app{printer: printer{out: os.Stdout, errs: os.Stderr}}
	root := a.command()
	root.SetArgs(shieldNegatives(os.Args[1:]))
	err := root.ExecuteContext(ctx)
	stop()
	os.Exit(a.exitStatus(cmp.Or(err, a.writeErr)))
}

func (a *app) exitStatus(err error) int {
	switch _, usage := errors.AsType[usageError](err); {
	case err == nil:
		return 0
	case errors.Is(err, client.ErrAborted):
		return exitAborted
	case errors.Is(err, client.ErrUnknown):
		if !a.printed {
			a.failure(err)
		}
		return exitUnknown
	case usage || !a.started:
		a.json = a.json || slices.Contains(os.Args, "--json") // the flags may have failed before it
		a.failure(err)
		return exitUsage
	case errors.Is(err, client.ErrDenied):
		a.failure(fmt.Errorf("%w; see DECREE_TOKEN and --token-file", err))
		return exitError
	default:
		a.failure(err)
		return exitError
	}
}

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "decree",
		Short: "Commit transactions on a Decree cluster",
		Long: `Commit transactions on a Decree cluster, and see how it is doing.

Exit status: 0 committed or done, 1 error, 2 usage, 3 aborted, 4 unknown.
After "unknown", run the same command again with --name and the idempotency key that it printed.`,
		Example: `  decree put alice 100
  decree txn --name order-17 'add alice -30 min 0' 'add bob 30'
  decree get alice bob
  decree --endpoints db1:7400,db2:7400,db3:7400 status`,
		Version:           buildinfo.Version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: applyEnvironment,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.endpoints, "endpoints", api.DefaultEndpoint, "nodes to try, as `HOST:PORT,...` (also DECREE_ENDPOINTS)")
	flags.DurationVar(&a.timeout, "timeout", api.DefaultTimeout, "how long to try (also DECREE_TIMEOUT)")
	a.access.register(flags)
	flags.BoolVar(&a.json, "json", false, "print one JSON object (also DECREE_JSON)")
	root.AddCommand(a.txn(), a.get(), a.put(), a.delete(), a.scan(), a.snapshot(), a.query(), a.outcome(), a.abort(), a.locate(), a.txns(), a.status(),
		a.workflow(), a.saga(), a.outbox(), a.doctor(), a.heuristic(), a.resource(), a.service(), a.member(), a.shard(), a.config(), a.backup(), a.bench())
	for _, command := range root.Commands() {
		command.ValidArgsFunction = cobra.NoFileCompletions
	}
	return root
}

type action func(ctx context.Context, c *client.Client, args []string) error

// run connects an action to the cluster.
func (a *app) run(do action) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if a.timeout <= 0 || a.timeout > api.MaxTimeout {
			return fmt.Errorf("--timeout %v: it must be above 0 and at most %v", a.timeout, api.MaxTimeout)
		}
		endpoints := strings.FieldsFunc(a.endpoints, func(r rune) bool { return r == ',' || r == ' ' })
		if len(endpoints) == 0 {
			return errors.New("--endpoints is empty; give HOST:PORT")
		}
		config := client.Config{Endpoints: endpoints, Timeout: a.timeout}
		if err := a.access.fill(&config); err != nil {
			return err
		}
		c, err := client.New(config)
		if err != nil {
			return err
		}
		defer c.Close()
		a.started, a.hurried = true, command.Flags().Changed("timeout")
		for i, arg := range args {
			args[i] = strings.TrimPrefix(arg, shield)
		}
		return do(command.Context(), c, args)
	}
}

// arguments checks their number, and shows the command's form if it is wrong.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return expected(command)
		}
		return nil
	}
}

func expected(command *cobra.Command) error {
	return fmt.Errorf("expected %s %s", command.Parent().CommandPath(), command.Use)
}

// family gathers commands under a noun, which is no command by itself.
func family(noun *cobra.Command, verbs ...*cobra.Command) *cobra.Command {
	var names []string
	for _, verb := range verbs {
		names = append(names, verb.Name())
	}
	noun.Args, noun.RunE = cobra.NoArgs, func(*cobra.Command, []string) error {
		return fmt.Errorf("expected decree %s %s", noun.Name(), strings.Join(names, " | "))
	}
	noun.AddCommand(verbs...)
	return noun
}

// shield keeps "put balance -5" from being read as a flag. No real argument holds it.
const shield = "\x00"

var negative = regexp.MustCompile(`^-[0-9]`)

func shieldNegatives(args []string) []string {
	for i := 1; i < len(args); i++ {
		isFlagValue := strings.HasPrefix(args[i-1], "-") && args[i-1] != "--json" && args[i-1] != "--tls" && !strings.Contains(args[i-1], "=")
		if negative.MatchString(args[i]) && !isFlagValue {
			args[i] = shield + args[i]
		}
	}
	return args
}
