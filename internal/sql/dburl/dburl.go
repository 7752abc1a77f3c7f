// Package dburl opens the databases that flags name as NAME=URL. No error from
// here holds any part of a URL, since that may hold a password.
package dburl

import (
	"database/sql"
	"errors"
	"fmt"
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
	Kind  api.Database
	hosts *hostList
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
		name, address, found := strings.Cut(flag, "=")
		err := errors.New("expected NAME=URL")
		if found && !strings.ContainsAny(name, ":/@") {
			err = all.open(strings.TrimSpace(name), strings.TrimSpace(address))
		}
		if err != nil {
			return nil, errors.Join(err, all.Close())
		}
	}
	return all, nil
}

func (all Databases) open(name, address string) error {
	if err := xa.CheckResourceName(name); err != nil {
		return err
	}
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
	u, ok := parse(address)
	if !ok {
		return Database{}, errors.New("the URL is malformed; write @ / ? # % and spaces in a password or parameter as %40 %2F %3F %23 %25 and %20")
	}
	if hosts := strings.Split(u.Host, ","); len(hosts) > 1 && slices.Contains(hosts, "") {
		return Database{}, errors.New("the URL's list of hosts has an empty one; expected HOST:PORT,HOST:PORT")
	}
	secret, err := takePassword(u)
	if err != nil {
		return Database{}, err
	}
	db := Database{hosts: &hostList{password: secret}}
	switch u.Scheme {
	case "postgres", "postgresql":
		db.Kind, err = api.Database_postgres, db.hosts.addPostgres(u)
	case "mysql", "mariadb":
		db.Kind, err = api.Database_mysql, db.hosts.addMySQL(u)
	default:
		err = errors.New("the URL must start with postgres:// or mysql://")
	}
	if err != nil {
		return Database{}, err
	}
	db.DB = sql.OpenDB(db.hosts)
	return db, nil
}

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
