package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// variablePrefix is not the client's, whose DECREE_TLS_CA may be set in the shell that starts a node.
const variablePrefix = "DECREE_NODE_"

// serviceLink matches what Kubernetes sets for a Service whose name starts with decree-node.
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$`)

// variables has the flags that a command takes from the environment, by their variables.
// A subcommand's own flags carry its name, since the --data of local is not a node's.
func variables(command *cobra.Command) map[string]*pflag.Flag {
	flags := map[string]*pflag.Flag{}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		name := flag.Name
		if name == "help" || name == "version" {
			return
		}
		if command.Root().Flags().Lookup(name) != flag {
			name = command.Name() + "-" + name
		}
		flags[variablePrefix+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))] = flag
	})
	return flags
}

// applyEnvironment sets the flags that the command line left alone. It runs before applyConfigFile, and so wins over that.
func applyEnvironment(command *cobra.Command, _ []string) error {
	for variable, flag := range variables(command) {
		text := strings.TrimSpace(os.Getenv(variable))
		if text == "" || flag.Changed {
			continue
		}
		values := []string{text}
		if _, repeatable := flag.Value.(pflag.SliceValue); repeatable {
			values = strings.Split(text, "\n") // a URL or a header may hold commas and spaces
		}
		for _, value := range values {
			if value = strings.TrimSpace(value); value == "" {
				continue
			}
			if err := command.Flags().Set(flag.Name, value); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}

// unknownVariables are probably misspelled. They are no error, since others than the operator may set them.
func unknownVariables(root *cobra.Command) (names []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		known := !strings.HasPrefix(name, variablePrefix) || serviceLink.MatchString(name) || variables(root)[name] != nil
		for _, command := range root.Commands() {
			known = known || variables(command)[name] != nil
		}
		if !known {
			names = append(names, name)
		}
	}
	return names
}
