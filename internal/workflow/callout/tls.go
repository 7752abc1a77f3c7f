package callout

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

func (c Config) readAuthorities() (*x509.CertPool, error) {
	if c.TLSCA == "" {
		return nil, nil
	}
	var pool *x509.CertPool
	authorities, err := os.ReadFile(c.TLSCA)
	if err == nil {
		pool, err = x509.SystemCertPool()
	}
	if err == nil && !pool.AppendCertsFromPEM(authorities) {
		err = errors.New("it has no certificate in PEM")
	}
	if err != nil {
		return nil, fmt.Errorf("--service-tls-ca: %w", err)
	}
	return pool, nil
}

func (c Config) readCertificate() (*tls.Certificate, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return nil, nil
	}
	if c.TLSCert == "" || c.TLSKey == "" {
		return nil, errors.New("--service-tls-cert and --service-tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--service-tls-cert and --service-tls-key: %w", err)
	}
	return &certificate, nil
}

// TLS returns the settings for one connection to a service or a broker.
func (p policy) TLS() *tls.Config {
	config := &tls.Config{RootCAs: p.authorities.current.Load()}
	if p.certificate.current.Load() != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			_ = p.certificate.load() // while only one of the two files has been renewed, the last pair serves
			return p.certificate.current.Load(), nil
		}
	}
	return config
}
