// Package dburl opens the databases that flags name as NAME=URL. No error from
// here holds any part of a URL, since that may hold a password.
package dburl

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/textfile"
	"github.com/decree/decree/internal/xa"
)

// Database is a pool that connects when it is first used.
type Database struct {
	*sql.DB
	Kind      api.Database
	connector driver.Connector
}

// Another returns a second pool to the same database, which the caller closes.
func (db Database) Another() *sql.DB { return sql.OpenDB(db.connector) }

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

// Open opens a postgres:// or mysql:// URL.
func Open(address string) (Database, error) {
	u, err := url.Parse(address)
	// An unescaped / ? or # in a password would move the rest of it to where errors show it.
	if err != nil || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return Database{}, errors.New("the URL is malformed; write @ / ? # % and spaces in a password or parameter as %40 %2F %3F %23 %25 and %20")
	}
	if err := fetchPassword(u); err != nil {
		return Database{}, err
	}
	switch u.Scheme {
	case "postgres", "postgresql":
		return openPostgres(u)
	case "mysql", "mariadb":
		return openMySQL(u)
	default:
		return Database{}, errors.New("the URL must start with postgres:// or mysql://")
	}
}

// fetchPassword replaces the parameters password_file and password_env.
func fetchPassword(u *url.URL) error {
	query := u.Query()
	switch file, variable := query.Get("password_file"), query.Get("password_env"); {
	case file != "":
		source, err := os.Open(file)
		if err != nil {
			return fmt.Errorf("password_file: %w", err)
		}
		defer source.Close()
		text, err := textfile.Read(source, 1)
		if err != nil {
			return fmt.Errorf("password_file: %w", err)
		}
		u.User = url.UserPassword(u.User.Username(), strings.TrimRight(text, "\r\n"))
	case variable != "":
		password, set := os.LookupEnv(variable)
		if !set {
			return fmt.Errorf("password_env: %s is not set", variable)
		}
		u.User = url.UserPassword(u.User.Username(), password)
	default:
		return nil
	}
	query.Del("password_file")
	query.Del("password_env")
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return nil
}

func openPostgres(u *url.URL) (Database, error) {
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		return Database{}, errors.New("the URL has a port or a parameter that PostgreSQL's driver refuses")
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // named statements break behind PgBouncer
	connector := stdlib.GetConnector(*config)
	return Database{sql.OpenDB(connector), api.Database_postgres, connector}, nil
}

func openMySQL(u *url.URL) (Database, error) {
	config, err := mysql.ParseDSN("/?" + u.Query().Encode())
	if err != nil {
		return Database{}, errors.New("the URL has a parameter that MySQL's driver refuses")
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return Database{}, errors.New("the URL names no database; expected mysql://USER@HOST:PORT/DATABASE")
	}
	config.Net, config.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	if socket := config.Params["socket"]; socket != "" {
		config.Net, config.Addr = "unix", socket
		delete(config.Params, "socket")
	}
	if config.Params == nil {
		config.Params = map[string]string{}
	}
	config.Params["autocommit"] = "1" // XA statements are refused inside another transaction
	config.TLS = nil                  // made again, for this host
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	// An UPDATE counts the rows that it matched, as in PostgreSQL.
	config.ClientFoundRows, config.MultiStatements, config.Logger = true, false, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return Database{}, err
	}
	return Database{sql.OpenDB(connector), api.Database_mysql, connector}, nil
}
