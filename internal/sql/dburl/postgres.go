package dburl

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"maps"
	"net/url"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// LastWarning is the key, in a PostgreSQL connection's CustomData, of the last *pgconn.Notice that was a warning.
const LastWarning = "decree.warning"

func noteWarning(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.SeverityUnlocalized == "WARNING" {
		conn.CustomData()[LastWarning] = notice
	}
}

func (l *hostList) addPostgres(u *url.URL) error {
	config, err := l.postgresConfig(u)
	if err != nil {
		return err
	}
	l.driver = stdlib.GetDefaultDriver()
	for i, ways := range byHost(config) {
		_, address := pgconn.NetworkAddress(ways[0].Host, ways[0].Port)
		l.hosts = append(l.hosts, host{address, func(ctx context.Context, password string) (driver.Conn, error) {
			if l.certificates == nil {
				return connectPostgres(ctx, *config, ways, password)
			}
			// A copy would not do: pgx verifies against the very tls.Config that it made.
			own, err := l.postgresConfig(u)
			if err != nil {
				return nil, err
			}
			ways := byHost(own)[i]
			if err := l.certificates.load(ways); err != nil {
				return nil, err
			}
			return connectPostgres(ctx, *own, ways, password)
		}})
	}
	return nil
}

func (l *hostList) postgresConfig(u *url.URL) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, errors.New("the URL has a port or a parameter that PostgreSQL's driver refuses")
	}
	query := u.Query()
	if l.certificates != nil { // PGOPTIONS and the like are not for hosts that a caller of the API picks
		maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return !query.Has(name) })
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // named statements break behind PgBouncer
	config.OnNotice = noteWarning
	if config.RuntimeParams["client_encoding"] == "" {
		config.RuntimeParams["client_encoding"], config.AfterConnect = "UTF8", passUnknownBytes
	}
	if len(byHost(config)) > 1 && config.ValidateConnect == nil && !query.Has("target_session_attrs") {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return config, nil
}

func connectPostgres(ctx context.Context, config pgx.ConnConfig, ways []*pgconn.FallbackConfig, password string) (driver.Conn, error) {
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = ways[0].Host, ways[0].Port, ways[0].TLSConfig, ways[1:]
	config.Password = cmp.Or(password, config.Password)
	return stdlib.GetConnector(config).Connect(ctx)
}

// byHost groups pgx's ways to connect. Under sslmode=prefer a host has two, with and without TLS.
func byHost(config *pgx.ConnConfig) (hosts [][]*pgconn.FallbackConfig) {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	for _, way := range slices.Insert(slices.Clone(config.Fallbacks), 0, first) {
		if last := len(hosts) - 1; last >= 0 && hosts[last][0].Host == way.Host && hosts[last][0].Port == way.Port {
			hosts[last] = append(hosts[last], way)
		} else {
			hosts = append(hosts, []*pgconn.FallbackConfig{way})
		}
	}
	return hosts
}

// passUnknownBytes takes back the request for UTF-8 in an SQL_ASCII database. That has nothing to
// convert from, and would only refuse to return a row with other bytes. PgBouncer keeps this
// setting for each of its clients.
func passUnknownBytes(ctx context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("server_encoding") != "SQL_ASCII" {
		return nil
	}
	return conn.Exec(ctx, "SET client_encoding = 'SQL_ASCII'").Close()
}
