// Package security holds what lets a node tell whom it talks to: its certificate,
// the authority that signs its peers', and the tokens of its clients.
//
// A certificate is a node's if it has the node's name among its DNS names.
// Files are read again while the node runs; a set that does not load is not used.
package security

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/pace"
)

// reloadPoll is how soon a changed file counts.
const reloadPoll = time.Second

// Config names the files. Those of TLS come all three or not at all.
type Config struct {
	Cert, Key, CA string
	Tokens        string
}

// Keyring is the files as they last loaded.
type Keyring struct {
	config      Config
	node        string
	loading     sync.Mutex // or an older reading could be stored last
	credentials atomic.Pointer[credentials]
	tokens      atomic.Pointer[tokens]
}

type credentials struct {
	own       tls.Certificate
	authority *x509.CertPool
}

// Open loads a node's files.
func Open(config Config, node string) (*Keyring, error) {
	if (config.Cert == "") != (config.Key == "") || (config.Cert == "") != (config.CA == "") {
		return nil, errors.New("--tls-cert, --tls-key and --tls-ca go together; decree-node certs makes all three")
	}
	k := &Keyring{config: config, node: node}
	return k, k.Load()
}

// Load reads the files. What does not load stays as it was.
func (k *Keyring) Load() error {
	k.loading.Lock()
	defer k.loading.Unlock()
	return errors.Join(k.loadCredentials(), k.loadTokens())
}

// HasTLS reports whether all ports speak TLS.
func (k *Keyring) HasTLS() bool { return k.config.Cert != "" }

// HasTokens reports whether clients need a token.
func (k *Keyring) HasTokens() bool { return k.config.Tokens != "" }

// Expiry is the end of the node's certificate, or zero if it has none.
func (k *Keyring) Expiry() time.Time {
	if !k.HasTLS() {
		return time.Time{}
	}
	return k.credentials.Load().own.Leaf.NotAfter
}

// Watch loads the files again and again, until the context ends.
func (k *Keyring) Watch(ctx context.Context, logger *slog.Logger) {
	// A failure counts when it is seen twice, since a certificate and its key are not replaced at once.
	for last, reported := "", ""; (k.HasTLS() || k.HasTokens()) && pace.Pause(ctx, reloadPoll); {
		failure, expiry, before := "", k.Expiry(), k.tokens.Load()
		if err := k.Load(); err != nil {
			failure = err.Error()
		}
		if !k.Expiry().Equal(expiry) {
			logger.Info("using a new certificate", "expires", k.Expiry())
		}
		if before != nil && !maps.Equal(*before, *k.tokens.Load()) {
			logger.Info("using new tokens", "count", len(*k.tokens.Load()))
		}
		if failure == last && failure != reported {
			if reported = failure; failure != "" {
				logger.Error("a file does not load, and what it held before stays in use", "error", failure)
			} else {
				logger.Info("the files load again")
			}
		}
		last = failure
	}
}

// LoadAuthority reads the certificates in a PEM file.
func LoadAuthority(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(withoutMark(text)) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return pool, nil
}

func (k *Keyring) loadCredentials() error {
	if !k.HasTLS() {
		return nil
	}
	authority, err := LoadAuthority(k.config.CA)
	if err != nil {
		return fmt.Errorf("--tls-ca: %w", err)
	}
	own, err := loadPair(k.config.Cert, k.config.Key)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	options := x509.VerifyOptions{DNSName: k.node, Roots: authority, Intermediates: x509.NewCertPool()}
	for _, encoded := range own.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(encoded); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := own.Leaf.Verify(options); err != nil {
			return fmt.Errorf("--tls-cert: the peers of %s would not accept it: %w", k.node, err)
		}
	}
	k.credentials.Store(&credentials{own, authority})
	return nil
}

// ForClients is the TLS of the ports for clients.
func (k *Keyring) ForClients() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &k.credentials.Load().own, nil }}
}

// Peer is who is at the other end of a connection to the peer port.
type Peer struct {
	// unchecked means that there is no TLS, and so no telling.
	unchecked   bool
	certificate *x509.Certificate
}

// Is reports whether the peer may be the named node.
func (p Peer) Is(node string) bool {
	return p.unchecked || p.certificate != nil && p.certificate.VerifyHostname(node) == nil
}

// AcceptPeer secures a connection from a holder of a certificate that the authority has signed.
func (k *Keyring) AcceptPeer(ctx context.Context, conn net.Conn) (net.Conn, Peer, error) {
	if !k.HasTLS() {
		return conn, Peer{unchecked: true}, nil
	}
	c := k.credentials.Load()
	secured := tls.Server(conn, &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{c.own},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: c.authority, SessionTicketsDisabled: true})
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, Peer{}, err
	}
	return abrupt{secured}, Peer{certificate: secured.ConnectionState().PeerCertificates[0]}, nil
}

// DialPeer connects to an address, where the named node has to answer.
func (k *Keyring) DialPeer(ctx context.Context, node, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || !k.HasTLS() {
		return conn, err
	}
	c := k.credentials.Load()
	secured := tls.Client(conn, &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{c.own}, RootCAs: c.authority, ServerName: node})
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return abrupt{secured}, nil
}

// abrupt closes without a last word, which a paused peer would keep waiting for seconds.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }
