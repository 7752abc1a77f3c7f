package main

import (
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decree/decree/internal/node"
)

// verifyCommand takes the node's own flags and file, so that it checks the directory that the node uses.
func verifyCommand(nodeFlags *pflag.FlagSet, config *node.Config, configFile *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "verify --data DIR",
		Short: "Check the data directory of a stopped node",
		Long: `Check everything in the data directory of a stopped node against its checksums, and
change nothing. It exits with 0 if all is sound, and with 1 and the cause if not.

It asks no other node, so it cannot tell whether the whole directory is an older copy.`,
		Example: "  decree-node verify --config /etc/decree/decree.toml",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := applyConfigFile(nodeFlags, *configFile); err != nil {
				return err
			}
			identity, replicas, err := node.Verify(config.Data)
			table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
			for i, each := range replicas {
				if i == 0 {
					fmt.Fprintln(table, "GROUP\tSTATE\tTERM\tSNAPSHOT\tLAST ENTRY")
				}
				if err = errors.Join(err, each.Err); each.Err != nil {
					fmt.Fprintf(table, "%s\tfailed\t-\t-\t-\n", each.Group)
				} else {
					fmt.Fprintf(table, "%s\tsound\t%d\t%d\t%d\n", each.Group, each.Term, each.Snapshot, each.Last)
				}
			}
			if err := errors.Join(err, table.Flush()); err != nil {
				return runError{err}
			}
			fmt.Fprintf(command.OutOrStdout(), "%s, the data directory of %s, is sound.\n", config.Data, identity.GetNode())
			return nil
		},
	}
	command.Flags().SortFlags = false
	command.Flags().AddFlag(nodeFlags.Lookup("data"))
	command.Flags().AddFlag(nodeFlags.Lookup("config"))
	return command
}
