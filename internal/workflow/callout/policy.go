package callout

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/decree/decree/api"
)

// DefaultCalls is how many calls a node makes to one service at a time.
const DefaultCalls = 64

// Config is a node's settings for calling services.
type Config struct {
	// Allow is HOST[:PORT] for each service that may be called.
	Allow []string
	// Headers is HOST[:PORT]=NAME: VALUE for each header to add.
	Headers []string
	// Secrets is HOST[:PORT],...=file:PATH or =env:NAME for each secret that a logged URL may refer to.
	Secrets []string
	// SecretsDir has the files that any logged URL may refer to by their names. Empty means none.
	SecretsDir string
	// AwaitRules holds all calls back until the first SetRules.
	AwaitRules bool
	// KeyFile holds the key to sign with, if calls are signed.
	KeyFile string
	// TLSCert and TLSKey are the files of a client certificate. TLSCA has authorities to trust beside the system's.
	TLSCert, TLSKey, TLSCA string
	// Calls bounds those to one service at a time.
	Calls int
	// Dial replaces TCP, for a simulated network. Its connections must be syscall.Conns.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

type header struct {
	to          service
	name, value string
}

type policy struct {
	allowed  []service
	loopback bool
	headers  []header
	grants   []grant
	logged   *loggedRules

	secretsDir string

	authorities *reloadable[x509.CertPool]
	certificate *reloadable[tls.Certificate]
	key         *reloadable[[]byte]
}

func (c Config) policy(private bool) (p policy, err error) {
	if c.Calls < 1 {
		return p, fmt.Errorf("--service-calls %d: the least is 1", c.Calls)
	}
	p.loopback, p.logged, p.secretsDir = private && len(c.Allow) == 0, newLoggedRules(), c.SecretsDir
	if !c.AwaitRules {
		p.SetRules(nil)
	}
	for _, text := range c.Allow {
		allowed, err := parsePattern(text)
		if err != nil {
			return p, fmt.Errorf("--allow-service: %w", err)
		}
		p.allowed = append(p.allowed, allowed)
	}
	for i, text := range c.Headers {
		pattern, field, _ := strings.Cut(text, "=")
		name, value, found := strings.Cut(field, ":")
		to, err := parsePattern(pattern)
		if value = strings.TrimSpace(value); err != nil || !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return p, fmt.Errorf("--service-header: number %d is not HOST[:PORT]=NAME: VALUE", i+1) // its text may be a secret
		}
		name = http.CanonicalHeaderKey(name)
		if err := checkSettable(name, value); err != nil {
			return p, fmt.Errorf("--service-header: number %d: %w", i+1, err)
		}
		p.headers = append(p.headers, header{to, name, value})
	}
	if p.grants, err = parseGrants(c.Secrets); err != nil {
		return p, err
	}
	p.authorities = &reloadable[x509.CertPool]{read: c.readAuthorities}
	p.certificate = &reloadable[tls.Certificate]{read: c.readCertificate}
	p.key = &reloadable[[]byte]{read: c.readKey}
	return p, cmp.Or(p.authorities.load(), p.certificate.load(), p.key.load())
}

// vouch adds the operator's headers to a request, and its signature.
func (p policy) vouch(request *http.Request, body string) {
	for _, h := range p.headers {
		switch {
		case !h.to.covers(serviceOf(request.URL)):
		case h.name == "Host":
			request.Host = h.value
		default:
			request.Header.Set(h.name, h.value)
		}
	}
	if key := p.key.current.Load(); key != nil {
		request.Header.Set(api.SignatureHeader, api.Signature(*key, time.Now().Unix(), request.URL.RequestURI(), request.Header, []byte(body)))
	}
}

// Check tells why a URL may not be called.
func (p policy) Check(address string) error {
	_, err := p.parse(address)
	return err
}

var ownParameters = []string{"gid", "trans_type", "branch_id", "op"}

// CheckURL tells why no node would call a URL, whichever hosts it allows.
func CheckURL(address string) error {
	_, err := parseURL(address)
	return err
}

func (p policy) parse(address string) (*url.URL, error) {
	u, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	return u, p.permit(serviceOf(u))
}

func parseURL(address string) (*url.URL, error) {
	if len(address) > api.MaxURLBytes {
		return nil, fmt.Errorf("the URL has %d bytes; the limit is %d KiB", len(address), api.MaxURLBytes>>10)
	}
	u, err := url.Parse(address)
	switch {
	case err == nil && u.User != nil:
		return nil, errors.New("the URL has a user or a password, which the log would store; use the nodes' --service-header")
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !validPort(u.Port()):
		return nil, fmt.Errorf("%.80q is not an http or https URL", address)
	case strings.ContainsAny(address, "# "):
		return nil, errors.New("the URL has a # or a space; write them as %23 and %20")
	case u.RawQuery != "" && slices.ContainsFunc(ownParameters, u.Query().Has):
		return nil, errors.New("the URL has one of the parameters that the node adds: " + strings.Join(ownParameters, ", "))
	}
	return u, nil
}

// Permit tells why the node may not connect to a HOST:PORT.
func (p policy) Permit(address string) error { return p.permit(serviceOf(&url.URL{Host: address})) }

func (p policy) permit(to service) error {
	logged := p.logged.current.Load()
	if logged == nil {
		return errNoRules
	}
	if denial, denied := logged.denial(to); denied {
		return fmt.Errorf("the host %s is not allowed, since decree service deny %s; to lift that, run decree service allow %[1]s", to, denial.pattern())
	}
	covers := func(s service) bool { return s.covers(to) }
	if p.loopback && Loopback(to.host) || slices.ContainsFunc(p.allowed, covers) || slices.ContainsFunc(logged.allowed, covers) {
		return nil
	}
	return fmt.Errorf("the host %s is not allowed; run decree service allow %[1]s", to)
}
