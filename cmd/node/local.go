package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/internal/local/localcluster"
)

const localStartTimeout = 30 * time.Second

func localCommand() *cobra.Command {
	var options localcluster.Options
	var resources []string
	command := &cobra.Command{
		Use:   "local [-- NODE FLAGS]",
		Short: "Run a cluster of real processes on loopback, until Ctrl-C",
		Long: `Run a cluster of real processes on loopback, until Ctrl-C. It prints each node's
process id, so that you can kill one, and the command that starts it again.`,
		Example: "  decree-node local\n  decree-node local --nodes 5 --port 0 --data ./cluster -- --shards 8",
		RunE: func(command *cobra.Command, args []string) (err error) {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected argument %q; flags for the nodes go behind --", args[0])
			}
			if options.Nodes < 1 || options.Nodes > 9 || options.Nodes%2 == 0 {
				return fmt.Errorf("--nodes %d: it must be 1, 3, 5, 7 or 9", options.Nodes)
			}
			options.Args = args
			for _, resource := range resources {
				options.Args = append(options.Args, "--resource", resource)
			}
			if options.Binary, err = os.Executable(); err == nil {
				// The nodes outlive a terminal that closes, unless this stops them.
				ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGHUP)
				defer stop()
				err = runLocal(ctx, options)
			}
			if err != nil {
				return runError{err}
			}
			return nil
		},
	}
	command.Flags().IntVar(&options.Nodes, "nodes", 3, "the number of nodes")
	command.Flags().StringVar(&options.Dir, "data", "", "keep data and logs in `DIR` (default a temporary one, removed at the end)")
	command.Flags().IntVar(&options.FirstPort, "port", 7400, "the first node's gRPC port, with the other ports above it; 0 picks free ones")
	command.Flags().StringArrayVar(&resources, "resource", nil, "a SQL database for every node, as `NAME=URL`; repeatable")
	return command
}

func runLocal(ctx context.Context, options localcluster.Options) (err error) {
	cluster, err := localcluster.New(options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	starting, cancel := context.WithTimeout(ctx, localStartTimeout)
	defer cancel()
	if err := cluster.Start(starting); err != nil && ctx.Err() == nil {
		return err
	}
	for _, node := range cluster.Nodes {
		fmt.Printf("%s  pid %d  gRPC %s  HTTP %s  log %s\n", node.Name, node.PID(), node.Listen, node.HTTP, node.LogPath)
		go func() {
			if <-node.Exited(); ctx.Err() == nil {
				fmt.Printf("%s has exited. To start it again:\n  %s\n", node.Name, node.CommandLine())
			}
		}()
	}
	fmt.Printf("\nThe cluster is ready; Ctrl-C stops it. In another terminal:\n  export DECREE_ENDPOINTS=%s\n  decree status\n",
		strings.Join(cluster.Endpoints(), ","))
	<-ctx.Done()
	return nil
}
