package security

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/decree/decree/internal/input/textfile"
)

// Role is what a token allows. Each includes those before it.
type Role int

// The roles. Nobody is a caller with no valid token.
const (
	Nobody Role = iota
	Read
	Write
	Admin
)

var roleNames = []string{"nobody", "read", "write", "admin"}

func (r Role) String() string { return roleNames[r] }

const maxTokensMiB = 1

// token is long enough not to be guessed, and fits a header as it is.
var token = regexp.MustCompile(`^[A-Za-z0-9._~+/=-]{16,512}$`)

// tokens are looked up by their hashes, so that the time taken tells nothing about them.
type tokens map[[sha256.Size]byte]Role

// RoleOf returns the role that an Authorization header gives.
func (k *Keyring) RoleOf(authorization string) Role {
	if !k.HasTokens() {
		return Admin
	}
	scheme, secret, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Nobody
	}
	return (*k.tokens.Load())[sha256.Sum256([]byte(strings.TrimSpace(secret)))]
}

func (k *Keyring) loadTokens() error {
	if !k.HasTokens() {
		return nil
	}
	file, err := os.Open(k.config.Tokens)
	if err != nil {
		return fmt.Errorf("--tokens: %w", err)
	}
	defer file.Close()
	text, err := textfile.Read(file, maxTokensMiB)
	var loaded tokens
	if err == nil {
		loaded, err = parseTokens(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k.config.Tokens, err)
	}
	k.tokens.Store(&loaded)
	return nil
}

// parseTokens quotes nothing in its errors, since any word may be a secret.
func parseTokens(text string) (tokens, error) {
	parsed := tokens{}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		role := Role(slices.Index(roleNames, strings.ToLower(words[0])))
		if len(words) != 2 || role <= Nobody {
			return nil, fmt.Errorf("line %d: expected read, write or admin, and then a token", i+1)
		}
		if !token.MatchString(words[1]) {
			return nil, fmt.Errorf("line %d: a token is 16 to 512 letters, digits and ._~+/=-", i+1)
		}
		hash := sha256.Sum256([]byte(words[1]))
		if earlier := parsed[hash]; earlier != Nobody && earlier != role {
			return nil, fmt.Errorf("line %d: that token has the role %s already", i+1, earlier)
		}
		parsed[hash] = role
	}
	if len(parsed) == 0 {
		return nil, errors.New("it holds no token, so nobody could use the node")
	}
	return parsed, nil
}
