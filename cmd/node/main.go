// Command decree-node runs one node of a Decree cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/buildinfo"
	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/server"
)

const (
	exitError = 1
	exitUsage = 2
)

// runError is a failure after the command line was understood.
type runError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "decree-node:", strings.Join(strings.Fields(err.Error()), " "))
	if _, ran := errors.AsType[runError](err); ran {
		os.Exit(exitError)
	}
	os.Exit(exitUsage)
}

func rootCommand() *cobra.Command {
	var config server.Config
	var configFile string
	var logs logFlags
	var tracing traceFlags
	root := &cobra.Command{
		Use:   "decree-node",
		Short: "Run a node of a Decree cluster",
		Long: `Run a node of a Decree cluster. With no flags it is a cluster of one, on loopback.

A cluster is founded once, when every node in --peers is up. The flags marked
"founding" must then be the same on all of them, and cannot change later.`,
		Example: `  decree-node
  decree-node local --nodes 3
  decree-node --id n1 --data /var/lib/decree --listen 10.0.0.1:7400 --http 10.0.0.1:7401 \
    --peers n1=10.0.0.1:7402,n2=10.0.0.2:7402,n3=10.0.0.3:7402`,
		Version:       buildinfo.Version(),
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := applyConfigFile(command.Flags(), configFile); err != nil {
				return err
			}
			if err := refuseZeros(command.Flags()); err != nil {
				return err
			}
			logger := logs.logger()
			stopTracing, err := tracing.start(command.Context(), config.ID, logger)
			if err != nil {
				return err
			}
			defer stopTracing()
			go paceCollector(command.Context())
			if err := server.Run(command.Context(), config, logger); err != nil {
				return runError{err}
			}
			return nil
		},
	}
	flags := root.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.ID, "id", "n1", "this node's `NAME`")
	flags.StringVar(&config.Data, "data", "decree-data", "this node's data `DIR`")
	flags.StringSliceVar(&config.Peers, "peers", nil, "every node's peer address, as `NAME=HOST:PORT,...` (default this node alone, at "+server.DefaultPeer+")")
	flags.StringVar(&config.Listen, "listen", api.DefaultEndpoint, "`HOST:PORT` for gRPC clients")
	flags.StringVar(&config.HTTP, "http", server.DefaultHTTP, "`HOST:PORT` for HTTP clients")
	flags.StringArrayVar(&config.Resources, "resource", nil, "a SQL database whose prepared branches the cluster finishes, as `NAME=URL`; repeatable")
	flags.StringVar(&config.PeerListen, "peer-listen", "", "`HOST:PORT` to listen on for peers (default this node's entry in --peers)")
	flags.StringVar(&configFile, "config", "", "a TOML `FILE` whose keys are these flags; the command line wins")
	serviceFlags(flags, &config.Services)
	shapeFlags(flags, &config.Shape)
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", server.DefaultElectionTimeout, "the silence after which a leader is replaced")
	flags.IntVar(&config.SnapshotEntries, "snapshot-entries", server.DefaultSnapshotEntries, "the most log entries between two snapshots")
	logs.register(flags)
	tracing.register(flags)
	root.AddCommand(localCommand())
	return root
}

func serviceFlags(flags *pflag.FlagSet, services *callout.Config) {
	flags.StringSliceVar(&services.Allow, "allow-service", nil, "a `HOST[:PORT]` that sagas and TCC may call; repeatable (default loopback, if the node listens only there)")
	flags.StringArrayVar(&services.Headers, "service-header", nil, "a header for the calls to one service, as `'HOST[:PORT]=NAME: VALUE'`; repeatable")
	flags.StringVar(&services.KeyFile, "service-key-file", "", "sign every call to a service with the key in `FILE`")
	flags.IntVar(&services.Calls, "service-calls", callout.DefaultCalls, "the most calls to one service at a time")
}

// shapeFlags leaves their values zero unless they are given; see server.Shape.
func shapeFlags(flags *pflag.FlagSet, shape *server.Shape) {
	flags.IntVar(&shape.Shards, "shards", 0, fmt.Sprintf("founding: the number of shards (default %d)", server.DefaultShards))
	flags.IntVar(&shape.Replicas, "replicas", 0, fmt.Sprintf("founding: replicas of each shard (default %d, or 1 on fewer nodes)", server.DefaultReplicas))
	flags.StringSliceVar(&shape.CoordinatorNodes, "coordinator-nodes", nil, "founding: the `NAME,...` that run the coordinator (default all)")
	flags.StringSliceVar(&shape.ShardNodes, "shard-nodes", nil, "founding: the `NAME,...` that hold shards (default all)")
	flags.Func("quota", "founding: the `SIZE` of state that each group may hold (default "+humanize.IBytes(server.DefaultQuota)+")", func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if shape.Quota = int64(bytes); err != nil || shape.Quota <= 0 {
			return errors.New("expected a size such as 512MiB")
		}
		return nil
	})
	flags.DurationVar(&shape.NameRetention, "name-retention", 0, fmt.Sprintf("founding: how long a name stays used up (default %v)", server.DefaultNameRetention))
}

// refuseZeros keeps a zero that was typed from passing for "not given".
func refuseZeros(flags *pflag.FlagSet) error {
	for _, name := range []string{"shards", "replicas", "name-retention"} {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == flag.DefValue {
			return fmt.Errorf("--%s must be above 0", name)
		}
	}
	return nil
}
