package outbox

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestCommandLine(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		db := dbtest.Create(t, dbtest.Shared(t, kind))
		c := clustertest.Start(t, 1, "--resource", "app="+db.URL)
		url, _ := startHook(t, func(_ *http.Request, e *api.Event) bool { return e.GetType() != "poison" })
		nobody, err := c.FreeAddress()
		must(t, err)
		params := c.Scripts(t, "KIND", kind.String(), "HOOK", url, "NOBODY", nobody)
		// sql TEXT runs statements; sql -fix runs the first that standard error names, and sql -stdout what was printed.
		params.Cmds["sql"] = func(ts *testscript.TestScript, _ bool, args []string) {
			text := args[0]
			switch text {
			case "-stdout":
				text = ts.ReadFile("stdout")
			case "-fix":
				_, text, _ = strings.Cut(ts.ReadFile("stderr"), "\nto fix that:\n")
				text, _, _ = strings.Cut(text, "\n")
			}
			ts.Check(runScript(t.Context(), db, text))
		}
		// listed PATTERN waits until decree outbox list prints it.
		params.Cmds["listed"] = func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Check(localcluster.Until(clustertest.Context(t), func() error {
				err := ts.Exec("decree", "outbox", "list")
				if list := ts.ReadFile("stdout"); !regexp.MustCompile("(?m)" + args[0]).MatchString(list) {
					return errors.Join(err, errors.New(list))
				}
				return nil
			}))
		}
		testscript.Run(t, params)
	})
}
