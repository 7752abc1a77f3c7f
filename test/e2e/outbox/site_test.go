package outbox

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// site is an empty database, and a node whose account has only the privileges that a test grants.
type site struct {
	scene
	account string
}

// setUpSite makes the database in an encoding, unless that is empty.
func setUpSite(t *testing.T, kind api.Database, encoding string) site {
	t.Helper()
	server := dbtest.Shared(t, kind)
	db := dbtest.Create(t, server)
	account := "node_" + db.Name
	if encoding != "" {
		other := dbtest.Create(t, server)
		other.Run(t, "DROP DATABASE "+db.Name, "CREATE DATABASE "+db.Name+" TEMPLATE template0 ENCODING '"+encoding+"'")
	}
	if kind == api.Database_mysql {
		db.Run(t, "CREATE USER "+account+" IDENTIFIED BY '"+server.Password+"'", "GRANT CREATE, SELECT, INSERT ON decree_identity TO "+account)
	} else {
		db.Run(t, "CREATE ROLE "+account+" LOGIN PASSWORD '"+server.Password+"'")
	}
	return site{scene{clustertest.Start(t, 1, "--shards", "1", "--resource", "app="+server.URLAs(account, db.Name)), db, outboxOf(kind)}, account}
}

// runScript runs statements as an operator would: through the database's own client.
func runScript(ctx context.Context, db dbtest.Database, statements string) error {
	host, port, _ := net.SplitHostPort(db.Server.Address)
	command := exec.CommandContext(ctx, db.Server.Tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", db.URL)
	if db.Kind == api.Database_mysql {
		command = exec.CommandContext(ctx, db.Server.Tool("mysql"), "--no-defaults", "--default-character-set=utf8mb4",
			"--host="+host, "--port="+port, "--user="+localdb.Admin, db.Name)
	}
	command.Env, command.Stdin = append(command.Environ(), "PGCLIENTENCODING=UTF8", "MYSQL_PWD="+db.Server.Password), strings.NewReader(statements)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s\n%w: %s", statements, err, output)
	}
	return nil
}

func (s scene) script(t *testing.T, statements string) {
	t.Helper()
	must(t, runScript(clustertest.Context(t), s.db, statements))
}

// ddl is what decree outbox ddl prints, with the privileges that a node needs.
func (s site) ddl(t *testing.T, table string, guarded bool) string {
	t.Helper()
	named, err := s.table.Named(table)
	must(t, err)
	statements := named.DDL()
	if !guarded {
		statements = statements[:2]
	}
	return strings.Join(statements, ";\n") + fmt.Sprintf(";\nGRANT SELECT, DELETE ON %s TO %s; GRANT SELECT, INSERT ON %[1]s_dead TO %[2]s;", table, s.account)
}

// add adds a relay for a table, which ends with the test.
func (s scene) add(t *testing.T, table, sink string, force bool) error {
	t.Helper()
	err := s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Resource: "app", Table: table, Sink: sink, Force: force})
	if err == nil {
		t.Cleanup(func() { _ = s.Client.RemoveRelay(context.WithoutCancel(t.Context()), "r") }) // the test may have done so
	}
	return err
}

// follow runs the advice in a refusal, as it is printed.
func (s scene) follow(t *testing.T, refusal error) {
	t.Helper()
	_, fixes, _ := strings.Cut(refusal.Error(), "\nto fix that:\n")
	s.script(t, fixes)
}

func spelled(e *api.Event) string {
	return strings.Join([]string{e.GetId(), e.GetAggregatetype(), e.GetAggregateid(), e.GetType(), e.GetPayload()}, "|")
}

// expectExactly waits until the sink has these events and no other, each as ID|AGGREGATETYPE|AGGREGATEID|TYPE|PAYLOAD.
func (l log) expectExactly(t *testing.T, want ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if got := l(); len(got) < len(want) {
			return fmt.Errorf("the sink has %v; want %q", got, want)
		}
		return nil
	})
	var got []string
	for _, each := range l() {
		got = append(got, spelled(each))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the sink has\n%q; want\n%q", got, want)
	}
}
