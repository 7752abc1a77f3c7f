package database_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/test/rig/dbtest"
)

// site is a connection that answers only the question of where it leads.
type site struct {
	driver.Conn
	identity, server string
	flaw             xa.Flaw
}

var logged = site{identity: "bound", server: "a"}

func (s site) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return s, nil
}
func (site) Columns() []string { return make([]string, 5) }
func (site) Close() error      { return nil }
func (s site) Next(row []driver.Value) error {
	copy(row, []driver.Value{s.identity, string(s.flaw), "", s.server, ""})
	return nil
}

// stub is a database and its dialect. It notes the steps that an agent takes, and fails one of them.
type stub struct {
	database.Dialect
	database.Pooler
	// address is where a new connection leads.
	address site
	steps   []string
	// failing counts from 1.
	failing int

	prepared   []database.Prepared
	now        uint64
	position   string
	succession database.Succession

	db    dburl.Database
	agent *database.Agent
	// giveUp keeps the router from trying again.
	giveUp context.CancelFunc
}

func newStub(t *testing.T, address site) *stub {
	t.Helper()
	s := &stub{address: address, now: 100, position: "here"}
	db, err := dburl.Open("postgres://127.0.0.1/unused")
	must(t, err)
	must(t, db.Close())
	db.DB = sql.OpenDB(s)
	t.Cleanup(func() { must(t, db.Close()) })
	s.db, s.agent = db, database.NewAgent(cluster, name, db, s, route.NewClock(rand.Uint64))
	return s
}

func routerTo(group string, server route.Server) *route.Router {
	plan := &wire.Plan{Nodes: []string{"n1"}, Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"n1"}}}
	local := route.Local{group: {Server: server, Leader: func() string { return "" }}}
	return route.New(plan, map[string]route.Node{"n1": local}, route.NewClock(rand.Uint64))
}

func (s *stub) resource(t *testing.T, primary *wire.Primary) (context.Context, database.Resource) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	s.giveUp = cancel
	return ctx, database.Resource{Binding: &wire.Binding{Resource: name, Identity: logged.identity}, Primary: primary, Router: routerTo(name, s)}
}

func (s *stub) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, err := s.agent.Serve(ctx, call)
	if err != nil {
		s.giveUp()
	}
	return result, err
}

func (s *stub) step(step string) error {
	if s.steps = append(s.steps, step); s.failing > 0 && len(s.steps) >= s.failing && step == s.steps[s.failing-1] {
		return dbtest.ErrInjected
	}
	return nil
}

func (s *stub) Connect(context.Context) (driver.Conn, error)  { return s.address, nil }
func (*stub) Driver() driver.Driver                           { return nil }
func (*stub) Pooled(context.Context, *sql.Conn) (bool, error) { return false, nil }
func (*stub) Pin(context.Context, *sql.Conn, uint32) error    { return nil }
func (s *stub) Enroll(context.Context, *sql.Conn) error       { return s.step("enroll") }

func (s *stub) List(context.Context, *sql.Conn) ([]database.Prepared, error) {
	return s.prepared, s.step("list")
}

func (s *stub) Finish(_ context.Context, _ *sql.Conn, _ xa.ID, commit bool) error {
	return s.step(fmt.Sprint("commit=", commit))
}

func (s *stub) Roles(context.Context, *sql.Conn) ([]string, error) { return nil, s.step("roles") }

func (s *stub) Heartbeat(context.Context, *sql.Conn) (uint64, error) {
	return s.now + 1, s.step("heartbeat")
}

func (s *stub) Progress(context.Context, *sql.Conn) (*wire.Landmark, string, error) {
	return &wire.Landmark{Heartbeat: s.now}, s.position, s.step("progress")
}

func (s *stub) Follow(_ context.Context, _ *sql.Conn, server, previous string) (database.Succession, error) {
	return s.succession, s.step(previous + ">" + server)
}

func (s *stub) Audit(_ context.Context, _ *sql.Conn, audits []*wire.Audit) (map[*wire.Audit]api.Heuristic_Kind, error) {
	return map[*wire.Audit]api.Heuristic_Kind{audits[0]: api.Heuristic_lost}, s.step("audit")
}

type task = func(context.Context, database.Resource) error

var tasks = map[string]task{
	"list": func(ctx context.Context, r database.Resource) error { _, err := r.Prepared(ctx); return err },
	"vote": func(ctx context.Context, r database.Resource) error { _, err := r.ListReplicated(ctx); return err },
	"commit": func(ctx context.Context, r database.Resource) error {
		return r.Finish(ctx, fsm.BranchID{}, rm.Outcome{Commit: true})
	},
	"roll back": func(ctx context.Context, r database.Resource) error {
		return r.Finish(ctx, fsm.BranchID{}, rm.Outcome{})
	},
	"describe": func(ctx context.Context, r database.Resource) error { _, err := r.Describe(ctx); return err },
	"audit": func(ctx context.Context, r database.Resource) error {
		_, _, err := r.Audit(ctx, []*wire.Audit{{}})
		return err
	},
}

