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
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// kind is what a URL's scheme stands for.
type kind struct {
	open func(*Target, *callout.Caller) (Sink, error)
	// server is what has to be running, and port where it usually listens.
	server, port string
	// parameters are those of a broker's URL, and secrets the parts of it that they can refer to.
	parameters, secrets []string
}

var kinds = map[string]kind{
	"http":  {openWebhook, "the service", "80", nil, nil},
	"https": {openWebhook, "the service", "443", nil, nil},
	"nats":  {openJetStream, "nats-server", "4222", []string{"tls", "password_file", "password_env", "token_file", "token_env"}, []string{partPassword, partToken}},
	"kafka": {openKafka, "the broker", "9092", []string{"tls", "sasl", "password_file", "password_env"}, []string{partPassword}},
}

// Target is a sink's settings, checked for their form.
type Target struct {
	kind         kind
	relay, shown string
	topic        topic
	hosts        []string // HOST:PORT
	tls          bool

	webhook string // its URL, less a reference to a secret

	user, sasl string
	secret     secret
	// exposed is the part of the URL that has a secret in clear, if any.
	exposed string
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

// permitted tells why a node may not connect to the sink, or lacks the secret for it.
func (t *Target) permitted(caller *callout.Caller) error {
	if t.webhook != "" {
		_, err := t.webhookURL(caller)
		return err
	}
	for _, host := range t.hosts {
		if err := caller.Permit(host); err != nil {
			return err
		}
	}
	_, err := t.readSecret(caller)
	return err
}

func (t *Target) parseWebhook(address string) error {
	if strings.Contains(address, "@") {
		return errors.New("a webhook's URL takes no user or password; use the nodes' --service-header, and write any other @ as %40")
	}
	u, err := url.Parse(address)
	if err != nil {
		return errors.New("the sink's URL is malformed")
	}
	t.shown, t.tls = u.Scheme+"://"+u.Host+u.EscapedPath(), u.Scheme == "https"
	if err := t.takeReference(u.Query(), partQuery); err != nil {
		return err
	}
	// The other parameters keep their order and their spelling, which a signature may cover.
	base, query, _ := strings.Cut(address, "?")
	others := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		return strings.HasPrefix(parameter, partQuery+"_file=") || strings.HasPrefix(parameter, partQuery+"_env=")
	})
	switch t.webhook = address; {
	case t.secret.ref != "":
		t.webhook = base + "?" + strings.Join(append(others, ""), "&")
	case len(others) <= strings.Count(query, "&"): // package url drops a malformed parameter in silence
		return errors.New("the sink's query_file or query_env is malformed; write % and ; in it as %25 and %3B")
	}
	if slices.ContainsFunc(others, looksSecret) {
		t.exposed = partQuery
	}
	return t.addHost(u.Host)
}

// parseBroker reads [USER[:PASSWORD]@]HOST[:PORT],...[?PARAMETERS], which has too many hosts for package url.
func (t *Target) parseBroker(scheme, rest string) error {
	var user *url.Userinfo
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		u, err := url.Parse("//" + rest[:at] + "@host")
		if err != nil || u.User == nil || u.Host != "host" || u.RawQuery != "" {
			return errors.New("the sink's user or password is malformed; write / ? # % and spaces in it as %2F %3F %23 %25 and %20, and an @ in a parameter as %40")
		}
		user, rest = u.User, rest[at+1:]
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
	if err := t.parseLogin(user, values); err != nil {
		return err
	}
	if t.sasl = strings.ToLower(values.Get("sasl")); t.sasl != "" && (t.sasl != "plain" && scramHashes[t.sasl] == nil || t.secret.part == "") {
		return errors.New("the sink's sasl must be plain, scram-sha-256 or scram-sha-512, and needs USER@ and password_file or password_env")
	}
	return nil
}

func (t *Target) parseLogin(user *url.Userinfo, values url.Values) error {
	if err := t.takeReference(values, t.kind.secrets...); err != nil {
		return err
	}
	password, hasPassword := user.Password()
	switch t.user = user.Username(); {
	case t.secret.part == partPassword && (t.user == "" || hasPassword):
		return errors.New("with password_file or password_env, the sink's URL needs USER@ before its hosts, and no password")
	case t.secret.part == partToken && user != nil:
		return errors.New("with token_file or token_env, the sink's URL takes no USER@ or TOKEN@")
	case t.secret.part != "" || user == nil:
	case !hasPassword && slices.Contains(t.kind.secrets, partToken):
		t.user, t.secret, t.exposed = "", secret{part: partToken, inline: t.user}, partToken
	default:
		t.secret, t.exposed = secret{part: partPassword, inline: password}, partPassword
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
