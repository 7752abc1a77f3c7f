package sink

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/decree/decree/internal/workflow/callout"
)

// The parts of a URL that can be a secret. PART_file=PATH and PART_env=NAME refer to one.
const (
	partPassword = "password"
	partToken    = "token"
	partQuery    = "query"
)

// secret is what a sink is shown in order to let a relay in. The zero value is none.
type secret struct {
	part string
	// ref is where the nodes keep it. If it is empty, the URL has the secret itself, as the first release allowed.
	ref    callout.SecretRef
	inline string
}

// takeReference moves a reference to one of the parts out of a URL's parameters.
func (t *Target) takeReference(values url.Values, parts ...string) error {
	for _, part := range parts {
		for _, place := range []string{"file", "env"} {
			name := part + "_" + place
			for _, value := range values[name] {
				if t.secret.ref != "" {
					return errors.New("the sink's URL refers to more than one file or variable")
				}
				if t.secret = (secret{part: part, ref: callout.SecretRef(place + ":" + value)}); !t.secret.ref.Valid() {
					return fmt.Errorf("the sink's %s must name a file or a variable on the nodes", name)
				}
			}
			values.Del(name)
		}
	}
	return nil
}

// readSecret is called for each connection, so that a rotation needs no restart.
func (t *Target) readSecret(caller *callout.Caller) (string, error) {
	if t.secret.ref == "" {
		return t.secret.inline, nil
	}
	return caller.Secret(t.secret.ref, t.hosts)
}

var (
	secretName = regexp.MustCompile(`(?i)(token|secret|pass(word|wd|phrase|code)?|pwd|key|sig(nature)?|auth(orization)?|credentials?|jwt|hmac|bearer|^code)(_file|_env)?$`)
	longWord   = regexp.MustCompile(`[[:alnum:]]{20,}`)
)

// looksSecret reports whether a parameter of a webhook has a credential's name, or a random key's look.
func looksSecret(parameter string) bool {
	if plain, err := url.QueryUnescape(parameter); err == nil {
		parameter = plain
	}
	name, _, _ := strings.Cut(parameter, "=")
	return secretName.MatchString(name) ||
		slices.ContainsFunc(longWord.FindAllString(parameter, -1), func(word string) bool { return strings.ContainsAny(word, "0123456789") })
}

// CheckStorable refuses a URL that has a secret in it, since a relay's URL goes into the log, snapshots and backups.
func (t *Target) CheckStorable() error {
	if t.exposed == "" {
		return nil
	}
	return fmt.Errorf("the sink's URL has a secret in it, which the log and backups would store; %s", t.referenceAdvice())
}

// referenceAdvice quotes nothing that could be the secret.
func (t *Target) referenceAdvice() string {
	const path = "/etc/decree/sink-secret"
	what, instead := "the "+t.exposed, "USER@ with no password"
	switch t.exposed {
	case partToken:
		instead = "no TOKEN@"
	case partQuery:
		what, instead = "the secret parameters, as NAME=VALUE&...,", "none of them"
	}
	return fmt.Sprintf("put %s into a file on every node, such as %s, start the nodes with --allow-secret %s, and write the URL with %s and the parameter %s_file=%[2]s",
		what, path, callout.SecretRef("file:"+path).Grant(t.hosts), instead, t.exposed)
}
