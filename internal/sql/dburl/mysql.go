package dburl

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
)

func (l *hostList) addMySQL(u *url.URL) error {
	config, err := mysqlConfig(u)
	if err != nil {
		return err
	}
	var addresses []string
	for name := range strings.SplitSeq(u.Host, ",") {
		at := url.URL{Host: name}
		addresses = append(addresses, net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), "3306")))
	}
	if socket := config.Params["socket"]; socket != "" {
		if len(addresses) > 1 {
			return errors.New("the URL may have a socket or a list of hosts, not both")
		}
		config.Net, addresses[0] = "unix", socket
		delete(config.Params, "socket")
	}
	l.driver = &mysql.MySQLDriver{}
	for _, address := range addresses {
		l.hosts = append(l.hosts, host{address, func(ctx context.Context, password string) (driver.Conn, error) {
			one := config.Clone()
			one.Addr, one.Passwd = address, cmp.Or(password, one.Passwd)
			return connectMySQL(ctx, one, len(addresses) > 1)
		}})
	}
	_, err = mysql.NewConnector(config) // checks the parameters now
	return err
}

// mysqlConfig is all of the URL but its hosts.
func mysqlConfig(u *url.URL) (*mysql.Config, error) {
	query := u.Query()
	if !query.Has("charset") {
		// This makes the driver send SET NAMES. A server may ignore the character set in the
		// handshake, or replace it in init_connect.
		collation := cmp.Or(query.Get("collation"), "utf8mb4_general_ci")
		charset, _, _ := strings.Cut(collation, "_")
		query.Set("charset", charset)
		query.Set("collation", collation)
	}
	config, err := mysql.ParseDSN("/?" + query.Encode())
	if err != nil {
		return nil, errors.New("the URL has a parameter that MySQL's driver refuses")
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return nil, errors.New("the URL names no database; expected mysql://USER@HOST:PORT/DATABASE")
	}
	if config.Params == nil {
		config.Params = map[string]string{}
	}
	config.Params["autocommit"] = "1" // XA statements are refused inside another transaction
	config.TLS = nil                  // made again, for each host
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	// An UPDATE counts the rows that it matched, as in PostgreSQL.
	config.ClientFoundRows, config.MultiStatements, config.Logger = true, false, &mysql.NopLogger{}
	return config, nil
}

func connectMySQL(ctx context.Context, config *mysql.Config, mustWrite bool) (driver.Conn, error) {
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if err != nil || !mustWrite {
		return conn, err
	}
	if err := takesWrites(ctx, conn.(driver.QueryerContext)); err != nil {
		_ = conn.Close() // it was never used
		return nil, err
	}
	return conn, nil
}

func takesWrites(ctx context.Context, conn driver.QueryerContext) error {
	// read_only is a number or a word, depending on the server's version.
	rows, err := conn.QueryContext(ctx, "SELECT CONCAT(@@global.read_only) IN ('0', 'OFF') AND NOT @@global.innodb_read_only", nil)
	if err != nil {
		return err
	}
	row := make([]driver.Value, 1)
	if err := errors.Join(rows.Next(row), rows.Close()); err != nil {
		return err
	}
	if row[0] != int64(1) {
		return errReadOnly
	}
	return nil
}
