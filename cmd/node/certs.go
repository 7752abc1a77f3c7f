package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/transport/security"
)

const maxCertificateDays = 3650

var dnsName = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?$`)

func certsCommand() *cobra.Command {
	var dir string
	var days int
	command := &cobra.Command{
		Use:   "certs NAME[=HOST,...]...",
		Short: "Make a cluster's certificate authority, its nodes' certificates, and tokens",
		Long: `Make a certificate and a key for each named node. The hosts are the names and
addresses by which clients reach it; loopback is always among them.

The directory gets an authority and a file of tokens, unless it has them. So run
this again to add a node, or to renew one. Keep ca.key off the nodes.`,
		Example: "  decree-node certs --dir certs n1=10.0.0.1 n2=10.0.0.2 n3=10.0.0.3,db3.example.com",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the nodes, as in: decree-node certs n1=10.0.0.1 n2=10.0.0.2 n3=10.0.0.3")
			}
			if days < 1 || days > maxCertificateDays {
				return fmt.Errorf("--days %d: it must be from 1 to %d", days, maxCertificateDays)
			}
			names, hosts := make([]string, len(args)), make([][]string, len(args))
			for i, arg := range args {
				var err error
				if names[i], hosts[i], err = parseHolder(arg); err != nil {
					return err
				}
			}
			if _, err := os.Stat(security.Set(dir).Config("").CA); errors.Is(err, fs.ErrNotExist) {
				fmt.Fprintf(command.OutOrStdout(), "Making a new authority in %s. A cluster that has another will not accept these certificates.\n", dir)
			}
			for i, name := range names {
				if err := security.Set(dir).Issue(name, hosts[i], time.Duration(days)*24*time.Hour); err != nil {
					return runError{err}
				}
				files := security.Set(dir).Config(name)
				fmt.Fprintf(command.OutOrStdout(), "%s: --tls-cert %s --tls-key %s --tls-ca %s --tokens %s\n", name, files.Cert, files.Key, files.CA, files.Tokens)
			}
			return nil
		},
	}
	command.Flags().StringVar(&dir, "dir", "certs", "the `DIR` for the files")
	command.Flags().IntVar(&days, "days", 730, "how long a node's certificate is valid")
	return command
}

func parseHolder(arg string) (name string, hosts []string, _ error) {
	name, list, _ := strings.Cut(arg, "=")
	if err := membership.CheckName(name); err != nil {
		return "", nil, err
	}
	if strings.EqualFold(name, security.AuthorityName) {
		return "", nil, fmt.Errorf("%s is the name of the authority's files; give the node another", name)
	}
	for host := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
		if net.ParseIP(host) == nil && !dnsName.MatchString(host) {
			return "", nil, fmt.Errorf("%.70q is no host's name or address; put spaces between the nodes", host)
		}
		hosts = append(hosts, host)
	}
	return name, hosts, nil
}