func TestATaskTakesItsStepsInOrderAndFailsWithAny(t *testing.T) {
	known, unlisted := &wire.Primary{Server: "a"}, &wire.Primary{}
	promoted, copied := site{identity: "bound", server: "b"}, site{identity: "other", server: "a"}
	flawed := func(flaw xa.Flaw) site { return site{identity: "bound", server: "a", flaw: flaw} }
	type scenario struct {
		task    string
		primary *wire.Primary
		at      site
		steps   string
		served  bool
	}
	scenarios := []scenario{
		{"list", nil, logged, "list", true},
		{"list", known, logged, "list progress", true},
		{"list", unlisted, logged, "list progress", true},
		{"list", known, promoted, "a>b list progress a>b", true},
		{"vote", known, logged, "list progress heartbeat", true},
		{"vote", known, flawed(xa.NoFsync), "list progress", false},
		{"commit", known, logged, "commit=true", true},
		{"commit", known, promoted, "a>b", false},
		{"commit", unlisted, logged, "", false},
		{"roll back", nil, logged, "commit=false", true},
		{"roll back", known, promoted, "a>b", false},
		{"roll back", unlisted, logged, "", false},
		{"audit", nil, logged, "audit", true},
		{"audit", known, logged, "audit heartbeat", true},
		{"audit", known, promoted, "a>b", false},
		{"audit", known, flawed(xa.LazyRedo), "audit", false},
		{"audit", known, flawed(xa.LazyBinlog), "audit", false},
		{"describe", known, promoted, "a>b roles", true},
	}
	for task := range tasks {
		for _, at := range []site{copied, flawed(xa.Standby), flawed(xa.ReadOnly)} {
			scenarios = append(scenarios, scenario{task, known, at, "", false}, scenario{task, nil, at, "", false})
		}
	}
	for _, c := range scenarios {
		for _, reserved := range []bool{false, true} {
			for failing := range len(strings.Fields(c.steps)) + 1 {
				s := newStub(t, c.at)
				if s.failing = failing; reserved {
					conn, err := s.db.Conn(t.Context())
					must(t, err)
					s.agent.UseReserve(conn)
				}
				err := tasks[c.task](s.resource(t, c.primary))
				if (err == nil) != (c.served && failing == 0) || failing == 0 && strings.Join(s.steps, " ") != c.steps {
					t.Errorf("%+v, on the reserve: %t, failing step %d: it took the steps %q, and gave %v", c, reserved, failing, s.steps, err)
				}
			}
		}
	}
}

func TestAListingTellsHowItsServerFollowsTheLoggedOne(t *testing.T) {
	type succession = database.Succession
	branch := fsm.BranchID{Number: 5, Attempt: fsm.ID{Expires: time.Hour, High: 2, Low: 3, Coordinator: 4}}
	// The logged server has been the primary since its heartbeat 40, at the time 1000.
	for what, c := range map[string]struct {
		server     string
		heartbeat  uint64 // the logged one; the server's own is 100
		succession succession
		want       *wire.Failover
	}{
		"the same server":               {"a", 100, succession{}, nil},
		"the same, gone back in time":   {"a", 101, succession{Restart: true}, &wire.Failover{}},
		"a restart":                     {"b", 100, succession{Restart: true}, &wire.Failover{Restart: true}},
		"a restart that is behind":      {"b", 101, succession{Restart: true}, &wire.Failover{}},
		"a crash that lost nothing":     {"b", 90, succession{Restart: true, Recovered: 90}, &wire.Failover{Restart: true, Recovered: 90}},
		"an older copy that caught up":  {"b", 90, succession{Restart: true, Recovered: 89}, &wire.Failover{Recovered: 89}},
		"a standby":                     {"b", 90, succession{Fork: 70, LastCommit: 1000}, &wire.Failover{Fork: 70}},
		"one with no known commit":      {"b", 90, succession{Fork: 70}, &wire.Failover{Fork: 70}},
		"a former primary":              {"b", 90, succession{Fork: 70, LastCommit: 999}, &wire.Failover{Fork: 40}},
		"one that forked earlier still": {"b", 90, succession{Fork: 30, LastCommit: 999}, &wire.Failover{Fork: 30}},
		"one that looks like a restart": {"b", 90, succession{Restart: true, LastCommit: 999}, &wire.Failover{}},
		"a restart with no commit yet":  {"b", 40, succession{Restart: true, LastCommit: 999}, &wire.Failover{Restart: true}},
	} {
		s := newStub(t, site{identity: "bound", server: c.server})
		s.succession, s.prepared = c.succession, []database.Prepared{{ID: database.BranchID(cluster, name, branch), For: time.Minute, XID: 7, ForeignRole: "clerk"}}
		ctx, r := s.resource(t, &wire.Primary{Server: "a", Epoch: 3, Heartbeat: c.heartbeat, Since: &wire.Landmark{Heartbeat: 40, UnixMicros: 1000}})
		listing, err := r.List(ctx)
		must(t, err)
		if c.want != nil {
			proto.Merge(c.want, &wire.Failover{Resource: name, Identity: "bound", Epoch: 3, Server: c.server, Position: "here",
				Prepared: []*wire.BranchId{branch.Wire()}, Now: &wire.Landmark{Heartbeat: 100}})
		}
		if !proto.Equal(listing.Failover, c.want) || listing.Server != c.server || listing.Position != "here" ||
			!slices.Equal(listing.Branches, []rm.Branch{{ID: branch, Age: -time.Minute, XID: 7, ForeignRole: "clerk"}}) {
			t.Errorf("%s: the listing is %+v, want the fail-over %v", what, listing, c.want)
		}
	}
}

