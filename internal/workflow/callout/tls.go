package callout

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
)

func (c Config) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if c.TLSCA != "" {
		authorities, err := os.ReadFile(c.TLSCA)
		if err == nil {
			config.RootCAs, err = x509.SystemCertPool()
		}
		if err == nil && !config.RootCAs.AppendCertsFromPEM(authorities) {
			err = errors.New("it has no certificate in PEM")
		}
		if err != nil {
			return nil, fmt.Errorf("--service-tls-ca: %w", err)
		}
	}
	if c.TLSCert == "" && c.TLSKey == "" {
		return config, nil
	}
	if c.TLSCert == "" || c.TLSKey == "" {
		return nil, errors.New("--service-tls-cert and --service-tls-key go together")
	}
	var latest atomic.Pointer[tls.Certificate]
	load := func() error {
		certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
		if err == nil {
			latest.Store(&certificate)
		}
		return err
	}
	if err := load(); err != nil {
		return nil, fmt.Errorf("--service-tls-cert and --service-tls-key: %w", err)
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		_ = load() // while only one of the two files has been renewed, the last pair serves
		return latest.Load(), nil
	}
	return config, nil
}

// TLS returns the settings for a connection to a service or a broker.
func (p policy) TLS() *tls.Config { return p.tls.Clone() }
