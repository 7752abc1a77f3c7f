package service

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// The key alice and the tag {alice} lie on the first shard, and bob and {bob} on the second.
const (
	firstShard  = "shard-0"
	secondShard = "shard-1"
	orders      = "orders"
)

var (
	errCut  = errors.New("the group cannot be reached")
	discard = slog.New(slog.DiscardHandler)
)

// memoryLog applies each command at once.
type memoryLog struct {
	see        func(*wire.Command) // each that is proposed
	machine    replica.Machine
	leadership replica.Leadership
	// deposed has it fail, while it still believes that it leads.
	deposed atomic.Bool
}

func (l *memoryLog) Propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	if err := l.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	if l.see != nil {
		l.see(command)
	}
	results, err := l.machine.Apply([]*wire.Command{command})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func (l *memoryLog) Record(ctx context.Context, commands []*wire.Command, _ bool) error {
	err := l.ReadBarrier(ctx)
	if err == nil {
		_, err = l.machine.Apply(commands)
	}
	return err
}

func (l *memoryLog) ReadBarrier(ctx context.Context) error {
	if l.deposed.Load() {
		return replica.ErrNotLeader
	}
	return ctx.Err()
}

func (*memoryLog) Hurry() {}

func (*memoryLog) Leading() bool { return true }

func (l *memoryLog) Leadership() *replica.Leadership { return &l.leadership }

// fakeDatabase has prepared branches and no data.
type fakeDatabase struct {
	t        *testing.T
	mu       sync.Mutex
	prepared map[fsm.BranchID]*wire.PreparedBranch
	ended    map[fsm.BranchID]bool // whether each committed
}

const listedXid = 9

func (d *fakeDatabase) prepare(id fsm.BranchID, foreignRole string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.prepared[id] = &wire.PreparedBranch{Id: id.Wire(), Xid: listedXid, ForeignRole: foreignRole}
}

func (d *fakeDatabase) finish(id fsm.BranchID, commit bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if earlier, ended := d.ended[id]; ended && earlier != commit {
		d.t.Errorf("the branch %v got both verdicts", id)
	}
	delete(d.prepared, id)
	d.ended[id] = commit
}

func (d *fakeDatabase) count() (prepared, committed int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, commit := range d.ended {
		if commit {
			committed++
		}
	}
	return len(d.prepared), committed
}

func (d *fakeDatabase) Serve(_ context.Context, call *wire.Call) (*wire.Result, error) {
	task, report := call.GetResourceTask(), &wire.ResourceTask_Report{}
	if finish := task.GetFinish(); finish != nil {
		d.finish(fsm.BranchIDOf(finish.GetBranch()), finish.GetCommit())
	}
	if task.GetPrimary() != nil {
		report.Server, report.Position = task.GetPrimary().GetServer(), "listed"
	}
	if task.GetHeartbeat() {
		report.Heartbeat = 1
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, branch := range d.prepared {
		report.Prepared = append(report.Prepared, branch)
	}
	return &wire.Result{Report: report}, nil
}

// hook stands between a node and the groups. Each call of serve delivers the call once.
type hook func(call *wire.Call, serve delivery) (*wire.Result, error)

type delivery = func() (*wire.Result, error)

// cluster is the real services, leaders and state machines, on logs in memory and simulated time.
// Cluster time stands still, and nothing is recovered, until a test asks for it.
type cluster struct {
	t *testing.T
	// The calls of node go through the hook, and those of other do not.
	node, other *Service
	hook        atomic.Pointer[hook]

	state     *replica.State[coordinator.Machine]
	logs      map[string]*memoryLog
	commits   map[string]*kv.Leader
	local     route.Local
	leader    *txnmgr.Leader
	workers   []func(context.Context) // the shards' for sagas
	deliverer *tcc.Deliverer
	db        *fakeDatabase
	services  fakeServices
	down      map[string]bool // the members that do not describe themselves
}

func inCluster(t *testing.T, name string, level uint32, test func(*cluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(newCluster(t, level)) })
	})
}

