//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/test/rig/clustertest"
)

const (
	// statedMemory is the figure in docs/security.md.
	statedMemory = 1 << 30
	careless     = 200
	bigKeys      = 8
	bigValue     = 1_000_000
)

// startCapped starts nodes that are killed, and fail the test, once they have used more than the stated memory.
func startCapped(t *testing.T, nodes int, args ...string) clustertest.Cluster {
	t.Helper()
	binary, err := clustertest.PlainNodeBinary()
	must(t, err)
	c := clustertest.New(t, nodes, args...)
	for _, node := range c.Nodes {
		node.Binary = binary
	}
	c.Revive(t)
	var watchdogs sync.WaitGroup
	t.Cleanup(watchdogs.Wait)
	for _, node := range c.Nodes {
		watchdogs.Go(func() {
			peak := 0
			for peak <= statedMemory && pace.Pause(t.Context(), 5*time.Millisecond) {
				peak = max(peak, memoryOf(node))
			}
			if t.Logf("%s peaked at %d MiB", node.Name, peak>>20); peak > statedMemory {
				t.Errorf("%s passed the cap of %d MiB", node.Name, statedMemory>>20)
				localcluster.Kill(c.Nodes...)
			}
		})
	}
	return c
}

// memoryOf leaves out the pages of files, which the kernel takes back when it needs them.
func memoryOf(node *localcluster.Node) (bytes int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.PID())) // 0 for one that is gone
	_, after, _ := strings.Cut(string(text), "RssAnon:")
	_, _ = fmt.Sscan(after, &bytes)
	return bytes << 10
}

func putBigKeys(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	for i := range bigKeys {
		c.Do(t, client.Put(fmt.Sprint("big/", i), strings.Repeat("x", bigValue)))
	}
}

var (
	scanBig  = &api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: "big/"}}}
	justScan = &api.ExecuteRequest{Operations: []*api.Operation{scanBig}}
)

// dialNarrow returns a connection that takes in little that is not read.
func dialNarrow(t *testing.T, node *localcluster.Node) *grpc.ClientConn {
	t.Helper()
	return dial(t, node.Listen, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10))
}

// together returns when all the careless callers have done their part.
func together(do func(i int)) {
	var callers sync.WaitGroup
	for i := range careless {
		callers.Go(func() { do(i) })
	}
	callers.Wait()
}

// askAndStall returns once the node has begun to answer or has refused, and reads no more.
func askAndStall(ctx context.Context, conn *grpc.ClientConn, method string, request proto.Message) {
	if stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method); err == nil && stream.SendMsg(request) == nil {
		_, _ = stream.Header()
	}
}

func whileUp(t *testing.T, node *localcluster.Node) context.Context {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-node.Exited(); cancel() }()
	return ctx
}

// expectService checks that small calls are served at once, and large ones in the end.
func expectService(t *testing.T, node *localcluster.Node) {
	t.Helper()
	ctx, good := whileUp(t, node), clustertest.Connect(t, node)
	_, err := good.Do(ctx, client.Add("count", 1), client.Get("count"))
	must(t, err)
	clustertest.Eventually(t, func() error {
		result, err := good.Do(ctx, client.Scan("big/"))
		if ctx.Err() != nil || err != nil && !errors.Is(err, client.ErrUnavailable) || err == nil && len(result.Reads) != bigKeys {
			t.Fatalf("a scan gave %d keys and %v", len(result.Reads), err)
		}
		return err
	})
}

// expectNoLeak waits until the only call that is counted is the one that asks.
func expectNoLeak(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	for _, node := range c.Nodes {
		if !t.Failed() {
			clustertest.Eventually(t, func() error {
				if used := metric(t, node, "decree_memory_budget_used_bytes"); used > 8<<10 {
					return fmt.Errorf("%s still counts %v bytes", node.Name, used)
				}
				return nil
			})
		}
	}
}

// metric sums the series that begin with any of the prefixes.
func metric(t *testing.T, node *localcluster.Node, prefixes ...string) (sum float64) {
	t.Helper()
	_, text, err := fetch(t.Context(), node, http.MethodGet, "/metrics", nil)
	must(t, err)
	for line := range strings.Lines(text) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) }) {
			var value float64
			_, err := fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &value)
			must(t, err)
			sum += value
		}
	}
	return sum
}

