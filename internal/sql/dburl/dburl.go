// Package dburl opens the databases that flags or the log name as NAME=URL. No error
// from here holds any part of a URL, since that may hold a password.
package dburl

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// Database is a pool that connects when it is first used.
type Database struct {
	*sql.DB
	Kind api.Database
	// Shown is the URL without what could be a secret.
	Shown string
	// Logged is the URL as the log has it, or empty if it is not from there.
	Logged string
	hosts  *hostList
}

// Another returns a second pool to the same database, which the caller closes.
func (db Database) Another() *sql.DB { return sql.OpenDB(db.hosts) }

// NextHost makes the next connection start at the host after the one that worked last, which has
// turned out to be the wrong server although it takes writes. It holds for the pools from Another
// too, and leaves open connections alone. Calling it again before a connection is made changes
// nothing, and neither does calling it with a single host.
func (db Database) NextHost() { db.hosts.next() }

// Databases is pools by name.
type Databases map[string]Database

// OpenAll opens each NAME=URL.
func OpenAll(flags []string) (Databases, error) {
	all := Databases{}
	for _, flag := range flags {
		name, address, err := Split(flag)
		if err == nil {
			err = all.open(name, address)
		}
		if err != nil {
			return nil, errors.Join(err, all.Close())
		}
	}
	return all, nil
}

var errNoName = errors.New("expected NAME=URL")

// Split takes NAME=URL apart, and checks the name.
func Split(text string) (name, address string, _ error) {
	name, address, found := strings.Cut(text, "=")
	if !found {
		return "", "", errNoName
	}
	name = strings.TrimSpace(name)
	return name, strings.TrimSpace(address), CheckName(name)
}

// CheckName is xa.CheckResourceName for what may be the start of a URL, which that would quote.
func CheckName(name string) error {
	if strings.ContainsAny(name, ":/@") {
		return errNoName
	}
	return xa.CheckResourceName(name)
}

func (all Databases) open(name, address string) error {
	if _, twice := all[name]; twice {
		return fmt.Errorf("%s is given twice", name)
	}
	db, err := Open(address)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	all[name] = db
	return nil
}

// Close closes every pool.
func (all Databases) Close() error {
	var errs []error
	for _, db := range all {
		errs = append(errs, db.Close())
	}
	return errors.Join(errs...)
}

// Open opens a postgres:// or mysql:// URL, which may list several hosts.
func Open(address string) (Database, error) {
	u, kind, err := check(address)
	if err != nil {
		return Database{}, err
	}
	shown := show(u, kind)
	secret, err := takePassword(u)
	if err != nil {
		return Database{}, err
	}
	return Database{Kind: kind, Shown: shown, hosts: &hostList{password: secret}}.open(u)
}

func (db Database) open(u *url.URL) (Database, error) {
	add := db.hosts.addPostgres
	if db.Kind == api.Database_mysql {
		add = db.hosts.addMySQL
	}
	if err := add(u); err != nil {
		return Database{}, err
	}
	db.DB = sql.OpenDB(db.hosts)
	return db, nil
}

var errMalformed = errors.New("the URL is malformed; write @ / ? # % and spaces in a password or parameter as %40 %2F %3F %23 %25 and %20")

func check(address string) (*url.URL, api.Database, error) {
	u, ok := parse(address)
	if !ok {
		return nil, 0, errMalformed
	}
	if hosts := strings.Split(u.Host, ","); len(hosts) > 1 && slices.Contains(hosts, "") {
		return nil, 0, errors.New("the URL's list of hosts has an empty one; expected HOST:PORT,HOST:PORT")
	}
	switch u.Scheme {
	case "postgres", "postgresql":
		return u, api.Database_postgres, nil
	case "mysql", "mariadb":
		return u, api.Database_mysql, nil
	default:
		return nil, 0, errors.New("the URL must start with postgres:// or mysql://")
	}
}

// show keeps only the parameters that are known to hold no secret.
func show(u *url.URL, kind api.Database) string {
	shown, query := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}, u.Query()
	if u.User != nil {
		shown.User = url.User(u.User.Username())
	}
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		return !slices.Contains(loggable[kind], name) && !slices.Contains([]string{"host", "port", "socket"}, name)
	})
	shown.RawQuery = strings.ReplaceAll(encode(query), "%2F", "/")
	return shown.String()
}

// encode writes no space as +, which libpq's syntax does not know.
func encode(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }

var aroundHosts = regexp.MustCompile(`(?s)^([^/?#]*//(?:[^/?#]*@)?)([^/?#]*)(.*)$`)

// parse is url.Parse for a URL whose host may be a list, of which net/url takes only some.
func parse(address string) (u *url.URL, ok bool) {
	parts := aroundHosts.FindStringSubmatch(address)
	if parts == nil {
		return &url.URL{}, true // refused for its scheme
	}
	var hosts []string
	for host := range strings.SplitSeq(parts[2], ",") {
		var err error
		if u, err = url.Parse(parts[1] + host + parts[3]); err != nil {
			return nil, false
		}
		hosts = append(hosts, u.Host)
	}
	u.Host = strings.Join(hosts, ",")
	// An unescaped / ? or # in a password would move the rest of it to where errors show it.
	return u, u.Fragment == "" && !strings.Contains(u.EscapedPath()+u.RawQuery, "@")
}
