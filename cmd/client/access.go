package main

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/input/textfile"
	"github.com/decree/decree/internal/transport/security"
)

// access is what a locked cluster wants. No flag takes the token itself, which other users could see.
type access struct {
	tls           bool
	ca, tokenFile string
}

func (a *access) register(flags *pflag.FlagSet) {
	flags.StringVar(&a.ca, "tls-ca", "", "use TLS, and trust the authority in `FILE` (also DECREE_TLS_CA)")
	flags.BoolVar(&a.tls, "tls", false, "use TLS, and trust this machine's authorities (also DECREE_TLS)")
	flags.StringVar(&a.tokenFile, "token-file", "", "send the token in `FILE` (also DECREE_TOKEN_FILE; default the one in DECREE_TOKEN)")
}

func (a *access) fill(config *client.Config) error {
	if a.tls {
		config.TLS = &tls.Config{}
	}
	if a.ca != "" {
		authority, err := security.LoadAuthority(a.ca)
		if err != nil {
			return fmt.Errorf("--tls-ca: %w", err)
		}
		config.TLS = &tls.Config{RootCAs: authority}
	}
	token := os.Getenv("DECREE_TOKEN")
	if a.tokenFile != "" {
		var err error
		if token, err = textfile.ReadFile(a.tokenFile, 1); err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		if len(strings.Fields(token)) != 1 {
			return fmt.Errorf("--token-file: %s must hold one token, and nothing else", a.tokenFile)
		}
	}
	config.Token = strings.TrimSpace(token)
	return nil
}
