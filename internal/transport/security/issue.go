package security

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	// backdate allows for clocks that are behind.
	backdate = 24 * time.Hour
	// AuthorityName is what the authority's two files are called, in place of a node's name.
	AuthorityName = "ca"
	tokensFile    = "tokens"
)

// Set is a directory with an authority, the nodes' certificates and keys, and tokens.
type Set string

// Config names the files that a node needs.
func (s Set) Config(node string) Config {
	return Config{Cert: s.path(node + ".pem"), Key: s.path(node + ".key"), CA: s.path(AuthorityName + ".pem"), Tokens: s.path(tokensFile)}
}

func (s Set) path(name string) string { return filepath.Join(string(s), name) }

// Issue makes or renews a node's certificate, for clients who reach it at the
// given hosts. The set's authority and tokens are made if it has none.
func (s Set) Issue(node string, hosts []string, life time.Duration) error {
	authority, err := s.authority()
	if err != nil {
		return err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: node}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, host := range append([]string{node, "localhost", "127.0.0.1", "::1"}, hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	if err := s.sign(node, template, &authority, life); err != nil {
		return err
	}
	if _, err := os.Stat(s.path(tokensFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(s.path(tokensFile), fmt.Appendf(nil, "# ROLE TOKEN\nadmin %s\nwrite %s\nread %s\n", rand.Text(), rand.Text(), rand.Text()), 0o600)
}

func (s Set) authority() (tls.Certificate, error) {
	files := s.Config(AuthorityName)
	if _, err := os.Stat(files.Cert); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(string(s), 0o700); err != nil {
			return tls.Certificate{}, err
		}
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "Decree cluster " + rand.Text()[:8]},
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign}
		if err := s.sign(AuthorityName, template, nil, authorityLife); err != nil {
			return tls.Certificate{}, err
		}
	}
	authority, err := loadPair(files.Cert, files.Key)
	if err != nil {
		err = fmt.Errorf("the authority in %s cannot sign: %w", s, err)
	}
	return authority, err
}

// sign writes a new key and its certificate. With no authority it signs itself.
func (s Set) sign(name string, template *x509.Certificate, authority *tls.Certificate, life time.Duration) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-backdate), time.Now().Add(life)
	certificate, signErr := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	encodedKey, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(signErr, keyErr); err != nil {
		return err
	}
	files := s.Config(name)
	if err := os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), 0o600); err != nil {
		return err
	}
	return os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644)
}

func loadPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, certErr := os.ReadFile(certFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(withoutMark(certificate), withoutMark(key))
}

// withoutMark drops a byte-order mark, behind which PEM finds no first block.
func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }
