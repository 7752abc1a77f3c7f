package callout

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// service is a host and a port. As a pattern, it may have no port, for any, and *. before a domain, for the names under it.
type service struct{ host, port string }

func (s service) String() string { return net.JoinHostPort(s.host, s.port) }

func (s service) covers(other service) bool {
	if s.port != "" && s.port != other.port {
		return false
	}
	if domain, wild := strings.CutPrefix(s.host, "*"); wild {
		// An address can end like a name, by its zone: [::1%.example.internal].
		return strings.HasSuffix(other.host, domain) && domainName.MatchString(other.host)
	}
	return s.host == other.host
}

// domainName has no number as its last label, which would make it an address.
var domainName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

func serviceOf(u *url.URL) service {
	s := service{strings.ToLower(u.Hostname()), u.Port()}
	if s.port == "" {
		if s.port = "80"; u.Scheme == "https" {
			s.port = "443"
		}
	}
	return s
}

func parsePattern(text string) (service, error) {
	text = strings.TrimSpace(text)
	u, err := url.Parse("//" + text)
	if err == nil && u.Host == text && u.Hostname() != "" && validPort(u.Port()) {
		host := strings.ToLower(u.Hostname())
		if domain, wild := strings.CutPrefix(host, "*."); wild && domainName.MatchString(domain) || !strings.Contains(host, "*") {
			return service{host, u.Port()}, nil
		}
	}
	return service{}, fmt.Errorf("%.80q is not HOST or *.DOMAIN, with or without :PORT", text)
}

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && number != 0
}

// Loopback reports whether a host is this machine, without asking DNS.
func Loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
