package callout

import (
	"cmp"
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

// pattern is how an operator writes it.
func (s service) pattern() string { return strings.TrimSuffix(s.String(), ":") }

// includes is covers for another pattern: it covers all that the other does.
func (s service) includes(other service) bool {
	if strings.HasPrefix(s.host, "*") {
		other.host = strings.Replace(other.host, "*", "any", 1)
	}
	return s.covers(other)
}

// domainName has no number as its last label, which would make it an address.
var domainName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

func serviceOf(u *url.URL) service {
	s := service{strings.ToLower(u.Hostname()), portOf(u)}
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
			return service{host, portOf(u)}, nil
		}
	}
	return service{}, fmt.Errorf("%.80q is not HOST or *.DOMAIN, with or without :PORT", text)
}

// portOf has one spelling for each port, so that :080 does not get past a denial of :80.
func portOf(u *url.URL) string { return cmp.Or(strings.TrimLeft(u.Port(), "0"), u.Port()) }

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && number != 0
}

// Loopback reports whether a host is this machine, without asking DNS.
func Loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
