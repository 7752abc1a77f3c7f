//go:build faults

package faults

import (
	"context"
	"net"
	"os"
)

// A test's DNS server gets every query. Go would ask only those in /etc/resolv.conf.
func init() {
	if server := os.Getenv("DECREE_FAULTS_DNS"); server != "" {
		net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "udp", server)
		}}
	}
}
