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
	"github.com/decree/decree/internal/node"
	"github.com/decree/decree/internal/observe/buildinfo"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/transport/server"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/txnmgr"
)

const (
	exitError = 1
	exitUsage = 2
	// exitSettings is EX_CONFIG. A panic exits with 2, and a supervisor has to tell the two apart.
	exitSettings = 78
)

// runError is a failure after the command line was understood.
type runError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the node to drain
	command, err := rootCommand().ExecuteContextC(ctx)
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "decree-node:", strings.Join(strings.Fields(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")), " "))
	if _, ran := errors.AsType[runError](err); ran {
		os.Exit(exitError)
	}
	if command.HasParent() {
		os.Exit(exitUsage)
	}
	os.Exit(exitSettings)
}

func rootCommand() *cobra.Command {
	var config node.Config
	var configFile string
	var logs logFlags
	var tracing traceFlags
	root := &cobra.Command{
		Use:   "decree-node",
		Short: "Run a node of a Decree cluster",
		Long: `Run a node of a Decree cluster. With no flags it is a cluster of one, on loopback.

A cluster is bootstrapped once, when every node in --peers is up. The flags marked
"bootstrap" must then be the same on all of them, and cannot change later.
A node that "decree member add" has invited joins the cluster of its --peers.
SIGTERM hands this node's leaderships over, and lets its requests finish.
SIGHUP has it read its certificates, tokens and service key again.

Each flag is also a variable: DECREE_NODE_TLS_CERT for --tls-cert, and so on, with one line
for each value of a repeatable flag. The command line wins over it, and it wins over --config.`,
		Example: `  decree-node
  decree-node local --nodes 3
  decree-node --config /etc/decree/decree.toml`,
		Version:           buildinfo.Version(),
		Args:              cobra.NoArgs,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: applyEnvironment,
		RunE: func(command *cobra.Command, _ []string) error {
			hangUps := make(chan os.Signal, 1)
			signal.Notify(hangUps, syscall.SIGHUP)
			config.Reload = hangUps
			if err := applyConfigFile(command.Flags(), configFile); err != nil {
				return err
			}
			if err := refuseZeros(command.Flags()); err != nil {
				return err
			}
			logger := logs.logger()
			for _, name := range unknownVariables(command) {
				logger.Warn("ignoring a variable that stands for no flag", "variable", name)
			}
			stopTracing, err := tracing.start(command.Context(), config.ID, logger)
			if err != nil {
				return err
			}
			defer stopTracing()
			relaxTimers()
			go paceCollector(command.Context())
			if err := node.Run(command.Context(), config, logger); err != nil {
				return runError{err}
			}
			return nil
		},
	}
	flags := root.Flags()
	flags.SortFlags = false
	placeFlags(flags, &config)
	flags.StringVar(&config.Listen, "listen", api.DefaultEndpoint, "`HOST:PORT` for gRPC clients")
	flags.StringVar(&config.HTTP, "http", node.DefaultHTTP, "`HOST:PORT` for HTTP clients")
	flags.StringArrayVar(&config.Resources, "resource", nil, "a SQL database whose prepared branches the cluster finishes, as `NAME=URL`; repeatable")
	flags.DurationVar(&config.FailoverWindow, "failover-window", txnmgr.DefaultFailoverWindow, "how long a commit is remembered after its database has replicated it, in case a replica that lags is promoted")
	flags.StringVar(&config.PeerListen, "peer-listen", "", "`HOST:PORT` to listen on for peers (default this node's entry in --peers)")
	flags.StringVar(&configFile, "config", "", "a TOML `FILE` whose keys are these flags; the command line and the environment win")
	securityFlags(flags, &config)
	serviceFlags(flags, &config.Services)
	shapeFlags(flags, &config.Shape)
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", node.DefaultElectionTimeout, "the silence after which a leader is replaced")
	flags.IntVar(&config.SnapshotEntries, "snapshot-entries", node.DefaultSnapshotEntries, "the most log entries between two snapshots")
	flags.Func("cache-size", "the `SIZE` of memory for keys, names and the like; the rest is on disk (default "+humanize.IBytes(storage.DefaultCacheBytes)+")", sizeFlag(&config.CacheBytes))
	flags.DurationVar(&config.ScrubInterval, "scrub-interval", node.DefaultScrubInterval, "the pause between two checks of the stored data and of the replicas' hashes")
	logs.register(flags)
	tracing.register(flags)
	root.AddCommand(localCommand(), certsCommand(), restoreCommand(flags, &config, &configFile), verifyCommand(flags, &config, &configFile),
		readyCommand(flags, &config, &configFile))
	return root
}

func placeFlags(flags *pflag.FlagSet, config *node.Config) {
	flags.StringVar(&config.ID, "id", "n1", "this node's `NAME`")
	flags.StringVar(&config.Data, "data", "decree-data", "this node's data `DIR`")
	flags.StringSliceVar(&config.Peers, "peers", nil, "the peer addresses of this node and the others, as `NAME=HOST:PORT,...` (default this node alone, at "+node.DefaultPeer+")")
}

func securityFlags(flags *pflag.FlagSet, config *node.Config) {
	flags.StringVar(&config.Security.Cert, "tls-cert", "", "this node's certificate `FILE`, for all three ports")
	flags.StringVar(&config.Security.Key, "tls-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&config.Security.CA, "tls-ca", "", "the `FILE` with the authority that signs the nodes' certificates")
	flags.StringVar(&config.Security.Tokens, "tokens", "", "a `FILE` of lines \"ROLE TOKEN\"; clients then need one of those tokens")
	flags.BoolVar(&config.Insecure, "insecure", false, "listen beyond loopback without TLS and tokens")
	flags.IntVar(&config.Connections, "connections", server.DefaultConnections, "the most connections to each of the two ports for clients")
	flags.DurationVar(&config.SlowClient, "slow-client", server.DefaultSlowClient, "how long a request may take to arrive")
}

func serviceFlags(flags *pflag.FlagSet, services *callout.Config) {
	flags.StringSliceVar(&services.Allow, "allow-service", nil, "a `HOST[:PORT]` that sagas, TCC and relays may call, or *.DOMAIN for the hosts under it; repeatable (default loopback, if the node listens only there)")
	flags.StringArrayVar(&services.Headers, "service-header", nil, "a header for the calls to one service, as `'HOST[:PORT]=NAME: VALUE'`; repeatable")
	flags.StringArrayVar(&services.Secrets, "allow-secret", nil, "a secret that the URL of a sink or of an added resource may refer to, and where it may be sent, as `HOST[:PORT],...=file:PATH` or =env:NAME; repeatable")
	flags.StringVar(&services.SecretsDir, "secrets-dir", "", "the `DIR` whose files such a URL may refer to by name, for any host (default secrets in --data)")
	flags.StringVar(&services.KeyFile, "service-key-file", "", "sign every call to a service with the key in `FILE`")
	flags.StringVar(&services.TLSCert, "service-tls-cert", "", "present the certificate in `FILE` to services and brokers that ask for one")
	flags.StringVar(&services.TLSKey, "service-tls-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&services.TLSCA, "service-tls-ca", "", "also trust the authorities in `FILE` for services and brokers")
	flags.IntVar(&services.Calls, "service-calls", callout.DefaultCalls, "the most calls to one service at a time")
}

// shapeFlags leaves their values zero unless they are given; see node.Shape.
func shapeFlags(flags *pflag.FlagSet, shape *node.Shape) {
	flags.IntVar(&shape.Shards, "shards", 0, fmt.Sprintf("bootstrap: the number of shards (default %d)", node.DefaultShards))
	flags.IntVar(&shape.Replicas, "replicas", 0, fmt.Sprintf("bootstrap: replicas of each shard (default %d, or one on each of fewer nodes)", node.DefaultReplicas))
	flags.StringSliceVar(&shape.CoordinatorNodes, "coordinator-nodes", nil, "bootstrap: the `NAME,...` that run the coordinator (default all)")
	flags.StringSliceVar(&shape.ShardNodes, "shard-nodes", nil, "bootstrap: the `NAME,...` that hold shards (default all)")
	flags.Func("quota", "bootstrap: the `SIZE` of state that each group may hold, until decree config changes it (default as much as the disks take)", sizeFlag(&shape.Quota))
	flags.DurationVar(&shape.NameRetention, "name-retention", 0, fmt.Sprintf("bootstrap: how long an idempotency key is remembered, until decree config changes it (default %v)", node.DefaultNameRetention))
}

func sizeFlag(size *int64) func(string) error {
	return func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if *size = int64(bytes); err != nil || *size <= 0 || strings.Contains(text, ",") { // the library takes 1,5GiB for 15GiB
			return errors.New("expected a size such as 512MiB or 1.5GiB")
		}
		return nil
	}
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
