package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/workflow/callout"
)

// Defaults for a node's own settings.
const (
	DefaultHTTP            = "127.0.0.1:7401"
	DefaultPeer            = "127.0.0.1:7402"
	DefaultElectionTimeout = 400 * time.Millisecond
	DefaultSnapshotEntries = 32 << 10
	DefaultScrubInterval   = time.Hour
)

// Config is how one node is started.
type Config struct {
	ID   string
	Data string
	// Peers is NAME=HOST:PORT for this node and others, as this one reaches them. Empty means a cluster of one.
	Peers []string
	// PeerListen is where to listen for peers, if not at this node's own entry in Peers.
	PeerListen string
	Listen     string
	HTTP       string

	// Resources is NAME=URL for each SQL database.
	Resources []string
	// FailoverWindow is how far behind a promoted replica may be, for Decree to know every commit that it lacks.
	FailoverWindow time.Duration
	Services       callout.Config

	ElectionTimeout time.Duration
	SnapshotEntries int
	// CacheBytes is the memory for keys, names and the like; 0 means the default.
	CacheBytes int64
	// ScrubInterval is the pause between two checks of the stored data.
	ScrubInterval time.Duration

	Security security.Config
	// Insecure allows ports beyond loopback without TLS and tokens.
	Insecure    bool
	Connections int
	SlowClient  time.Duration

	Shape Shape

	// Reload has the node read its files again.
	Reload <-chan os.Signal
}

// services fills in what the flags leave to the node.
func (c Config) services() callout.Config {
	services := c.Services
	services.SecretsDir, services.AwaitRules = cmp.Or(services.SecretsDir, filepath.Join(c.Data, secretsDir)), true
	return services
}

func (c Config) checkLimits() error {
	switch {
	case c.ElectionTimeout < 50*time.Millisecond:
		return fmt.Errorf("--election-timeout %v: the least is 50ms", c.ElectionTimeout)
	case c.SnapshotEntries < 16:
		return fmt.Errorf("--snapshot-entries %d: the least is 16", c.SnapshotEntries)
	case c.CacheBytes != 0 && c.CacheBytes < storage.MinCacheBytes:
		return fmt.Errorf("--cache-size %d: the least is 64KiB", c.CacheBytes)
	case c.ScrubInterval < time.Second:
		return fmt.Errorf("--scrub-interval %v: the least is 1s", c.ScrubInterval)
	case c.FailoverWindow < time.Second:
		return fmt.Errorf("--failover-window %v: the least is 1s", c.FailoverWindow)
	case c.Connections < 1:
		return fmt.Errorf("--connections %d: the least is 1", c.Connections)
	case c.SlowClient < time.Second:
		return fmt.Errorf("--slow-client %v: the least is 1s", c.SlowClient)
	default:
		return nil
	}
}

// checkExposure refuses to open a port to the network with no lock on it, unless that is asked for.
func (c Config) checkExposure(peerListen string, keys *security.Keyring) error {
	for _, port := range []struct {
		flag, address string
		locked        bool
	}{{"--listen", c.Listen, keys.HasTLS() && keys.HasTokens()}, {"--http", c.HTTP, keys.HasTLS() && keys.HasTokens()}, {"--peers", peerListen, keys.HasTLS()}} {
		if _, _, err := net.SplitHostPort(port.address); err != nil {
			return fmt.Errorf("%s %q: give HOST:PORT", port.flag, port.address)
		}
		if !private(port.address) && !port.locked && !c.Insecure {
			return fmt.Errorf("%s %s is beyond loopback, so it needs --tls-cert, --tls-key, --tls-ca and --tokens (decree-node certs makes them), "+
				"or else --insecure, with which anyone who reaches the port controls the cluster", port.flag, port.address)
		}
	}
	return nil
}

// private reports whether only this machine can reach the addresses.
func private(addresses ...string) bool {
	for _, address := range addresses {
		if host, _, _ := net.SplitHostPort(address); !callout.Loopback(host) {
			return false
		}
	}
	return true
}

// addresses checks who and where the node is, and returns each listed node's peer address.
func (c Config) addresses() (map[string]string, error) {
	switch err := membership.CheckName(c.ID); {
	case err != nil:
		return nil, fmt.Errorf("--id %w", err)
	case c.Data == "":
		return nil, errors.New("--data is empty")
	case len(c.Peers) == 0:
		return map[string]string{c.ID: cmp.Or(c.PeerListen, DefaultPeer)}, nil
	}
	addresses, owners := map[string]string{}, map[string]string{}
	for _, peer := range c.Peers {
		name, address, _ := strings.Cut(peer, "=")
		name, address = strings.TrimSpace(name), strings.TrimSpace(address)
		switch {
		case membership.CheckName(name) != nil || membership.CheckAddress(address) != nil:
			return nil, fmt.Errorf("--peers: %q is not NAME=HOST:PORT", peer)
		case addresses[name] != "":
			return nil, fmt.Errorf("--peers lists %s twice", name)
		case owners[address] != "":
			return nil, fmt.Errorf("--peers gives %s and %s the same address %s", owners[address], name, address)
		}
		addresses[name], owners[address] = address, name
	}
	if addresses[c.ID] == "" {
		return nil, fmt.Errorf("--peers lists %s, but not this node, %s", list(slices.Sorted(maps.Keys(addresses))), c.ID)
	}
	return addresses, nil
}

func list(names []string) string { return strings.Join(names, ",") }
