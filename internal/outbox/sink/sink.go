// Package sink delivers events to webhooks, NATS JetStream and Kafka.
//
// Invariants:
//   - It connects only to hosts that the operator allowed.
//   - An event's text never ends a header, nor adds a token or a wildcard to a topic.
//   - It sends a secret only to the hosts that the operator paired it with, unless it is in the secrets directory.
//   - No error or description holds a credential.
package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm/database"
)

const (
	// sendTimeout is that of a saga's call.
	sendTimeout = 10 * time.Second
	// reachTimeout leaves a check the time to tell of it.
	reachTimeout = 2 * time.Second
	// maxMessageBytes is room for the largest payload with the longest key and headers.
	maxMessageBytes = api.MaxValueBytes + 64<<10
)

// Sink is a connection to where events go. It is safe for concurrent use.
type Sink interface {
	// Send returns nil once the sink has acknowledged the event. After an error it may have it, or may yet.
	Send(context.Context, *api.Event) error
	// Ping tells a sink that is down from one that refuses some events.
	Ping(context.Context) error
	Close()
}

// diagnoser is a sink that can tell whether it would keep what it acknowledges.
type diagnoser interface {
	diagnose(context.Context) []*api.Finding
}

// Open connects to the sink.
func (t *Target) Open(ctx context.Context, caller *callout.Caller) (Sink, error) {
	if err := cmp.Or(caller.AwaitRules(ctx), t.permitted(caller)); err != nil {
		return nil, err
	}
	opened, err := t.kind.open(t, caller)
	if err != nil {
		return nil, t.unreachable(err)
	}
	s := guarded{opened, t, caller}
	if err := s.Ping(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (t *Target) unreachable(err error) error {
	if refusedLogin(err) {
		return fmt.Errorf("%s refuses the login: %w", t, err)
	}
	return fmt.Errorf("%s is unreachable: %w", t, err)
}

func refusedLogin(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism)
}

// roamer is a sink that also connects to hosts which its URL does not list.
type roamer interface {
	dialled() []string
}

// guarded keeps an open sink from a host that has been denied since. It also bounds the pings, and words their failures.
type guarded struct {
	Sink
	target *Target
	caller *callout.Caller
}

func (s guarded) permitted() error {
	hosts := s.target.hosts
	if r, ok := s.Sink.(roamer); ok {
		hosts = slices.Concat(hosts, r.dialled())
	}
	for _, host := range hosts {
		if err := s.caller.Permit(host); err != nil {
			return err
		}
	}
	return nil
}

func (s guarded) Send(ctx context.Context, event *api.Event) error {
	if err := s.permitted(); err != nil {
		return err
	}
	return s.Sink.Send(ctx, event)
}

func (s guarded) Ping(ctx context.Context) error {
	if err := s.permitted(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if err := s.Sink.Ping(ctx); err != nil {
		return s.target.unreachable(err)
	}
	return nil
}

var errUnacknowledged = fmt.Errorf("the sink did not acknowledge it within %v", sendTimeout)

// within gives one send its time.
func within(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err := send(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return errUnacknowledged
	}
	return err
}

// Diagnose checks that the sink could take events, and sends none.
func (t *Target) Diagnose(ctx context.Context, caller *callout.Caller) []*api.Finding {
	findings := t.diagnose(ctx, caller)
	if t.exposed != "" {
		findings = append(findings, database.Finding("secret", false, "the sink's URL has a secret in it, which the log and backups store in clear",
			t.referenceAdvice()+"; decree outbox remove "+t.relay+", and add it with that URL; then change the secret, since old log entries and backups keep it"))
	}
	return findings
}

func (t *Target) diagnose(ctx context.Context, caller *callout.Caller) []*api.Finding {
	if err := cmp.Or(caller.AwaitRules(ctx), t.permitted(caller)); err != nil {
		return []*api.Finding{database.Finding("sink", false, err.Error(), "")}
	}
	opened, err := t.Open(ctx, caller)
	if refusedLogin(err) {
		return []*api.Finding{database.Finding("sink", false, err.Error(), "check the user in the sink's URL, and the secret that its password_file or the like refers to")}
	}
	if err != nil {
		return []*api.Finding{database.Finding("sink", false, err.Error(), "start "+t.kind.server+", or fix the sink's URL")}
	}
	defer opened.Close()
	findings := []*api.Finding{database.Finding("sink", true, t.String(), "")}
	if broker, ok := opened.(guarded).Sink.(diagnoser); ok {
		findings = append(findings, broker.diagnose(ctx)...)
	}
	return findings
}
