package monitoring

import (
	"context"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

type rule struct{ Alert, Expr string }

func shippedRules(t *testing.T) (rules []rule) {
	t.Helper()
	text, err := os.ReadFile("../../../deploy/alerts.yml")
	must(t, err)
	var file struct{ Groups []struct{ Rules []rule } }
	must(t, yaml.Unmarshal(text, &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	if len(rules) == 0 {
		t.Fatal("there are no rules")
	}
	return rules
}

// everySeries scrapes a node that has met with all that a rule asks about.
func everySeries(t *testing.T) []string {
	t.Helper()
	dbtest.Require(t, api.Database_postgres)
	orders := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres))
	c := clustertest.Start(t, 1, "--resource", "orders="+orders.URL, "--quota", "1MiB")
	must(t, c.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "events", Sink: startService(t).URL + "/ok"}))
	expectMetrics(t, c.Nodes[0], samples{`decree_resource_up{resource="orders"}`: 1, `decree_relay_up{relay="events"}`: 1})
	_, err := c.Client.StartWorkflow(t.Context(), &api.StartWorkflowRequest{Name: "order-1", Type: "order"})
	must(t, err)
	fillCoordinator(t, c)
	expectMetrics(t, c.Nodes[0], samples{`decree_workflow_queued_runs{type="order"}`: 1})
	return slices.Collect(maps.Keys(scrape(t, c.Nodes[0])))
}

func fillCoordinator(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	large := client.Saga{Steps: []client.Step{{Name: "wait", Signal: "go"}, {Name: "keep", Txn: []client.Op{client.Put("k", strings.Repeat("v", 200<<10))}}}}
	name := "large"
	clustertest.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		name += "r"
		if _, err := c.Client.StartSaga(ctx, name, large); err == nil || !strings.Contains(err.Error(), "full") {
			return errors.Join(err, errors.New("the coordinator is not full"))
		}
		return nil
	})
}

var (
	selector = regexp.MustCompile(`(decree_\w+)(?:\{(\w+)=~?"([^"]*)"\})?`)
	grouping = regexp.MustCompile(`by \(([^)]*)\)`)
)

func TestRulesAndDocsNameWhatANodeExports(t *testing.T) {
	t.Parallel()
	all := everySeries(t)
	has := func(metric, label string) bool {
		return slices.ContainsFunc(all, regexp.MustCompile(`^`+metric+`($|\{)`+label).MatchString)
	}
	docs, err := os.ReadFile("../../../docs/monitoring.md")
	must(t, err)
	for _, rule := range shippedRules(t) {
		for _, match := range selector.FindAllStringSubmatch(rule.Expr, -1) {
			metric, labels := match[1], []string{""}
			for value := range strings.FieldsFuncSeq(match[3], func(r rune) bool { return r == '|' }) {
				labels = append(labels, `.*\b`+match[2]+`="`+value+`"`)
			}
			for _, by := range grouping.FindAllStringSubmatch(rule.Expr, -1) {
				for label := range strings.SplitSeq(by[1], ", ") {
					if label != "job" && label != "instance" { // Prometheus adds those
						labels = append(labels, `.*\b`+label+`=`)
					}
				}
			}
			if at := slices.IndexFunc(labels, func(label string) bool { return !has(metric, label) }); at >= 0 {
				t.Errorf("%s asks for %s%s, which no node exports", rule.Alert, metric, labels[at])
			}
		}
		if !strings.Contains(string(docs), "`"+rule.Alert+"`") {
			t.Errorf("the docs lack the alert %s", rule.Alert)
		}
	}
	family := regexp.MustCompile(`^(decree_\w+?)(_bucket|_sum|_count)?($|\{)`)
	for _, series := range all {
		if match := family.FindStringSubmatch(series); match != nil && !strings.Contains(string(docs), "`"+match[1]+"`") {
			t.Fatalf("the docs lack the metric %s", match[1])
		}
	}
}
