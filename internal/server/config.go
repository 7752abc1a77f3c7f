package server

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/internal/callout"
)

// Defaults for a node's own settings.
const (
	DefaultHTTP            = "127.0.0.1:7401"
	DefaultPeer            = "127.0.0.1:7402"
	DefaultElectionTimeout = 400 * time.Millisecond
	DefaultSnapshotEntries = 32 << 10
)

// Config is how one node is started.
type Config struct {
	ID   string
	Data string
	// Peers is NAME=HOST:PORT for every node, as this one reaches it. Empty means a cluster of one.
	Peers []string
	// PeerListen is where to listen for peers, if not at this node's own entry in Peers.
	PeerListen string
	Listen     string
	HTTP       string

	// Resources is NAME=URL for each SQL database.
	Resources []string
	Services  callout.Config

	ElectionTimeout time.Duration
	SnapshotEntries int

	Shape Shape
}

var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// addresses checks the settings, and returns each node's peer address.
func (c Config) addresses() (map[string]string, error) {
	switch {
	case !nodeName.MatchString(c.ID):
		return nil, fmt.Errorf("--id %q: a node's name is up to 63 letters, digits, dots, dashes and underscores", c.ID)
	case c.Data == "":
		return nil, errors.New("--data is empty")
	case c.ElectionTimeout < 50*time.Millisecond:
		return nil, fmt.Errorf("--election-timeout %v: the least is 50ms", c.ElectionTimeout)
	case c.SnapshotEntries < 16:
		return nil, fmt.Errorf("--snapshot-entries %d: the least is 16", c.SnapshotEntries)
	case len(c.Peers) == 0:
		return map[string]string{c.ID: cmp.Or(c.PeerListen, DefaultPeer)}, nil
	}
	addresses, owners := map[string]string{}, map[string]string{}
	for _, peer := range c.Peers {
		name, address, _ := strings.Cut(peer, "=")
		name, address = strings.TrimSpace(name), strings.TrimSpace(address)
		switch {
		case !nodeName.MatchString(name) || !dialable(address):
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

func dialable(address string) bool {
	host, port, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	return err == nil && portErr == nil && host != "" && number != 0
}

func list(names []string) string { return strings.Join(names, ",") }
