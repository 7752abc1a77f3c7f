package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// variables stand in for the flags that all commands share.
var variables = map[string]string{"endpoints": "DECREE_ENDPOINTS", "timeout": "DECREE_TIMEOUT", "json": "DECREE_JSON",
	"tls": "DECREE_TLS", "tls-ca": "DECREE_TLS_CA", "token-file": "DECREE_TOKEN_FILE"}

// applyEnvironment sets the flags that the command line left alone.
func applyEnvironment(command *cobra.Command, _ []string) error {
	flags := command.Root().PersistentFlags()
	for name, variable := range variables {
		if value := os.Getenv(variable); value != "" && !flags.Changed(name) {
			if err := flags.Set(name, value); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}
