package dburl_test

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

var must = clustertest.Must

// open returns a pool that connects anew for every statement.
func open(t *testing.T, address string) dburl.Database {
	t.Helper()
	db, err := dburl.Open(address)
	must(t, err)
	db.SetMaxIdleConns(0)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func expect(t *testing.T, db dburl.Database, query, want string) {
	t.Helper()
	var got string
	if err := db.QueryRowContext(clustertest.Context(t), query).Scan(&got); err != nil || got != want {
		t.Errorf("%s: got %q, %v; want %q", query, got, err, want)
	}
}

func TestAListLeadsToTheHostThatTakesWrites(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		silent, err := net.Listen("tcp", "127.0.0.1:0") // the kernel completes the handshake, and nobody reads
		must(t, err)
		defer silent.Close()
		first := dbtest.Create(t, dbtest.Own(t, kind), "CREATE TABLE who AS SELECT 'first' AS name")
		created, err := dbtest.Shared(t, kind).Create(t.Context(), first.Name, "CREATE TABLE who AS SELECT 'second' AS name")
		must(t, err)
		defer created.Close()
		second := dbtest.Database{Database: created}
		account, setReadOnly := "CREATE ROLE listed SUPERUSER LOGIN PASSWORD '%s'", "ALTER ROLE listed SET default_transaction_read_only = %t"
		if kind == api.Database_mysql {
			account, setReadOnly = "CREATE USER listed@'127.0.0.1' IDENTIFIED BY '%s'", "SET GLOBAL read_only = %t"
		}
		for _, db := range []dbtest.Database{first, second} {
			db.Run(t, fmt.Sprintf(account, first.Server.Password))
			if kind == api.Database_mysql {
				db.Run(t, "GRANT SELECT ON *.* TO listed@'127.0.0.1'")
			}
		}
		single := first.Server.URLAs("listed", first.Name)
		db := open(t, strings.Replace(single, first.Server.Address, fmt.Sprintf("%s,%s,%s", silent.Addr(), first.Server.Address, second.Server.Address), 1))
		const who = "SELECT name FROM who"

		second.Run(t, fmt.Sprintf(setReadOnly, true))
		defer second.Run(t, fmt.Sprintf(setReadOnly, false))
		expect(t, db, who, "first")
		db.NextHost()
		expect(t, db, who, "first") // no other will do

		first.Run(t, fmt.Sprintf(setReadOnly, true))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if err := db.PingContext(ctx); err == nil || !strings.Contains(err.Error(), "only") || strings.Contains(err.Error(), first.Server.Password) {
			t.Errorf("with no host that takes writes: %v", err)
		}
		expect(t, open(t, single), who, "first") // a single host is taken as it is

		second.Run(t, fmt.Sprintf(setReadOnly, false))
		expect(t, db, who, "second")
	})
}

func TestARotatedPasswordIsPickedUp(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		admin := dbtest.Create(t, dbtest.Shared(t, kind))
		create, alter := []string{"CREATE ROLE rotated LOGIN"}, "ALTER ROLE rotated PASSWORD '%s'"
		if kind == api.Database_mysql {
			create = []string{"CREATE USER rotated@'127.0.0.1'", "GRANT SELECT ON *.* TO rotated@'127.0.0.1'"}
			alter = "ALTER USER rotated@'127.0.0.1' IDENTIFIED BY '%s'"
		}
		admin.Run(t, create...)
		file := filepath.Join(t.TempDir(), "password")
		rotate := func(password string) {
			admin.Run(t, fmt.Sprintf(alter, password))
			must(t, os.WriteFile(file, []byte(password+"\n"), 0o600))
		}
		rotate("old")
		db := open(t, fmt.Sprintf("%s://rotated@%s/%s?password_file=%s", kind, admin.Server.Address, admin.Name, url.QueryEscape(file)))
		must(t, db.PingContext(t.Context()))
		rotate("new p@ss")
		must(t, db.PingContext(t.Context()))

		must(t, os.Truncate(file, 0))
		must(t, db.PingContext(t.Context()))
		must(t, os.Remove(file))
		must(t, db.PingContext(t.Context()))
		admin.Run(t, fmt.Sprintf(alter, "newer"))
		if err := db.PingContext(t.Context()); err == nil || !strings.Contains(err.Error(), "password_file: ") {
			t.Errorf("with a wrong password and no file: %v", err)
		}
		must(t, os.WriteFile(file, []byte("newer \n"), 0o600))
		if err := db.PingContext(t.Context()); err == nil || !strings.Contains(err.Error(), "white space") {
			t.Errorf("with a space behind the password: %v", err)
		}
	})
}

func TestTextKeepsItsCharactersInPostgres(t *testing.T) {
	admin := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres))
	for encoding, c := range map[string]struct{ text, stored string }{
		"latin1": {"Zoë", "5a6feb"}, "win1252": {"5 €", "352080"}, "euc_jp": {"日本", "c6fccbdc"}, "sql_ascii": {"Zoë", "5a6fc3ab"},
	} {
		admin.Run(t, fmt.Sprintf("CREATE DATABASE %s ENCODING '%[1]s' LOCALE 'C' TEMPLATE template0", encoding))
		db := open(t, admin.Server.URL(encoding))
		expect(t, db, fmt.Sprintf("SELECT encode(stored, 'hex') FROM convert_to('%s', '%s') stored", c.text, encoding), c.stored)
		expect(t, db, fmt.Sprintf(`SELECT convert_from('\x%s', '%s')`, c.stored, encoding), c.text)
	}
	// Bytes of no known encoding stay readable, and a URL's own choice holds.
	expect(t, open(t, admin.Server.URL("sql_ascii")), `SELECT E'Zo\xeb'`, "Zo\xeb")
	expect(t, open(t, admin.Server.URL("latin1")+"&client_encoding=LATIN1"), "SELECT chr(235)", "\xeb")
}

func TestTextKeepsItsCharactersInMySQL(t *testing.T) {
	server := dbtest.Own(t, api.Database_mysql, "character-set-server=latin1", "skip-character-set-client-handshake")
	db := open(t, dbtest.Create(t, server,
		"CREATE TABLE people (narrow TEXT, wide TEXT CHARACTER SET utf8mb4)", "INSERT INTO people VALUES ('Zoë', '🙂')").URL)
	expect(t, db, "SELECT CONCAT(HEX(narrow), ' ', HEX(wide)) FROM people", "5A6FEB F09F9982")
	expect(t, db, "SELECT CONCAT(narrow, wide) FROM people", "Zoë🙂")
}
