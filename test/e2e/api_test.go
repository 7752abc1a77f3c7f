package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/decree/decree/test/rig/clustertest"
)

// web calls one node's HTTP API.
type web struct {
	t       *testing.T
	address string
	header  http.Header
}

// call checks the status and a pattern in the body, and returns the pattern's group.
func (w web) call(route, body string, status int, pattern string) string {
	w.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(w.t.Context(), method, "http://"+w.address+path, strings.NewReader(body))
	must(w.t, err)
	request.Header, request.Host = w.header, w.header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	must(w.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(w.t, err)
	// The encoder varies its spaces on purpose.
	match := regexp.MustCompile(pattern).FindStringSubmatch(strings.NewReplacer(`, "`, `,"`, `, {`, `,{`).Replace(string(answer)))
	if response.StatusCode != status || match == nil {
		w.t.Fatalf("%s %.200s: got %s %s, want %d and %s", route, body, response.Status, answer, status, pattern)
	}
	return match[len(match)-1]
}

func TestHTTP(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	asCurl := func(t *testing.T, node int) web {
		t.Helper()
		return web{t, c.Nodes[node].HTTP, http.Header{"Content-Type": {"application/json"}}}
	}

	t.Run("one shot", func(t *testing.T) {
		w := asCurl(t, 0)
		body := `{"name": "web", "operations": [{"put": {"key": "alice", "value": "100"}}, {"add": {"key": "bob", "delta": 30}},
			{"put": {"key": "raw", "binary_value": "/w=="}}, {"get": {"key": "raw"}}]}`
		w.call("POST /v1/txn", body, 200, `"outcome":"committed".*"replayed":false.*"binary_value":"/w=="`)
		w.call("POST /v1/txn", body, 200, `"outcome":"committed".*"replayed":true`)
		w.call("POST /v1/txn", strings.Replace(body, "30", "31", 1), 409, "already used")
		w.call("GET /v1/outcome?name=web", "", 200, `"outcome":"committed"`)
		w.call("POST /v1/txn", `{"operations": [{"check": {"key": "bob", "exists": false}}]}`, 200, `"outcome":"aborted".*"cause":"check_failed"`)
		w.call("GET /v1/locate?key=bob", "", 200, `"shard":"shard-2"`)
		w.call("GET /v1/status", "", 200, `"in_doubt":\d`)
		w.call("GET /v1/member/list", "", 200, `"name":"n3".*"state":"active"`)
		w.call("POST /v1/member/remove", `{"name": "n9"}`, 400, `n9 is not a member`)
		c.Expect(t, "alice", "100", "bob", "30")
	})

	t.Run("meant for a cluster", func(t *testing.T) {
		w, put := asCurl(t, 1), `{"operations": [{"add": {"key": "meant", "delta": 1}}]}`
		cluster := w.call("GET /v1/clock", "", 200, `"cluster":"(\w+)"`)
		w.header.Set("Decree-Cluster", "another")
		w.call("POST /v1/txn", put, 503, "the node is in the cluster "+cluster)
		w.header.Set("Decree-Cluster", cluster)
		w.call("POST /v1/txn", put, 200, `"outcome":"committed"`)
		c.Expect(t, "meant", "1")
	})

	t.Run("request ids", func(t *testing.T) {
		w := asCurl(t, 0)
		ctx := clustertest.Context(t)
		var now int64
		_, err := fmt.Sscan(w.call("GET /v1/clock", "", 200, `"now_ns":"(\d+)"`), &now)
		must(t, err)
		// A shard learns the time from commands, and in a new cluster it is 0 for a moment.
		for try := 0; w.call("POST /v1/txn", fmt.Sprintf(`{"request_id": {"expires_ns": 1, "nonce": "%016d"},
			"operations": [{"put": {"key": "{alice}early", "value": ""}}]}`, try), 200, `"outcome":"(\w+)"`) == "committed"; try++ {
			must(t, ctx.Err())
		}
		for i, keys := range [][]string{{"{alice}once"}, {"{alice}both", "{bob}both"}} {
			request := func(expires int64) string {
				return fmt.Sprintf(`{"request_id": {"expires_ns": %d, "nonce": %q}, "operations": [{"add": {"key": %q, "delta": 1}},
					{"check": {"key": %q, "at_least": 0}}]}`, expires, base64.StdEncoding.EncodeToString(fmt.Append(nil, "nonce-of-12"[:11], i)), keys[0], keys[len(keys)-1])
			}
			const minute = 60e9
			w.call("POST /v1/txn", request(now+minute), 200, `"outcome":"committed".*"replayed":false`)
			asCurl(t, 1).call("POST /v1/txn", request(now+minute), 200, `"outcome":"committed".*"replayed":true`)
			w.call("POST /v1/txn", request(1), 200, `"outcome":"unknown".*has expired`)
			w.call("POST /v1/txn", request(now+1000*minute), 400, "not made from this cluster's time")
			c.Expect(t, keys[0], "1")
		}
	})

	t.Run("across processes", func(t *testing.T) {
		owner, callee := asCurl(t, 0), asCurl(t, 1)
		id := owner.call("POST /v1/begin", `{}`, 200, `"transaction":"([^"]+)"`)
		prepare := func(key string) string {
			return fmt.Sprintf(`{"transaction": %q, "nonce": "n", "operations": [{"add": {"key": %q, "delta": 1}}]}`, id, key)
		}
		receipt := callee.call("POST /v1/prepare", prepare("in"), 200, `"receipt":"([^"]+)"`)
		owner.call("POST /v1/prepare", prepare("in"), 200, `"receipt":"`+receipt+`"`)
		callee.call("POST /v1/prepare", prepare("left-out"), 200, `"receipt":"[^"]+"`)
		owner.call("GET /v1/txns", "", 200, `"id":"`+id+`".*"state":"open".*"in_doubt":\["shard-`)
		owner.call("POST /v1/commit", fmt.Sprintf(`{"transaction": %q}`, id), 400, "no receipt is listed")
		owner.call("POST /v1/commit", fmt.Sprintf(`{"transaction": %q, "receipts": ["x"]}`, id), 400, "receipt 1 is not")
		owner.call("POST /v1/commit", fmt.Sprintf(`{"transaction": %q, "receipts": [%q]}`, id, receipt), 200, `"outcome":"committed"`)
		callee.call("POST /v1/abort", fmt.Sprintf(`{"transaction": %q}`, id), 200, `"outcome":"committed"`)
		callee.call("POST /v1/prepare", prepare("too-late"), 200, `"receipt":"".*"ended":{"outcome":"committed"`)
		c.Expect(t, "in", "1", "left-out", "", "too-late", "")

		id = owner.call("POST /v1/begin", `{"timeout_ms": 1500}`, 200, `"transaction":"([^"]+)"`)
		callee.call("POST /v1/prepare", prepare("in"), 200, `"receipt"`)
		c.Expect(t, "in", "1") // waits for the time-out
		owner.call("GET /v1/outcome?transaction="+id, "", 200, `"outcome":"aborted".*"cause":"timed_out"`)
	})

	t.Run("bad input", func(t *testing.T) {
		w := asCurl(t, 0)
		w.call("POST /v1/txn", `{"operations": [{"add": {"key": "k", "delta": -1, "minimum": 0}}]}`, 400, `unknown field .*minimum`)
		w.call("POST /v1/txn", `{"operations": [{"put": {"key": "k"}}, {}]}`, 400, "operation 2: it is none of")
		w.call("POST /v1/txn", `{"operations": [{"get": {"key": "`+strings.Repeat("k", 4097)+`"}}]}`, 400, "the limit is 4 KiB")
		w.call("POST /v1/txn", ``, 400, "no operations")
		w.call("POST /v1/abort", `{"transaction": "17"}`, 400, "not one that Begin returned")
	})

	t.Run("a page in a browser cannot drive it", func(t *testing.T) {
		const put = `{"operations": [{"put": {"key": "k", "value": "1"}}]}`
		for _, each := range []struct {
			header, value string
			status        int
			want          string
		}{
			{"Sec-Fetch-Site", "cross-site", 403, "cross-origin"},
			{"Origin", "http://page.example", 403, "cross-origin"},
			{"Origin", "null", 403, "cross-origin"},
			{"Host", "rebound.example:7401", 403, "as its Host"},
			{"Content-Type", "text/plain", 415, "application/json"},
			{"Content-Type", "application/x-www-form-urlencoded", 415, "application/json"},
			{"Content-Type", "", 415, "application/json"},
		} {
			w := asCurl(t, 0)
			w.header.Set(each.header, each.value)
			w.call("POST /v1/txn", put, each.status, each.want)
		}
		rebound := asCurl(t, 0)
		rebound.header.Set("Host", "rebound.example")
		rebound.call("GET /v1/status", "", 403, "as its Host")
		c.Expect(t, "k", "")
	})
}

func TestHealthAndReflection(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1)
	conn, err := grpc.NewClient("passthrough:///"+c.Nodes[0].Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	clustertest.Eventually(t, func() error {
		health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "decree.v1.Decree"})
		if err == nil && health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			return fmt.Errorf("the health is %v", health)
		}
		return err
	})

	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	must(t, err)
	if !strings.Contains(services.String(), "decree.v1.Decree") {
		t.Errorf("reflection lists %v", services)
	}
}
