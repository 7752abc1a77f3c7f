package dburl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"

	"github.com/jackc/pgx/v5/pgconn"
)

// certificates is the TLS files of a logged PostgreSQL URL, which pgx would read from any path.
type certificates struct {
	root, cert, key string
	secret          func(ref string) (string, error)
}

// takeCertificates moves the files' names out of the parameters.
func takeCertificates(query url.Values, secret func(ref string) (string, error)) (*certificates, error) {
	c := &certificates{cert: query.Get("sslcert"), key: query.Get("sslkey"), secret: secret}
	if (c.cert == "") != (c.key == "") {
		return nil, errors.New("the URL's sslcert and sslkey go together")
	}
	if root := query.Get("sslrootcert"); root != "" && root != "system" {
		c.root = root
		query.Set("sslrootcert", "")
		if query.Get("sslmode") == "require" { // as libpq has it
			query.Set("sslmode", "verify-ca")
		}
	}
	return c, nil
}

// load reads the files into the ways to one host.
func (c *certificates) load(ways []*pgconn.FallbackConfig) error {
	for _, way := range ways {
		if way.TLSConfig != nil {
			if err := cmp.Or(c.loadRoot(way.TLSConfig), c.loadPair(way.TLSConfig)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *certificates) loadRoot(config *tls.Config) error {
	if c.root == "" {
		return nil
	}
	authorities, err := c.secret("file:" + c.root)
	if err != nil {
		return fmt.Errorf("sslrootcert: %w", err)
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(authorities)) {
		return errors.New("sslrootcert: it has no certificate in PEM")
	}
	return nil
}

func (c *certificates) loadPair(config *tls.Config) error {
	if c.cert == "" {
		return nil
	}
	cert, certErr := c.secret("file:" + c.cert)
	key, keyErr := c.secret("file:" + c.key)
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return fmt.Errorf("sslcert and sslkey: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return nil
}