func TestAPositionThatIsTooLongIsLeftOutWhole(t *testing.T) {
	s := newStub(t, logged)
	s.position = strings.Repeat("1", xa.MaxPositionBytes+1)
	ctx, r := s.resource(t, &wire.Primary{})
	if listing, err := r.List(ctx); err != nil || listing.Position != "" || listing.Failover.GetPosition() != "" {
		t.Errorf("the listing is %+v, %v", listing, err)
	}
}

func TestAnAuditNamesWhatIsWrongAndItsHeartbeat(t *testing.T) {
	branch, _ := newBranch()
	wrong := &wire.Audit{Resource: name, Branch: branch.Wire(), Xid: 7, Commit: true, Name: "order"}
	ctx, r := newStub(t, logged).resource(t, &wire.Primary{Server: "a"})
	heuristics, heartbeat, err := r.Audit(ctx, []*wire.Audit{proto.CloneOf(wrong), {Xid: 8}})
	if wrong.Kind = api.Heuristic_lost; err != nil || heartbeat != 101 || len(heuristics) != 1 || !proto.Equal(heuristics[0], wrong) {
		t.Errorf("it gave %v and the heartbeat %d, %v", heuristics, heartbeat, err)
	}
}

func TestAHeartbeatThatIsCutShortConfirmsNothing(t *testing.T) {
	s := newStub(t, logged)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn, err := s.agent.Conn(ctx, logged.identity, nil)
	must(t, err)
	defer conn.Close()
	cancel()
	s.failing = 1
	if heartbeat, err := conn.Heartbeat(ctx); err == nil || heartbeat != 0 {
		t.Errorf("it gave %d, %v", heartbeat, err)
	}
}

func TestConnectionsThatAnAddressHasLeftAreNotUsed(t *testing.T) {
	for _, old := range []site{{identity: "bound", server: "former"}, {identity: "other", server: "a"}, {identity: "bound", server: "a", flaw: xa.ReadOnly}} {
		s := newStub(t, old)
		first, err := s.db.Conn(t.Context())
		must(t, err)
		second, err := s.db.Conn(t.Context())
		must(t, err)
		must(t, errors.Join(first.Close(), second.Close()))
		s.address = logged
		ctx, r := s.resource(t, &wire.Primary{Server: "a"})
		if listing, err := r.List(ctx); err != nil || listing.Server != "a" || listing.Failover != nil {
			t.Errorf("with open connections to %+v, the listing is %+v, %v", old, listing, err)
		}
	}
}

func TestOnlyASoundDatabaseIsBound(t *testing.T) {
	for _, flaw := range []xa.Flaw{"", xa.Standby, xa.NoFsync, xa.NoDetach} {
		for failing := range 2 {
			s := newStub(t, site{identity: "bound", flaw: flaw})
			s.failing = failing
			if binding, err := s.agent.Binding(t.Context()); (err == nil) != (flaw == "" && failing == 0) {
				t.Errorf("with the flaw %q and %d failures it gave %v, %v", string(flaw), failing, binding, err)
			}
		}
	}
}

// answers is a coordinator that gives one after another, and then keeps to the last.
type answers []*wire.CoordinatorAnswer

func (a *answers) Serve(context.Context, *wire.Call) (*wire.Result, error) {
	answer := (*a)[0]
	if len(*a) > 1 {
		*a = (*a)[1:]
	}
	return &wire.Result{Coordinator: answer}, nil
}

func TestTheCatalogFollowsEachResourcesServer(t *testing.T) {
	on := func(server string) *wire.CoordinatorAnswer {
		return &wire.CoordinatorAnswer{Bindings: []*wire.Binding{{Resource: "first"}, {Resource: name}}, Primaries: []*wire.Primary{{Server: "x"}, {Server: server}}}
	}
	catalog := database.NewCatalog(routerTo(route.Coordinator, &answers{on("a"), on("b"), on("b"), on("c")}), nil)
	for _, want := range []string{"a", "b"} {
		if r, err := catalog.Find(t.Context(), name); err != nil || r.Primary.GetServer() != want {
			t.Errorf("it finds the primary %v, want %s: %v", r.Primary, want, err)
		}
	}
	catalog.AwaitServer(t.Context(), name, "c")
	if r, _ := catalog.Known(name); r.Primary.GetServer() != "c" {
		t.Errorf("after waiting for c, the primary is %v", r.Primary)
	}
	if _, err := catalog.Find(t.Context(), "unbound"); !errors.Is(err, database.ErrUnknownResource) || catalog.Named("unbound") != nil {
		t.Errorf("a name that is not bound gave %v", err)
	}
}
