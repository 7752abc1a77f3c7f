package callout

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/decree/decree/internal/input/textfile"
)

// SecretRef says where each node keeps a secret, as file:PATH or env:NAME. It is no secret itself.
type SecretRef string

var (
	validSecretRef = regexp.MustCompile(`^(file:\PC+|env:[A-Za-z_]\w*)$`)
	plainFile      = regexp.MustCompile(`^file:(\w[\w.-]*)$`)
)

// Valid reports whether it has the form of a path, or of a variable's name.
func (r SecretRef) Valid() bool { return validSecretRef.MatchString(string(r)) }

// grant is the operator's leave to send one secret to one service.
type grant struct {
	to  service
	ref SecretRef
}

func parseGrants(texts []string) (grants []grant, _ error) {
	for i, text := range texts {
		patterns, ref, _ := strings.Cut(text, "=")
		for pattern := range strings.SplitSeq(patterns, ",") {
			to, err := parsePattern(pattern)
			if err != nil || !SecretRef(ref).Valid() { // its text may be the secret itself
				return nil, fmt.Errorf("--allow-secret: number %d is neither HOST[:PORT],...=file:PATH nor HOST[:PORT],...=env:NAME", i+1)
			}
			grants = append(grants, grant{to, SecretRef(ref)})
		}
	}
	return grants, nil
}

// Secret reads a secret afresh, to be sent to these HOST:PORTs.
//
// A caller of the API picks both the reference and the hosts. So the operator must have paired them, or that caller
// could have the node's TLS key, or one service's password, sent to another. Nothing is opened before that check,
// and so a refusal does not tell whether a file exists. What the operator puts into the secrets directory may go anywhere.
func (p policy) Secret(ref SecretRef, hosts []string) (secret string, err error) {
	switch name := plainFile.FindStringSubmatch(string(ref)); {
	case len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return !p.granted(ref, host) }):
		secret, err = ref.read()
	case name != nil && p.secretsDir != "":
		secret, err = readWithin(p.secretsDir, name[1])
	default:
		return "", fmt.Errorf("this node may not send that secret there; put it into a file in every node's --secrets-dir and refer to that by its name alone, "+
			"or start every node with --allow-secret %s", ref.Grant(hosts))
	}
	if err == nil && secret == "" {
		err = errors.New("it is empty, or not set")
	}
	if err != nil {
		return "", fmt.Errorf("reading the secret in %s: %w", ref, err)
	}
	return secret, nil
}

func (p policy) granted(ref SecretRef, host string) bool {
	return slices.ContainsFunc(p.grants, func(g grant) bool { return g.ref == ref && g.to.covers(serviceOf(&url.URL{Host: host})) })
}

// Grant is the value of --allow-secret that lets the secret go to these hosts, quoted for a shell.
func (r SecretRef) Grant(hosts []string) string {
	return shellquote.Join(strings.Join(hosts, ",") + "=" + string(r))
}

func (r SecretRef) read() (string, error) {
	path, isFile := strings.CutPrefix(string(r), "file:")
	if !isFile {
		return os.Getenv(strings.TrimPrefix(string(r), "env:")), nil
	}
	text, err := textfile.ReadFile(path, 1)
	return strings.TrimRight(text, "\r\n"), err
}

// readWithin follows only the links that stay in the directory, as those of a Kubernetes volume do.
func readWithin(dir, name string) (string, error) {
	file, err := os.OpenInRoot(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no %s; put the secret into that file on every node", filepath.Join(dir, name))
	}
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := textfile.Read(file, 1)
	return strings.TrimRight(text, "\r\n"), err
}
