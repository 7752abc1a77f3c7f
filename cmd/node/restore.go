package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/node"
	"github.com/decree/decree/rm/database"
)

// restoreCommand takes the node's own flags and file, so that it fills the directory that the node will use.
func restoreCommand(nodeFlags *pflag.FlagSet, config *node.Config, configFile *string) *cobra.Command {
	var from string
	command := &cobra.Command{
		Use:   "restore --from FILE --id NAME --data DIR --peers NAME=HOST:PORT,...",
		Short: "Fill an empty data directory from a backup",
		Long: `Fill an empty data directory from a backup. Do that on every node in --peers, with
the same file, and start them as usual: they bootstrap a new cluster with the backup's data.
It may have other nodes than the old one, and another --quota.

Stop the old cluster and its applications first. What was under way in SQL databases
and at services is listed, and left for you to decide.`,
		Example: "  decree-node restore --from monday.backup --config /etc/decree/decree.toml",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if from == "" {
				return errors.New("--from is missing; give the file that decree backup wrote")
			}
			if err := errors.Join(applyConfigFile(nodeFlags, *configFile), refuseZeros(nodeFlags)); err != nil {
				return err
			}
			restored, err := node.Restore(*config, from)
			if err != nil {
				return runError{err}
			}
			printRestored(command.OutOrStdout(), *config, restored)
			return nil
		},
	}
	command.Flags().SortFlags = false
	command.Flags().StringVar(&from, "from", "", "the backup's `FILE`")
	command.Flags().AddFlagSet(nodeFlags)
	return command
}

func printRestored(out io.Writer, config node.Config, r *node.Restored) {
	cluster := r.GetClusterConfig().GetCluster()
	fmt.Fprintf(out, "%s holds cluster %s as of %s (checksum %s).\nRestore the same file on the other nodes, and start them all.\n",
		config.Data, cluster, time.Unix(r.GetTaken(), 0).UTC().Format(time.RFC3339), r.Checksum)
	for _, resource := range r.Resources {
		fmt.Fprintf(out, "\nThe new cluster leaves alone what is prepared in %s under decree1:%s.\n", resource.GetResource(), cluster)
		for _, commit := range r.Commits {
			if commit.GetResource() == resource.GetResource() {
				id := database.BranchID(cluster, resource.GetResource(), fsm.BranchIDOf(commit.GetBranch()))
				fmt.Fprintf(out, "  committed, if it is still there: %s;\n", id.Finish(resource.GetDatabase(), true))
			}
		}
	}
	if r.Runs > 0 {
		fmt.Fprintf(out, "\nRuns of workflows that were under way, and are held as stuck until you retry, resolve or cancel them: %d\n", r.Runs)
	}
	if len(r.Sagas) > 0 {
		fmt.Fprintf(out, "\nSagas that were under way, and are held as stuck until you retry or cancel them: %d\n", len(r.Sagas))
	}
	for i, reservation := range r.Reservations {
		if i == 0 {
			fmt.Fprintln(out, "\nTCC reservations with no outcome in the backup, which get neither Confirm nor Cancel:")
		}
		step := reservation.GetPlan().GetSteps()[0]
		fmt.Fprintf(out, "  gid %q, confirm %q, cancel %q, payload %q\n",
			reservation.GetId(), step.GetAction().GetUrl(), step.GetCompensation().GetUrl(), step.GetAction().GetBody())
	}
}