func newCluster(t *testing.T, level uint32) *cluster {
	t.Helper()
	names := []string{"n1", "n2", "n3"}
	plan := &wire.Plan{Nodes: names, ShardNodes: names, Replicas: 3, Quota: 1 << 20, NameRetention: int64(time.Hour), Features: fsm.StoredLevel(level),
		Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: names},
		Shards:      []*wire.Placement{{Group: firstShard, Nodes: names}, {Group: secondShard, Nodes: names, FirstSlot: fsm.Slots / 2}}}
	config := &wire.ClusterConfig{Cluster: "0123456789abcdef", Plan: plan, Directories: []string{"d1", "d2", "d3"}}
	c := &cluster{t: t, state: replica.NewState(upgrade.NewCoordinator()), logs: map[string]*memoryLog{}, commits: map[string]*kv.Leader{}, local: route.Local{}, down: map[string]bool{},
		db: &fakeDatabase{t: t, prepared: map[fsm.BranchID]*wire.PreparedBranch{}, ended: map[fsm.BranchID]bool{}}}
	caller, err := callout.New(callout.Config{Allow: []string{"*.test"}, Calls: callout.DefaultCalls, Dial: c.services.dial}, false)
	c.must(err)

	host := func(group string, server route.Server) {
		c.local[group] = route.Replica{Server: server, Leader: func() string { return "" }}
	}
	open := func(group string, machine replica.Machine) *memoryLog {
		c.logs[group] = &memoryLog{machine: machine}
		c.logs[group].leadership.Set(true)
		_, err := machine.Apply([]*wire.Command{{Kind: &wire.Command_Bootstrap{Bootstrap: config}}})
		c.must(err)
		return c.logs[group]
	}
	log := open(route.Coordinator, c.state)
	clock := route.NewClock(rand.Uint64)
	c.leader, c.deliverer = txnmgr.NewLeader(log, c.state, discard), tcc.NewDeliverer(log, c.state, caller, discard)
	holder := &txnmgr.Holder{Leader: c.leader}
	host(route.Coordinator, route.Mux{Default: c.leader, Handlers: []route.Handler{holder, membership.Server{Log: log, State: c.state}, c.deliverer, &saga.Mover{Log: log, State: c.state}}})
	var leaders []*runs.Leader
	for _, group := range []string{firstShard, secondShard} {
		state := replica.NewState(shard.New())
		leader := &runs.Leader{Log: open(group, state), State: state, Clock: clock, Now: c.now, Fresh: func() bool { return true }, Logger: discard, Sending: 1,
			Settings: func() *wire.Settings { return &wire.Settings{NameRetention: plan.GetNameRetention()} }}
		runner := saga.NewRunner(leader, saga.NewCalls(caller, dispatch.NewLanes(callout.DefaultCalls)))
		c.workers, leaders = append(c.workers, leader.Run, runner.Run), append(leaders, leader)
		c.commits[group] = kv.NewLeader(leader.Log, state)
		leader.Commits = c.commits[group]
		host(group, route.Mux{Default: leader.Commits, Handlers: []route.Handler{leader, runner}})
	}
	host(orders, c.db)

	serviceOn := func(to route.Node) *Service {
		router := route.New(plan, map[string]route.Node{"n1": to, "n2": to, "n3": to}, clock)
		return New(t.Context(), Config{ClusterConfig: config, Router: router, Store: kv.NewStore(config, router),
			Catalog: database.NewCatalog(router, nil), Caller: caller, Describe: c.describe})
	}
	c.node, c.other = serviceOn(c), serviceOn(c.local)
	holder.Resources = c.other.Catalog
	for _, leader := range leaders {
		leader.Store, leader.Manager = c.other.Store, c.other.transactions.manager
	}
	c.log(&wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: orders, Identity: "east", Database: api.Database_postgres}}})
	if level >= fsm.Level2 {
		c.failOver("s1")
	}
	c.pass(time.Second)
	_, err = c.node.Catalog.Refresh(t.Context())
	c.must(err)
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Call implements route.Node.
func (c *cluster) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if told := time.Duration(max(call.GetCommand().GetNow(), call.GetOutcomes().GetNow())); told > c.now() {
		c.t.Errorf("a shard is told the time %v, which the coordinator has not reached", told)
	}
	serve := func() (*wire.Result, error) { return c.local.Call(ctx, call) }
	if h := c.hook.Load(); h != nil {
		return (*h)(call, serve)
	}
	return serve()
}

func (c *cluster) intercept(h hook) { c.hook.Store(&h) }

func (c *cluster) heal() { c.hook.Store(nil) }

// cut keeps the node from a group.
func (c *cluster) cut(group string) {
	c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
		if call.GetGroup() == group {
			return nil, errCut
		}
		return serve()
	})
}

func (c *cluster) describe(_ context.Context, node string) (*wire.Description, error) {
	for _, member := range c.roster().GetMembers() {
		if member.GetNode() == node && !c.down[node] {
			return &wire.Description{Directory: member.GetDirectory()}, nil
		}
	}
	return nil, errCut
}

func (c *cluster) roster() (latest *wire.Roster) {
	c.state.View(func(m coordinator.Machine) { latest, _ = m.Roster() })
	return latest
}

func (c *cluster) now() time.Duration { return replica.Local(c.state, coordinator.Machine.Now) }

func (c *cluster) log(command *wire.Command) {
	if _, err := c.state.Apply([]*wire.Command{command}); err != nil {
		c.t.Error(err)
	}
}