func fetch(ctx context.Context, node *localcluster.Node, method, path string, body []byte) (code int, text string, _ error) {
	request, err := http.NewRequestWithContext(ctx, method, node.URL(path), bytes.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

func TestMemoryIsBoundedWhenCallersDoNotRead(t *testing.T) {
	overGRPC := func(method string, request func(i int) proto.Message) func(*testing.T, *localcluster.Node) {
		return func(t *testing.T, node *localcluster.Node) {
			t.Helper()
			together(func(i int) { askAndStall(t.Context(), dialNarrow(t, node), method, request(i)) })
		}
	}
	for name, stall := range map[string]func(*testing.T, *localcluster.Node){
		"scans": overGRPC(api.Decree_Execute_FullMethodName, func(int) proto.Message { return justScan }),
		"writes that scan": overGRPC(api.Decree_Execute_FullMethodName, func(i int) proto.Message {
			put := &api.Put{Key: fmt.Sprint("small/", i), Content: &api.Put_Value{}}
			return &api.ExecuteRequest{Operations: []*api.Operation{scanBig, {Kind: &api.Operation_Put{Put: put}}}}
		}),
		"named scans": overGRPC(api.Decree_Execute_FullMethodName, func(i int) proto.Message {
			return &api.ExecuteRequest{Name: fmt.Sprint("scan-", i), Operations: justScan.GetOperations()}
		}),
		"a shared stream": func(t *testing.T, node *localcluster.Node) {
			t.Helper()
			request, err := proto.Marshal(justScan)
			must(t, err)
			calls := &api.Calls{}
			for id := range uint64(careless) {
				calls.Calls = append(calls.Calls, &api.Calls_Call{Id: id + 1, Method: "Execute", Request: request, TimeoutNs: int64(time.Minute)})
			}
			stream, err := api.NewMultiplexerClient(dialNarrow(t, node)).Exchange(t.Context())
			must(t, err)
			served := []string{`decree_call_seconds_count{call="read"`, `decree_call_errors_total{call="read"`}
			before := metric(t, node, served...)
			must(t, stream.Send(calls))
			clustertest.Eventually(t, func() error {
				if count := metric(t, node, served...) - before; count < careless {
					return fmt.Errorf("%v calls are served", count)
				}
				return nil
			})
		},
		"HTTP": func(t *testing.T, node *localcluster.Node) {
			t.Helper()
			const body = `{"operations": [{"scan": {"prefix": "big/"}}]}`
			together(func(int) {
				if conn, err := net.Dial("tcp", node.HTTP); err == nil {
					context.AfterFunc(t.Context(), func() { _ = conn.Close() })
					fmt.Fprintf(conn, "POST /v1/txn HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
					_, _ = conn.Read(make([]byte, 1))
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCapped(t, 1)
			putBigKeys(t, c)
			t.Run("stalled", func(t *testing.T) {
				stall(t, c.Nodes[0])
				expectService(t, c.Nodes[0])
			})
			expectNoLeak(t, c)
		})
	}
}

func TestMemoryIsBoundedWhenRepliesComeFromPeers(t *testing.T) {
	c := startCapped(t, 3, "--shard-nodes", "n1", "--replicas", "1", "--election-timeout", "1s")
	putBigKeys(t, c)
	t.Run("stalled", func(t *testing.T) {
		together(func(int) {
			askAndStall(t.Context(), dialNarrow(t, c.Nodes[1]), api.Decree_Execute_FullMethodName, justScan)
		})
		expectService(t, c.Nodes[1])
	})
	expectNoLeak(t, c)
}

func TestMemoryIsBoundedWhenPagesHaveManyKeys(t *testing.T) {
	c := startCapped(t, 1)
	putBigKeys(t, c)
	for batch := range 4 {
		puts := make([]client.Op, api.MaxOperations)
		for i := range puts {
			puts[i] = client.Put(fmt.Sprint("k", batch, i), "")
		}
		c.Do(t, puts...)
	}
	scan := &api.ExecuteRequest{Operations: []*api.Operation{{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: "k"}}}}}
	together(func(int) {
		askAndStall(t.Context(), dialNarrow(t, c.Nodes[0]), api.Decree_Execute_FullMethodName, scan)
	})
	expectService(t, c.Nodes[0])
}

func TestBackupsThatAreNotReadAreCounted(t *testing.T) {
	c := startCapped(t, 1)
	putBigKeys(t, c)
	t.Run("stalled", func(t *testing.T) {
		for range careless {
			askAndStall(t.Context(), dialNarrow(t, c.Nodes[0]), api.Cluster_Backup_FullMethodName, &api.BackupRequest{})
		}
		if used := metric(t, c.Nodes[0], "decree_memory_budget_used_bytes"); used < 1<<20 {
			t.Errorf("only %v bytes are counted", used)
		}
		expectService(t, c.Nodes[0])
	})
	expectNoLeak(t, c)
}

// verbatim is a message that is encoded as these bytes.
func verbatim(data []byte) proto.Message {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(data)
	return message
}

func TestMemoryIsBoundedWhateverABodyHolds(t *testing.T) {
	const length = 31 << 20
	c := startCapped(t, 1)
	putBigKeys(t, c)
	node := c.Nodes[0]
	for want, body := range map[string]string{
		"10000 operations": `{"operations": [` + strings.Repeat("{},", length/3) + "{}]}",
		"nested":           `{"operations": ` + strings.Repeat("[", length),
	} {
		if code, text, err := fetch(t.Context(), node, http.MethodPost, "/v1/txn", []byte(body)); code != http.StatusBadRequest || !strings.Contains(text, want) {
			t.Fatalf("got %d %.200s, %v; want %q", code, text, err, want)
		}
	}

	conn := dialNarrow(t, node)
	emptyElements := bytes.Repeat([]byte{1<<3 | 2, 0}, length/2) // of field 1: operations, or a stream's calls
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor(gzip.Name)}} {
		err := conn.Invoke(t.Context(), api.Decree_Execute_FullMethodName, verbatim(emptyElements), &api.Answer{}, options...)
		if status.Code(err) != codes.InvalidArgument {
			t.Fatalf("empty operations gave %v", err)
		}
		_, err = api.NewDecreeClient(conn).GetClock(t.Context(), &api.GetClockRequest{}, options...)
		must(t, err)
	}
	stream, err := api.NewMultiplexerClient(conn).Exchange(clustertest.Context(t))
	must(t, err)
	must(t, stream.Send(&api.Calls{Calls: []*api.Calls_Call{{Id: 1, Method: "Execute", Request: emptyElements, TimeoutNs: int64(time.Minute)}}}))
	if replies, err := stream.Recv(); err != nil || codes.Code(replies.GetReplies()[0].GetCode()) != codes.InvalidArgument {
		t.Fatalf("empty operations on a shared stream gave %v, %v", replies, err)
	}
	must(t, stream.SendMsg(verbatim(emptyElements)))
	if _, err := stream.Recv(); status.Code(err) != codes.InvalidArgument {
		t.Fatalf("empty calls gave %v", err)
	}

	// Each of these is within the limits, and a tree of 50 MiB once it is parsed.
	definition := []byte("steps: [" + strings.Repeat("a,", 250_000) + "]")
	together(func(i int) {
		if code, text, _ := fetch(t.Context(), node, http.MethodPost, fmt.Sprint("/v1/saga/start?name=s", i), definition); code/100 != 4 && code != 0 {
			t.Errorf("a definition gave %d %.200s", code, text)
		}
	})
	expectService(t, node)
	expectNoLeak(t, c)
}

func TestMemoryIsBoundedUnderTheLargestWrites(t *testing.T) {
	c := startCapped(t, 1)
	putBigKeys(t, c)
	var writers sync.WaitGroup
	ctx, value := whileUp(t, c.Nodes[0]), strings.Repeat("y", bigValue)
	for writer := range 32 {
		var puts []client.Op
		for i := range bigKeys {
			puts = append(puts, client.Put(fmt.Sprintf("{%d}%d", writer%4, i), value))
		}
		writers.Go(func() {
			_, err := c.Client.Do(ctx, puts...)
			for errors.Is(err, client.ErrUnavailable) && pace.Pause(ctx, 500*time.Millisecond) {
				_, err = c.Client.Do(ctx, puts...)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expectService(t, c.Nodes[0])
}

func TestMemoryIsBoundedWhenBodiesNeverEnd(t *testing.T) {
	c := startCapped(t, 1)
	putBigKeys(t, c)
	start := []byte(`{"name": "` + strings.Repeat("x", 8<<20))
	t.Run("stalled", func(t *testing.T) {
		together(func(int) {
			if conn, err := net.Dial("tcp", c.Nodes[0].HTTP); err == nil {
				context.AfterFunc(t.Context(), func() { _ = conn.Close() })
				fmt.Fprintf(conn, "POST /v1/txn HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n", 2*len(start))
				_, _ = conn.Write(start) // most are refused on the way
			}
		})
		expectService(t, c.Nodes[0])
	})
	expectNoLeak(t, c)
}
