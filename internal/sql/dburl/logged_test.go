package dburl

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/decree/decree/internal/transport/security"
)

func TestWhatALoggedURLMayNotHave(t *testing.T) {
	const only = "only these parameters"
	for address, why := range map[string]string{
		"postgres://u:hunter2@h/d":                              "password_file=NAME",
		"mysql://u:hunter2@h/d":                                 "password_file=NAME",
		"postgres://u@h/d?pass%77ord=hunter2":                   "password_file=NAME",
		"postgres://u:hunter2/x@h/d":                            "malformed",
		"postgres://u@h/d?sslmode=disable;password=hunter2":     "malformed",
		"postgres://u@h/d?options=a b":                          "malformed",
		"postgres://u@h/d?hunter2":                              only,
		"postgres://u@h/d?sslpassword=hunter2":                  only,
		"postgres://u@h/d?passfile=f":                           only,
		"postgres://u@h/d?service=s&servicefile=f":              only,
		"postgres://u@h/d?host=other":                           only,
		"postgres://u@h/d?password_file=a&password_file=b":      only,
		"mysql://u@h/d?allowAllFiles=true":                      only,
		"mysql://u@h/d?socket=s":                                only,
		"postgres://u@h/d?password_file=a&password_env=B":       "either a file",
		"postgres://u@h/d?password_file=":                       "either a file",
		"postgres://u@h/d?password_env=hunter2-":                "either a file",
		"postgres://u@h/d?sslkey=k":                             "go together",
		"postgres://u@h/d?sslmode=hunter2":                      "driver refuses",
		"postgres://u@/d":                                       "needs a user, a host",
		"postgres://h/d":                                        "needs a user, a host",
		"mysql://u@h":                                           "needs a user, a host",
		"postgres://u@h:0/d":                                    "port",
		"host=h password=hunter2":                               "must start with",
		"postgres://u@h/" + strings.Repeat("d", maxLoggedBytes): "the limit is 2 KiB",
	} {
		if err := fmt.Sprint(CheckLogged(address)); !strings.Contains(err, why) || strings.Contains(err, "hunter2") {
			t.Errorf("%.60s gives %s, want %s", address, err, why)
		}
	}
	for _, address := range []string{"postgresql://u@a,[::1]:6432/d?sslmode=verify-full&sslrootcert=ca.pem&password_env=P", "mariadb://u@a,b/d?tls=true&password_file=/p"} {
		if err := CheckLogged(address); err != nil {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestAFlagIsShownWithoutItsSecrets(t *testing.T) {
	db, err := Open("postgres://u:hunter2@a,b:1/d?password=hunter2&sslpassword=hunter2&other=hunter2&sslmode=disable")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if want := "postgres://u@a,b:1/d?sslmode=disable"; db.Shown != want {
		t.Errorf("it is shown as %s, want %s", db.Shown, want)
	}
}

// overhear connects to a mock of PostgreSQL that asks for the password in clear, and returns all that this was told.
// The mock is the URL's HOST, and speaks TLS unless config is nil.
func overhear(t *testing.T, address string, config *tls.Config, read SecretReader) (told string, _ error) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	heard := make(chan string, 1)
	go func() {
		defer close(heard)
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		if config != nil {
			_, _ = pgproto3.NewBackend(conn, conn).ReceiveStartupMessage() // the request for TLS
			_, _ = conn.Write([]byte("S"))
			conn = tls.Server(conn, config)
		}
		backend := pgproto3.NewBackend(conn, conn)
		startup, err := backend.ReceiveStartupMessage()
		backend.Send(&pgproto3.AuthenticationCleartextPassword{})
		if err == nil && backend.Flush() == nil {
			password, _ := backend.Receive()
			heard <- fmt.Sprint(startup, password)
		}
	}()
	db, err := OpenLogged(strings.Replace(address, "HOST", listener.Addr().String(), 1), read)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err = db.hosts.Connect(ctx)
	_ = listener.Close() // ends an Accept that got nothing
	return <-heard, err
}

func TestALoggedURLSendsOnlyTheSecretThatItIsGiven(t *testing.T) {
	passfile := filepath.Join(t.TempDir(), "pgpass")
	if err := os.WriteFile(passfile, []byte("*:*:*:*:hunter2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PGPASSFILE", passfile)
	t.Setenv("PGPASSWORD", "hunter2")
	t.Setenv("PGOPTIONS", "hunter2")
	const address = "postgres://u@HOST/d?sslmode=disable"
	if told, err := overhear(t, address, nil, nil); told == "" || strings.Contains(told, "hunter2") {
		t.Errorf("with no reference the server was told %q; %v", told, err)
	}
	echo := func(ref string, hosts []string) (string, error) { return fmt.Sprint(ref, hosts), nil }
	if told, err := overhear(t, address+"&password_env=P", nil, echo); !strings.Contains(told, "env:P[127.0.0.1:") {
		t.Errorf("with a reference the server was told %q; %v", told, err)
	}
	refusal := errors.New("not permitted")
	refuse := func(string, []string) (string, error) { return "", refusal }
	if told, err := overhear(t, address+"&password_file="+passfile, nil, refuse); told != "" || !errors.Is(err, refusal) {
		t.Errorf("with a refused reference the server was told %q; %v", told, err)
	}
}

func TestALoggedURLTakesItsCertificatesAsSecrets(t *testing.T) {
	set, other := security.Set(t.TempDir()), security.Set(t.TempDir())
	if err := errors.Join(set.Issue("n1", []string{"127.0.0.1"}, time.Hour), other.Issue("n1", nil, time.Hour)); err != nil {
		t.Fatal(err)
	}
	own := set.Config("n1")
	pair, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	if err != nil {
		t.Fatal(err)
	}
	server := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	files := map[string]string{"file:ca": own.CA, "file:other": other.Config("n1").CA, "file:cert": own.Cert, "file:key": own.Key}
	read := func(ref string, _ []string) (string, error) {
		text, err := os.ReadFile(files[ref])
		return string(text), err
	}
	for query, connects := range map[string]bool{
		"sslmode=verify-full&sslrootcert=ca&sslcert=cert&sslkey=key":         true,
		"sslmode=require&sslrootcert=ca&sslcert=cert&sslkey=key":             true,
		"sslmode=require&sslrootcert=other&sslcert=cert&sslkey=key":          false,
		"sslmode=require&sslrootcert=ca&sslcert=cert&sslkey=" + own.Key:      false,
		"sslmode=require&sslrootcert=" + own.CA + "&sslcert=cert&sslkey=key": false,
	} {
		if told, err := overhear(t, "postgres://u@HOST/d?"+query, server, read); (told != "") != connects {
			t.Errorf("with %s the server was told %q; %v", query, told, err)
		}
	}
}
