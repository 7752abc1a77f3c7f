package localcluster

import (
	"crypto/tls"
	"net/http"
	"os"
	"regexp"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/transport/security"
)

// Access is how to get into a cluster. The zero value is for one with no locks.
type Access struct {
	// Set is the directory of its certificates and tokens.
	Set    security.Set
	tls    *tls.Config
	tokens string
}

// OpenAccess reads a set, unless its name is empty.
func OpenAccess(set security.Set) (Access, error) {
	if set == "" {
		return Access{}, nil
	}
	authority, err := security.LoadAuthority(set.Config("").CA)
	if err != nil {
		return Access{}, err
	}
	tokens, err := os.ReadFile(set.Config("").Tokens)
	return Access{set, &tls.Config{RootCAs: authority}, string(tokens)}, err
}

// lock gives a node its certificate, and returns its flags.
func lock(set security.Set, node string) ([]string, error) {
	const life = 30 * 24 * time.Hour
	files := set.Config(node)
	return []string{"--tls-cert", files.Cert, "--tls-key", files.Key, "--tls-ca", files.CA, "--tokens", files.Tokens}, set.Issue(node, nil, life)
}

// Token returns one with a role, or nothing.
func (a Access) Token(role security.Role) string {
	if match := regexp.MustCompile(`(?m)^` + role.String() + ` (\S+)`).FindStringSubmatch(a.tokens); match != nil {
		return match[1]
	}
	return ""
}

// Config is for a client with the admin role.
func (a Access) Config(endpoints ...string) client.Config {
	return client.Config{Endpoints: endpoints, TLS: a.tls, Token: a.Token(security.Admin)}
}

// URL is that of a path on a node.
func (n *Node) URL(path string) string {
	if n.tls != nil {
		return "https://" + n.HTTP + path
	}
	return "http://" + n.HTTP + path
}

// Web keeps no connection, since that would not survive a node's next death.
func (a Access) Web() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: a.tls, DisableKeepAlives: true}}
}
