package dburl

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/decree/decree/internal/input/textfile"
)

// passwordFile is a password that may be rotated. The zero value stands for one that cannot.
type passwordFile struct {
	read func() (string, error)
	// only means that the URL has no password to fall back on.
	only bool
	mu   sync.Mutex
	last string
}

// takePassword replaces the parameters password_file and password_env with the password.
func takePassword(u *url.URL) (*passwordFile, error) {
	query, rotating := u.Query(), &passwordFile{}
	switch file, variable := query.Get("password_file"), query.Get("password_env"); {
	case file != "":
		password, err := readPassword(file)
		if err != nil {
			return nil, err
		}
		u.User = url.UserPassword(u.User.Username(), password)
		// A pipe, such as a shell's <(...), can be read only once.
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			rotating.read = func() (string, error) { return readPassword(file) }
		}
	case variable != "":
		password, set := os.LookupEnv(variable)
		if !set {
			return nil, fmt.Errorf("password_env: %s is not set", variable)
		}
		u.User = url.UserPassword(u.User.Username(), password)
	default:
		return rotating, nil
	}
	query.Del("password_file")
	query.Del("password_env")
	u.RawQuery = encode(query)
	return rotating, nil
}

// current returns the newest password, or "" for the URL's. A file is missing or empty for a moment
// while it is rewritten, so the password from before stands then. The error is what may explain a refused login.
func (f *passwordFile) current() (string, error) {
	if f.read == nil {
		return "", nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	password, err := f.read()
	if password != "" {
		f.last = password
	}
	switch {
	case err != nil:
	case password == "":
		err = errors.New("password_file: it is empty")
	case password != strings.TrimSpace(password):
		err = errors.New("password_file: the white space around the password counts as part of it")
	}
	return f.last, err
}

func readPassword(path string) (string, error) {
	text, err := textfile.ReadFile(path, 1)
	if err != nil {
		return "", fmt.Errorf("password_file: %w", err)
	}
	return blankEnd.ReplaceAllString(text, ""), nil
}

// blankEnd is the end of the last line, and the blank lines behind it. A space before it may be part of the password.
var blankEnd = regexp.MustCompile(`[\r\n]\s*$`)
