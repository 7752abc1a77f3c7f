package openapi

import (
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/transport/server"
	"github.com/decree/decree/test/rig/clustertest"
)

type caller struct {
	*testing.T
	description
	node *localcluster.Node
}

func TestANodeKeepsToTheOpenAPIFile(t *testing.T) {
	d, cluster := readDescription(t), clustertest.NewWith(t, localcluster.Options{Nodes: 1, Locked: true, Args: []string{"--shards", "1"}})
	cluster.Revive(t)
	for _, test := range []struct {
		name string
		run  func(caller)
	}{{"routes", caller.routes}, {"transactions", caller.transactions}, {"workflows", caller.workflows}, {"sagas", caller.sagas}, {"operators", caller.operators}} {
		t.Run(test.name, func(t *testing.T) { test.run(caller{t, d, cluster.Nodes[0]}) })
	}
}

// send also checks the answer against its schema, if the route is described.
func (c caller) send(role security.Role, method, target, body string) (status int, answer string) {
	c.Helper()
	request, err := http.NewRequestWithContext(clustertest.Context(c.T), strings.ToUpper(method), c.node.URL(target), strings.NewReader(body))
	clustertest.Must(c.T, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + c.node.Token(role)}}
	response, err := c.node.Web().Do(request)
	clustertest.Must(c.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	clustertest.Must(c.T, err)
	if operation, described := c.Paths[request.URL.Path][method]; described {
		unchanged := response.StatusCode >= 400 && response.StatusCode != http.StatusGatewayTimeout
		if refused := response.Header.Get("Decree-Refused") != ""; refused != unchanged && !strings.HasPrefix(target, "/v1/dashboard/") {
			c.Errorf("%s %s answers %s, and is marked as refused: %t", method, target, response.Status, refused)
		}
		listed, known := operation.Responses[strconv.Itoa(response.StatusCode)]
		if err := c.fits(cmp.Or(listed.Ref, pointer(method, request.URL.Path)+"/responses/200"), string(text)); err != nil || !known {
			c.Errorf("%s %s answers %s, %s: %v", method, target, response.Status, text, err)
		}
		for name := range request.URL.Query() {
			if !slices.ContainsFunc(operation.Parameters, func(p struct{ Name string }) bool { return p.Name == name }) {
				c.Errorf("%s lacks the parameter %s", request.URL.Path, name)
			}
		}
	}
	return response.StatusCode, string(text)
}

// call wants success. It is a POST if it has a body, which must fit its schema too.
func (c caller) call(target, body string) (answer map[string]any) {
	c.Helper()
	method := "get"
	if path, _, _ := strings.Cut(target, "?"); body != "" {
		method = "post"
		clustertest.Must(c.T, c.fits(pointer(method, path)+"/requestBody", body))
	}
	status, text := c.send(security.Admin, method, target, body)
	if err := json.Unmarshal([]byte(text), &answer); err != nil || status != http.StatusOK {
		c.Fatalf("%s answers %d, %s", target, status, text)
	}
	return answer
}

// post wants success of a route that takes no body.
func (c caller) post(target string) {
	c.Helper()
	if status, answer := c.send(security.Write, "post", target, ""); status != http.StatusOK {
		c.Errorf("%s answers %d, %s", target, status, answer)
	}
}

func (c caller) expect(answer map[string]any, field string, want any) {
	c.Helper()
	if answer[field] != want {
		c.Errorf("%s is not %v in %v", field, want, answer)
	}
}

// candidates are the described paths, and all that the node's code names.
func (c caller) candidates() (paths []string) {
	for path := range c.Paths {
		paths = append(paths, path)
	}
	for _, route := range server.DocumentRoutes() {
		paths = append(paths, route.Path)
	}
	code, literal := os.DirFS(root+"/internal"), regexp.MustCompile(`[" ](/v1/[\w/-]*\w)"`)
	clustertest.Must(c.T, fs.WalkDir(code, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") {
			return err
		}
		text, err := fs.ReadFile(code, name)
		for _, match := range literal.FindAllSubmatch(text, -1) {
			paths = append(paths, string(match[1]))
		}
		return err
	}))
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (c caller) routes() {
	roles := map[string]security.Role{"read": security.Read, "write": security.Write, "admin": security.Admin}
	for _, path := range c.candidates() {
		for method, body := range map[string]string{"get": "", "post": "{}"} {
			operation, described := c.Paths[path][method]
			role := cmp.Or(roles[operation.Role], security.Admin)
			status, answer := c.send(role, method, path, body)
			if served := !strings.Contains(answer, `"Not Found"`) && !strings.Contains(answer, "Method Not Allowed"); served != described {
				c.Errorf("%s %s is described: %t, but answers %d, %s", method, path, described, status, answer)
			}
			if !described {
				continue
			}
			lower, _ := c.send(role-1, method, path, body)
			if refusals := []int{http.StatusUnauthorized, http.StatusForbidden}; slices.Contains(refusals, status) || !slices.Contains(refusals, lower) {
				c.Errorf("%s %s answers %d to the role %s, and %d to the one below", method, path, status, role, lower)
			}
		}
	}
}

