package sink

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/wire"
)

// kind is what a URL's scheme stands for.
type kind struct {
	open func(*Target, *callout.Caller) (Sink, error)
	// server is what has to be running, and port where it usually listens.
	server, port string
	// parameters are those of a broker's URL.
	parameters []string
}

var kinds = map[string]kind{
	"http":  {openWebhook, "the service", "80", nil},
	"https": {openWebhook, "the service", "443", nil},
	"nats":  {openJetStream, "nats-server", "4222", []string{"tls"}},
	"kafka": {openKafka, "the broker", "9092", []string{"tls", "sasl"}},
}

// Target is a sink's settings, checked for their form.
type Target struct {
	kind         kind
	relay, shown string
	topic        topic
	hosts        []string // HOST:PORT
	tls          bool

	webhook string // its URL

	user *url.Userinfo
	sasl string
}

// Parse reads a relay's sink and topic. Its errors quote neither, for a mistyped URL may have its password anywhere.
func Parse(plan *wire.RelayPlan) (_ *Target, err error) {
	scheme, rest, _ := strings.Cut(plan.GetSink(), "://")
	scheme = strings.ToLower(scheme)
	t := &Target{kind: kinds[scheme], relay: plan.GetName()}
	switch {
	case len(plan.GetSink()) > api.MaxURLBytes:
		return nil, fmt.Errorf("the sink's URL has %d bytes; the limit is %d KiB", len(plan.GetSink()), api.MaxURLBytes>>10)
	case t.kind.open == nil:
		return nil, errors.New("the sink's URL must start with http://, https://, nats:// or kafka://")
	case t.kind.parameters == nil:
		err = t.parseWebhook(plan.GetSink())
	default:
		err = t.parseBroker(scheme, rest)
	}
	if err == nil {
		t.topic, err = parseTopic(plan.GetTopic())
	}
	return t, err
}

// String is the URL without its credentials and its query.
func (t *Target) String() string { return t.shown }

// permitted tells why a node may not connect to the sink.
func (t *Target) permitted(caller *callout.Caller) error {
	if t.webhook != "" {
		return caller.Check(t.webhook)
	}
	for _, host := range t.hosts {
		if err := caller.Permit(host); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) parseWebhook(address string) error {
	if strings.Contains(address, "@") {
		return errors.New("a webhook's URL takes no user or password; use the nodes' --service-header, and write any other @ as %40")
	}
	u, err := url.Parse(address)
	if err != nil {
		return errors.New("the sink's URL is malformed")
	}
	t.webhook, t.shown, t.tls = address, u.Scheme+"://"+u.Host+u.EscapedPath(), u.Scheme == "https"
	return t.addHost(u.Host)
}

// parseBroker reads [USER[:PASSWORD]@]HOST[:PORT],...[?PARAMETERS], which has too many hosts for package url.
func (t *Target) parseBroker(scheme, rest string) error {
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		u, err := url.Parse("//" + rest[:at] + "@host")
		if err != nil || u.User == nil || u.Host != "host" {
			return errors.New("the sink's user or password is malformed; write / ? # % and spaces in it as %2F %3F %23 %25 and %20")
		}
		t.user, rest = u.User, rest[at+1:]
	}
	hosts, query, _ := strings.Cut(rest, "?")
	for host := range strings.SplitSeq(strings.TrimSuffix(hosts, "/"), ",") {
		if err := t.addHost(host); err != nil {
			return err
		}
	}
	t.shown = scheme + "://" + strings.Join(t.hosts, ",")
	values, err := url.ParseQuery(query)
	for name := range values {
		if !slices.Contains(t.kind.parameters, name) {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return fmt.Errorf("the only parameters of a %s URL are: %s", scheme, strings.Join(t.kind.parameters, ", "))
	}
	if t.tls, err = strconv.ParseBool(cmp.Or(values.Get("tls"), "false")); err != nil {
		return errors.New("the sink's tls is neither true nor false")
	}
	if t.sasl = strings.ToLower(values.Get("sasl")); t.sasl != "" && (mechanisms[t.sasl] == nil || t.user == nil) {
		return errors.New("the sink's sasl must be plain, scram-sha-256 or scram-sha-512, and needs USER:PASSWORD@")
	}
	return nil
}

func (t *Target) addHost(host string) error {
	u, err := url.Parse("//" + host)
	if err != nil || u.Host != host || u.Hostname() == "" {
		return errors.New("the sink's host is not HOST or HOST:PORT")
	}
	port := cmp.Or(u.Port(), t.kind.port)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return errors.New("the sink's port is not from 1 to 65535")
	}
	t.hosts = append(t.hosts, net.JoinHostPort(u.Hostname(), port))
	return nil
}
