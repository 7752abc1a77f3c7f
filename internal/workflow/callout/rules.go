package callout

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// maxRules keeps the settings small, since every node reads them twice a second.
const maxRules = 512

var errNoRules = errors.New("this node has not heard from the coordinator yet which hosts it may call")

// rules is the hosts that the log allows and denies.
//
// Invariant: an allowed pattern that lies within a denied one is the later of the two, and so an exception to it.
type rules struct{ allowed, denied []service }

// denial finds what keeps the node from calling a service.
func (r *rules) denial(to service) (service, bool) {
	for _, denied := range r.denied {
		if denied.covers(to) && !slices.ContainsFunc(r.allowed, func(s service) bool { return s.covers(to) && denied.includes(s) }) {
			return denied, true
		}
	}
	return service{}, false
}

// loggedRules is the rules as last heard.
type loggedRules struct {
	current atomic.Pointer[rules] // nil until heard is closed
	heard   chan struct{}
}

func newLoggedRules() *loggedRules { return &loggedRules{heard: make(chan struct{})} }

// SetRules makes the log's rules hold from the next call on.
func (p policy) SetRules(logged []*wire.ServiceRule) {
	next := &rules{}
	for _, rule := range logged {
		if rule.GetDenied() {
			next.denied = append(next.denied, patternOf(rule))
		} else {
			next.allowed = append(next.allowed, patternOf(rule))
		}
	}
	if p.logged.current.Swap(next) == nil {
		close(p.logged.heard)
	}
}

// AwaitRules returns nil once the node knows the log's rules. Before that it permits no host.
func (p policy) AwaitRules(ctx context.Context) error {
	if p.logged.current.Load() != nil {
		return nil
	}
	select {
	case <-p.logged.heard:
		return nil
	case <-ctx.Done():
		return errNoRules
	}
}

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-][a-z0-9_.-]{0,252}$`)

// NewRule checks a pattern, and gives it one spelling. Its error does not quote what may be a URL with a password.
func NewRule(text string, denied bool) (*wire.ServiceRule, error) {
	s, err := parsePattern(text)
	if address, _ := netip.ParseAddr(s.host); err != nil || !hostName.MatchString(s.host) && (!address.IsValid() || address.Zone() != "") {
		return nil, errors.New("expected one HOST or *.DOMAIN, with or without a :PORT up to 65535, such as stock.internal:8080 or [::1], and no scheme or path")
	}
	return &wire.ServiceRule{Host: s.pattern(), Denied: denied}, nil
}

func patternOf(rule *wire.ServiceRule) service {
	s, _ := parsePattern(rule.GetHost()) // NewRule has checked it
	return s
}

// WithRule adds a rule to a list, which it changes. A denial replaces all rules within it. An allowance lifts
// only the denial that is spelled the same, so that a wildcard or a host without its port lifts none by accident.
func WithRule(logged []*wire.ServiceRule, rule *wire.ServiceRule) ([]*wire.ServiceRule, error) {
	added := patternOf(rule)
	logged = slices.DeleteFunc(logged, func(other *wire.ServiceRule) bool {
		old := patternOf(other)
		return added.includes(old) && (rule.GetDenied() || added == old || added.host == old.host && !other.GetDenied())
	})
	if len(logged) >= maxRules {
		return nil, fmt.Errorf("the log has %d hosts, which is the limit; to replace several with one, deny a *.DOMAIN that covers them, and allow it if need be", maxRules)
	}
	logged = append(logged, rule)
	slices.SortFunc(logged, func(a, b *wire.ServiceRule) int { return strings.Compare(a.GetHost(), b.GetHost()) })
	return logged, nil
}

// List shows some logged rules, and then what this node's flags allow.
func (p policy) List(logged []*wire.ServiceRule) *api.ServiceList {
	list := &api.ServiceList{}
	for _, rule := range logged {
		list.Services = append(list.Services, &api.ServiceEntry{Host: rule.GetHost(), Denied: rule.GetDenied(), Source: api.ServiceEntry_log})
	}
	own := func(s service, source api.ServiceEntry_Source) {
		overruled := slices.ContainsFunc(logged, func(rule *wire.ServiceRule) bool { return rule.GetDenied() && patternOf(rule).includes(s) })
		list.Services = append(list.Services, &api.ServiceEntry{Host: s.pattern(), Denied: overruled, Source: source})
	}
	for _, allowed := range p.allowed {
		own(allowed, api.ServiceEntry_flag)
	}
	if p.loopback {
		for _, host := range [...]string{"localhost", "127.0.0.1", "::1"} {
			own(service{host: host}, api.ServiceEntry_loopback)
		}
	}
	return list
}
