package conformance

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// fields are those of a command or an op.
type fields map[string]any

type read struct {
	Key   string
	Found bool
	Value []byte
}

type reply struct {
	Outcome, Cause, At, Response, Orders, Billing, URL, State, Value string

	Replayed, Torn, Ran, Hanging, Duplicate bool

	Runs  int
	Reads []read
	Vias  []string
	Error *struct{ Kinds []string }

	// exchange is the command and the reply as they were sent.
	exchange string
}

// driver is the process of one.
type driver struct {
	form    form
	input   io.Writer
	lines   chan string
	kill    func()
	logPath string
	sent    string
	service service
}

// launch starts a driver that lasts as long as the test. By default its endpoints are all the nodes.
func (s *shop) launch(t *testing.T, f form, endpoints ...string) *driver {
	t.Helper()
	if endpoints == nil {
		endpoints = f.endpoints(s.Nodes...)
	}
	line := f.require(t)
	d := &driver{form: f, lines: make(chan string, 1), logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(d.logPath)
	must(t, err)
	defer log.Close()
	process := exec.Command(line[0], line[1:]...)
	process.Env = append(os.Environ(), "DECREE_ENDPOINTS="+strings.Join(endpoints, ","),
		"ORDERS_URL="+s.orders.URL, "BILLING_URL="+s.billing.URL, "SERVICE_KEY="+serviceKey)
	process.Stderr, process.SysProcAttr = log, localcluster.DiesWithParent()
	d.input, err = process.StdinPipe()
	must(t, err)
	output, err := process.StdoutPipe()
	must(t, err)
	must(t, process.Start())
	go func() {
		defer close(d.lines)
		scanner := bufio.NewScanner(output)
		for scanner.Buffer(nil, 64<<20); scanner.Scan(); {
			d.lines <- scanner.Text()
		}
	}()
	d.kill = sync.OnceFunc(func() { _, _ = process.Process.Kill(), process.Wait() }) // it reports the signal
	t.Cleanup(func() {
		d.kill()
		if log := d.log(); strings.Contains(log, "DATA RACE") {
			t.Errorf("the %s driver has raced:\n%s", f.name, log)
		} else if t.Failed() && log != "" {
			t.Logf("the %s driver's log ends with:\n%s", f.name, log[max(0, len(log)-2000):])
		}
	})
	return d
}

func (f form) endpoints(nodes ...*localcluster.Node) (all []string) {
	for _, node := range nodes {
		if f.grpc {
			all = append(all, node.Listen)
		} else {
			all = append(all, node.HTTP)
		}
	}
	return all
}

func (d *driver) log() string {
	text, _ := os.ReadFile(d.logPath) // it only adds to a report
	return string(text)
}

// send gives a command a deadline that a slow machine meets, unless it has one.
func (d *driver) send(t *testing.T, do string, with fields) {
	t.Helper()
	command := fields{"do": do}
	if with != nil {
		command["timeout_ms"] = clustertest.Patience.Milliseconds() / 2
	}
	maps.Copy(command, with)
	line, err := json.Marshal(command)
	must(t, err)
	d.sent = string(line)
	_, err = fmt.Fprintln(d.input, d.sent)
	must(t, err)
}

func (d *driver) receive(t *testing.T) (r reply) {
	t.Helper()
	select {
	case line := <-d.lines:
		r.exchange = fmt.Sprintf("\n%s < %.1000s\n%[1]s > %.1000[3]s", d.form.name, d.sent, line)
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("%v%s\n%s", err, r.exchange, d.log())
		}
	case <-clustertest.Context(t).Done():
		t.Fatalf("%s does not answer %s", d.form.name, d.sent)
	}
	r.check(t, !r.is("aborted") || !r.is("unknown"), "an error that is not both aborted and unknown")
	return r
}

func (d *driver) do(t *testing.T, do string, with fields) reply {
	t.Helper()
	d.send(t, do, with)
	return d.receive(t)
}

func (d *driver) execute(t *testing.T, name string, ops ...fields) reply {
	t.Helper()
	return d.do(t, "execute", fields{"name": name, "ops": ops})
}

func (r reply) is(kind string) bool { return r.Error != nil && slices.Contains(r.Error.Kinds, kind) }

func (r reply) check(t *testing.T, holds bool, want string, args ...any) {
	t.Helper()
	if !holds {
		t.Fatalf("want %s%s", fmt.Sprintf(want, args...), r.exchange)
	}
}

func (r reply) succeeds(t *testing.T) reply {
	t.Helper()
	r.check(t, r.Error == nil, "no error")
	return r
}

func (r reply) commits(t *testing.T) reply {
	t.Helper()
	r.check(t, r.Error == nil && r.Outcome == "committed", "a commit")
	return r
}

func (r reply) hasKinds(kinds ...string) bool {
	return r.Error != nil && slices.Equal(slices.Sorted(slices.Values(r.Error.Kinds)), slices.Sorted(slices.Values(kinds)))
}

// fails wants exactly these kinds.
func (r reply) fails(t *testing.T, kinds ...string) reply {
	t.Helper()
	r.check(t, r.hasKinds(kinds...), "the kinds %v", kinds)
	return r
}

// reads wants these pairs of key and value, with "" for missing.
func (r reply) reads(t *testing.T, pairs ...string) {
	t.Helper()
	r.check(t, r.Error == nil && len(r.Reads) == len(pairs)/2, "%d reads, not %d", len(pairs)/2, len(r.Reads))
	for i, got := range r.Reads {
		key, value := pairs[2*i], pairs[2*i+1]
		r.check(t, got.Key == key && string(got.Value) == value && got.Found == (value != ""), "%q to be %q, not %+v", key, value, got)
	}
}

func get(key string) fields        { return fields{"op": "get", "key": key} }
func put(key, value string) fields { return fields{"op": "put", "key": key, "value": []byte(value)} }
func add(key string, delta int64) fields {
	return fields{"op": "add", "key": key, "delta": fmt.Sprint(delta)}
}
