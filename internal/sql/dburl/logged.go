package dburl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
)

// maxLoggedBytes keeps the settings small, since every node reads them twice a second.
const maxLoggedBytes = 2 << 10

// loggable is the parameters that a logged URL may have. The drivers know others, which hold a secret, read
// a file, or lead to another host or to a socket. A list of those would be out of date with their next release.
var loggable = map[api.Database][]string{
	api.Database_postgres: {"password_file", "password_env", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslsni", "sslnegotiation",
		"channel_binding", "require_auth", "connect_timeout", "target_session_attrs", "application_name", "client_encoding", "search_path", "options"},
	api.Database_mysql: {"password_file", "password_env", "tls", "allowCleartextPasswords", "allowNativePasswords",
		"timeout", "readTimeout", "writeTimeout", "charset", "collation", "compress", "maxAllowedPacket"},
}

var defaultPorts = map[api.Database]string{api.Database_postgres: "5432", api.Database_mysql: "3306"}

// SecretReader reads file:PATH or env:NAME, if the node may use that for these HOST:PORTs.
type SecretReader func(ref string, hosts []string) (string, error)

// CheckLogged tells why a URL may not go into the log.
func CheckLogged(address string) error {
	db, err := OpenLogged(address, nil)
	if err != nil {
		return err
	}
	return db.Close()
}

// OpenLogged is Open for a URL that a caller of the API has picked. It takes a secret only from read,
// and only for a connection. So a file that comes later, or changes, needs no new pool.
func OpenLogged(address string, read SecretReader) (Database, error) {
	if len(address) > maxLoggedBytes {
		return Database{}, fmt.Errorf("the URL has %d bytes; the limit is %d KiB", len(address), maxLoggedBytes>>10)
	}
	u, kind, err := check(address)
	if err != nil {
		return Database{}, err
	}
	query, err := loggedQuery(u, kind)
	if err != nil {
		return Database{}, err
	}
	hosts, err := loggedHosts(u, kind)
	if err != nil {
		return Database{}, err
	}
	secret := func(ref string) (string, error) { return read(ref, hosts) }
	list := &hostList{}
	if list.password, err = takeReference(query, secret); err != nil {
		return Database{}, err
	}
	if kind == api.Database_postgres {
		if list.certificates, err = takeCertificates(query, secret); err != nil {
			return Database{}, err
		}
		// Left out, these would come from PGPASSWORD, ~/.pgpass, ~/.postgresql or a service file.
		for _, name := range [...]string{"password", "passfile", "sslcert", "sslkey", "sslpassword"} {
			query.Set(name, "")
		}
	}
	// The driver gets only what was checked, since its parser may read the original otherwise.
	return Database{Kind: kind, Shown: address, Logged: address, hosts: list}.open(
		&url.URL{Scheme: u.Scheme, User: u.User, Host: strings.Join(hosts, ","), Path: u.Path, RawQuery: encode(query)})
}

var (
	graphic  = regexp.MustCompile(`^[^\pC\pZ]*$`)
	hostName = regexp.MustCompile(`^\w[\w.-]*$`)
	variable = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

func loggedQuery(u *url.URL, kind api.Database) (url.Values, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if _, has := u.User.Password(); has || query.Has("password") {
		return nil, errors.New("the URL has a password in it, which the log and backups would store; put that into a file in every node's --secrets-dir " +
			"(by default secrets in its data directory), and write the URL with USER@ and the parameter password_file=NAME, where NAME is that file's")
	}
	if err != nil || !graphic.MatchString(u.RawQuery) {
		return nil, errMalformed
	}
	for name, values := range query {
		if !slices.Contains(loggable[kind], name) || len(values) > 1 {
			return nil, fmt.Errorf("a logged URL may have only these parameters, each once: %s; for any other, start the nodes with --resource", strings.Join(loggable[kind], ", "))
		}
	}
	return query, nil
}

// loggedHosts lists each HOST:PORT. It leaves the driver nothing to fill in from the environment, and no socket,
// where the node would pass for its user.
func loggedHosts(u *url.URL, kind api.Database) (hosts []string, _ error) {
	incomplete := fmt.Errorf("a logged URL needs a user, a host and a database, as in %s://USER@HOST:PORT/DATABASE; for a socket, start the nodes with --resource", kind)
	if u.User.Username() == "" || len(u.Path) < 2 {
		return nil, incomplete
	}
	for host := range strings.SplitSeq(u.Host, ",") {
		at := url.URL{Host: host}
		if address, _ := netip.ParseAddr(at.Hostname()); !hostName.MatchString(at.Hostname()) && (!address.IsValid() || address.Zone() != "") {
			return nil, incomplete
		}
		port := cmp.Or(at.Port(), defaultPorts[kind])
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, errors.New("the URL's port is not from 1 to 65535")
		}
		hosts = append(hosts, net.JoinHostPort(at.Hostname(), port))
	}
	return hosts, nil
}

// takeReference is takePassword for a logged URL.
func takeReference(query url.Values, secret func(ref string) (string, error)) (*passwordFile, error) {
	var ref string
	switch file, env := query.Get("password_file"), query.Get("password_env"); {
	case !query.Has("password_file") && !query.Has("password_env"):
		return &passwordFile{}, nil
	case file != "" && !query.Has("password_env"):
		ref = "file:" + file
	case variable.MatchString(env) && !query.Has("password_file"):
		ref = "env:" + env
	default:
		return nil, errors.New("the URL must name either a file on the nodes in password_file, or a variable in password_env")
	}
	query.Del("password_file")
	query.Del("password_env")
	return &passwordFile{only: true, read: func() (string, error) {
		password, err := secret(ref)
		return blankEnd.ReplaceAllString(password, ""), err
	}}, nil
}