func (c *cluster) failOver(server string) {
	epoch := replica.Local(c.state, func(m coordinator.Machine) uint64 { return m.Primary(orders).GetEpoch() })
	c.log(&wire.Command{Kind: &wire.Command_Failover{Failover: &wire.Failover{Resource: orders, Identity: "east", Epoch: epoch, Server: server}}})
}

// pass advances cluster time, and lets the nodes hear of it.
func (c *cluster) pass(span time.Duration) {
	for end := c.now() + span; c.now() < end; {
		c.log(&wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(end)}}})
	}
	if _, err := c.other.Catalog.Refresh(c.t.Context()); err != nil {
		c.t.Error(err)
	}
}

// presumeAbort is what recovery logs when it takes an attempt's driver for dead.
func (c *cluster) presumeAbort(attempt *wire.Id) {
	c.log(&wire.Command{Kind: &wire.Command_Resolve{Resolve: &wire.Resolve{Attempts: []*wire.Id{attempt}}}})
}

// recoverFor runs the leader's chores. A second finishes all that has no lease.
func (c *cluster) recoverFor(span time.Duration) {
	ctx, cancel := context.WithTimeout(c.t.Context(), span)
	defer cancel()
	c.leader.Run(ctx, txnmgr.Recovery{Router: c.other.Router, Shards: c.other.Store, Resources: c.other.Catalog, Window: time.Minute})
}

func get(key string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Get{Get: &api.Get{Key: key}}}
}

func scan(prefix string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: prefix}}}
}

func put(key, value string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Put{Put: &api.Put{Key: key, Content: &api.Put_Value{Value: value}}}}
}

func add(key string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Add{Add: &api.Add{Key: key, Delta: 1}}}
}

func check(test *api.Check) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Check{Check: test}}
}

func exists(key string) *api.Operation {
	return check(&api.Check{Key: key, Test: &api.Check_Exists{Exists: true}})
}

func unchanged(key, version string) *api.Operation {
	return check(&api.Check{Key: key, Test: &api.Check_Version{Version: version}})
}

// request has an id that expires in half a minute.
func (c *cluster) request(name string, operations ...*api.Operation) *api.ExecuteRequest {
	id := c.node.clock.NewID(30 * time.Second)
	return &api.ExecuteRequest{Name: name, Operations: operations, TimeoutMs: 100, RequestId: &api.RequestId{
		ExpiresNs: int64(id.Expires), Nonce: binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, id.High), id.Low)}}
}

func (c *cluster) idOf(request *api.ExecuteRequest) fsm.ID {
	id, err := c.node.requestID(c.t.Context(), request.GetRequestId())
	c.must(err)
	return id
}

// branch prepares one in the database.
func (c *cluster) branch(attempt fsm.ID) []*api.Branch {
	c.db.prepare(fsm.BranchID{Attempt: attempt, Number: 1}, "")
	return []*api.Branch{{Resource: orders, Identity: "east", Number: 1, Certain: true, Server: "s1"}}
}

func (c *cluster) withBranch(request *api.ExecuteRequest) *api.ExecuteRequest {
	request.Branches = c.branch(c.idOf(request))
	return request
}

// do commits through the other node, and waits until the shards have heard.
func (c *cluster) do(operations ...*api.Operation) *api.Answer {
	c.t.Helper()
	answer, err := c.other.Execute(c.t.Context(), c.request("", operations...))
	c.expect(told(answer, err), "committed")
	time.Sleep(time.Microsecond)
	return answer
}

func (c *cluster) send(request *api.ExecuteRequest) string {
	return told(c.node.Execute(c.t.Context(), request))
}

// values reads keys, none of which may be locked.
func (c *cluster) values(keys ...string) string {
	c.t.Helper()
	var found []string
	for _, key := range keys {
		for _, read := range c.do(get(key)).GetReads() {
			found = append(found, key+"="+read.GetValue())
		}
	}
	return strings.Join(found, " ")
}

// lock has the oldest of all transactions hold a key.
func (c *cluster) lock(key string) (release func()) {
	begun, err := c.other.Begin(c.t.Context(), &api.BeginRequest{AgeNs: 1, TimeoutMs: uint32(api.MaxTimeout.Milliseconds())})
	c.must(err)
	c.receipt(&api.PrepareRequest{Transaction: begun.GetTransaction(), Operations: []*api.Operation{put(key, "locked")}})
	return func() { _ = c.abort(begun.GetTransaction()) }
}

// told puts an answer in a few words.
func told(answer *api.Answer, err error) string {
	if err != nil || answer == nil {
		return status.Code(err).String()
	}
	words := answer.GetOutcome().String()
	if answer.GetCause() != api.Cause_none {
		words += " " + answer.GetCause().String()
	}
	if answer.GetReplayed() {
		words += " replayed"
	}
	if answer.Verdict != nil {
		words += fmt.Sprint(", ", answer.GetVerdict())
	}
	return words
}

func (c *cluster) expect(got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("got %q, want %q", got, want)
	}
}