func (c caller) transactions() {
	c.expect(c.call("/v1/txn", `{"name": "first", "response": "ok", "operations": [{"add": {"key": "a", "delta": "9007199254740993", "min": "0"}},
		{"put": {"key": "b", "binary_value": "/w=="}}, {"emit": {"aggregatetype": "t", "aggregateid": "1", "type": "made", "payload": "{}"}}]}`), "outcome", "committed")
	c.expect(c.call("/v1/txn", `{"operations": [{"get": {"key": "b"}}, {"scan": {"prefix": "a", "limit": 1}}]}`), "outcome", "committed")
	c.expect(c.call("/v1/txn", `{"operations": [{"check": {"key": "a", "exists": false}}]}`), "cause", "check_failed")
	c.expect(c.call("/v1/outcome?name=first", ""), "response", "ok")
	c.call("/v1/snapshot/keep", `{"at": "`+c.call("/v1/snapshot", "{}")["at"].(string)+`"}`)
	c.call("/v1/lock", `{"action": "release", "owner": "7", "age_ns": "1", "keys": ["a"]}`)

	open := `{"transaction": "` + c.call("/v1/begin", `{"name": "second", "timeout_ms": 60000}`)["transaction"].(string) + `"`
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer service.Close()
	tried := c.call("/v1/try", open+strings.ReplaceAll(`, "try": "URL", "confirm": "URL", "cancel": "URL"}`, "URL", service.URL))
	prepared := c.call("/v1/prepare", open+`, "operations": [{"get": {"key": "a"}}, {"delete": {"key": "b"}}]}`)
	c.call("/v1/renew", open+"}")
	c.call("/v1/txns", "")
	c.call("/v1/outcome?name=second", "")
	c.expect(c.call("/v1/commit", open+`, "receipts": ["`+prepared["receipt"].(string)+`", "`+tried["receipt"].(string)+`"]}`), "outcome", "committed")
	c.call("/v1/finish", open+"}")
	c.expect(c.call("/v1/abort", `{"name": "third"}`), "outcome", "aborted")
}

// workflows is a worker as docs/workflow-protocol.md has it.
func (c caller) workflows() {
	c.call("/v1/workflow/start?type=order&name=o1&label=customer=ann", `{"item": "book"}`)
	task := c.call("/v1/workflow/poll", `{"partition": 0, "worker": "w1", "build": "v1", "types": ["order"], "limit": 1, "wait_ms": 30000}`)["tasks"].([]any)[0]
	fence := task.(map[string]any)["fence"].(string)
	c.call("/v1/workflow/signal?name=o1&signal_name=approved", `"ann"`)
	news := c.call("/v1/workflow/renew", `{"leases": [{"name": "o1", "fence": "`+fence+`"}], "wait_ms": 1000}`)["news"].([]any)[0]
	signal, err := json.Marshal(news.(map[string]any)["messages"].([]any)[0])
	clustertest.Must(c.T, err)
	record := `{"name": "o1", "record": {"fence": "` + fence + `", "position": 1, "accepted": "1", "events": [{"kind": "await", "name": "approved", "at_ms": "1"}, ` +
		string(signal) + `, {"kind": "completed", "value": "[7]", "at_ms": "2"}]}}`
	if unlogged := c.call("/v1/workflow/record", `{"records": [`+record+`]}`)["unlogged"].([]any); len(unlogged) > 0 {
		c.expect(c.call("/v1/txn", `{"operations": [{"workflow": `+record+`}]}`), "outcome", "committed")
	}
	c.expect(c.call("/v1/workflow/show?name=o1&wait=true", ""), "state", "completed")
	c.call("/v1/workflow/history?name=o1&page=0", "")

	c.call("/v1/workflow/start?type=order&name=o2", "null")
	c.post("/v1/workflow/cancel?name=o2&reason=test")
	c.call("/v1/workflow/start?type=order&name=o3", "1")
	c.expect(c.call("/v1/workflow/end-completed?name=o3", `"by hand"`), "result", "by hand")
	c.call("/v1/workflow/list?type=order&limit=10", "")
	c.call("/v1/workflow/summary", "")
	c.call("/v1/schedule/set", `{"schedule": {"name": "nightly", "type": "invoice", "cron": "@daily"}}`)
	c.call("/v1/schedule/list", "")
	c.call("/v1/schedule/remove", `{"name": "nightly"}`)
}

func (c caller) sagas() {
	const definition = `{"labels": {"customer": "ann"}, "steps": [{"name": "wait", "signal": "go"}]}`
	c.call("/v1/saga/start?name=s1", definition)
	c.call("/v1/saga/signal?name=s1&signal_name=go", `{"by": "ann"}`)
	c.expect(c.call("/v1/saga/show?name=s1&wait=true", ""), "state", "completed")
	c.call("/v1/saga/start?name=s2", definition)
	c.call("/v1/saga/list?label=customer=ann", "")
	c.post("/v1/saga/cancel?name=s2")
	if status, _ := c.send(security.Read, "get", "/v1/saga/show?name=none", ""); status != http.StatusNotFound {
		c.Errorf("an unknown saga answers %d", status)
	}
}

func (c caller) operators() {
	c.expect(c.call("/v1/locate?key=a", ""), "key", "a")
	c.call("/v1/config/set", `{"key": "quota", "value": "1GiB"}`)
	c.call("/v1/service/deny", `{"host": "legacy.test"}`)
	var ports localcluster.Ports
	defer ports.Close()
	address, err := ports.FreeAddress()
	clustertest.Must(c.T, err)
	c.call("/v1/member/add", `{"name": "n2", "address": "`+address+`", "duty": "shards"}`)
	for _, path := range []string{"status", "doctor", "clock", "member/list", "outbox/list", "resource/list", "service/list", "config/get"} {
		c.call("/v1/"+path, "")
	}
}
