package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decree/decree/internal/node"
	"github.com/decree/decree/internal/transport/security"
)

const (
	readyTimeout  = 3 * time.Second
	maxReadyBytes = 1 << 10
)

// readyCommand takes the node's own flags and file, so that a container's health check needs no arguments.
func readyCommand(nodeFlags *pflag.FlagSet, config *node.Config, configFile *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "ready",
		Short: "Ask the node that has these settings whether it is ready",
		Long: `Ask the node that has these settings for /ready. It exits with 0 if that node reaches a
coordinator that has a majority, and with 1 and the cause if not. It needs no token.`,
		Example: "  decree-node ready --config /etc/decree/decree.toml",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := applyConfigFile(nodeFlags, *configFile); err != nil {
				return err
			}
			if err := askReady(command.Context(), config); err != nil {
				return runError{err}
			}
			fmt.Fprintln(command.OutOrStdout(), "ready")
			return nil
		},
	}
	for _, name := range []string{"id", "http", "tls-ca", "config"} {
		command.Flags().AddFlag(nodeFlags.Lookup(name))
	}
	return command
}

func askReady(ctx context.Context, config *node.Config) error {
	host, port, err := net.SplitHostPort(config.HTTP)
	if err != nil {
		return fmt.Errorf("--http %q: give HOST:PORT", config.HTTP)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	scheme, transport := "http://", &http.Transport{}
	if config.Security.CA != "" {
		authority, err := security.LoadAuthority(config.Security.CA)
		if err != nil {
			return fmt.Errorf("--tls-ca: %w", err)
		}
		scheme, transport.TLSClientConfig = "https://", &tls.Config{RootCAs: authority, ServerName: config.ID}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+net.JoinHostPort(host, port)+"/ready", nil)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	response, err := (&http.Client{Transport: transport, Timeout: readyTimeout}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	why, err := io.ReadAll(io.LimitReader(response.Body, maxReadyBytes))
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("not ready: %s", why)
	}
	return err
}
