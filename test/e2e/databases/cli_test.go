package databases

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestCommandLine(t *testing.T) {
	unready := dbtest.Create(t, dbtest.Own(t, api.Database_postgres, "max_prepared_transactions=0"), schema...)
	s := newShop(t, 1, "--log-level", "debug", "--resource", "unready="+unready.URL,
		"--resource", "locked="+strings.Replace(unready.URL, unready.Server.Password, "SECRET", 1))
	t.Cleanup(func() {
		for _, secret := range []string{"SECRET", s.orders.Server.Password, s.billing.Server.Password} {
			if strings.Contains(s.Nodes[0].Log(), secret) {
				t.Error("the node's log shows a password")
			}
		}
	})
	testscript.Run(t, s.Scripts(t, "ORDERS", "orders="+s.orders.URL, "BILLING", "billing="+s.billing.URL,
		"UNREADY", "unready="+unready.URL, "SWAPPED", "orders="+unready.URL, "PASSWORD", s.orders.Server.Password))
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

func requireTools(t *testing.T) {
	t.Helper()
	for _, tool := range []string{"curl", "jq"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
	}
}

func (s shop) shell(t *testing.T, script string) string {
	t.Helper()
	shell := exec.CommandContext(clustertest.Context(t), "bash", "-c", script)
	shell.Env = append(os.Environ(), "DECREE=http://"+s.Nodes[0].HTTP, "ORDERS="+s.orders.URL,
		"PATH="+filepath.Dir(s.orders.Server.Tool("psql"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	output, _ := shell.CombinedOutput() // it is judged by what it says
	return string(output)
}

func TestThePageForOtherLanguages(t *testing.T) {
	s := newShop(t, 1)
	requireTools(t)
	page, err := os.ReadFile("../../../docs/sql-http.md")
	must(t, err)
	var script strings.Builder
	for _, block := range shellBlock.FindAllSubmatch(page, -1)[1:] { // the first sets what this test does
		script.Write(block[1])
	}
	if output := s.shell(t, script.String()); !strings.HasSuffix(output, "committed\n") {
		t.Errorf("the page's commands printed:\n%s", output)
	}
	s.expect(t, "70", "100")
	s.Expect(t, "bob", "30")

	for want, mistakes := range map[string][]string{
		"another database": {`--arg identity "$identity"`, "--arg identity other"},
		"no rows returned": {"id = 1", "id = 99"},
		// A caller that overlooks a failed statement votes for a branch that is not there.
		"the branch is not prepared": {"balance - 30", "balance - 500", "-v ON_ERROR_STOP=1", "", "AND balance >= 30", ""},
	} {
		output := s.shell(t, strings.NewReplacer(mistakes...).Replace(script.String()))
		if !strings.Contains(output, want) || strings.Contains(output, "committed") {
			t.Errorf("with %q they printed:\n%s", mistakes, output)
		}
		s.expect(t, "100", "100")
		s.Expect(t, "bob", "30")
	}
}
