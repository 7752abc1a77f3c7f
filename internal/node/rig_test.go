package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// In these tests the real node is n1, and each initial member's directory is "d-" and its name.

const shard0 = "shard-0"

var (
	quiet      = slog.New(slog.DiscardHandler)
	errNoReply = status.Error(codes.Unavailable, "no majority")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// says reports whether an error has a text, or is nil if that is empty.
func says(err error, text string) bool {
	return (err == nil) == (text == "") && (err == nil || strings.Contains(err.Error(), text))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// block makes replaceFile fail for a path.
func block(t *testing.T, path string) {
	t.Helper()
	must(t, os.Mkdir(path+".new", 0o700))
}

func threeNodes() *wire.ClusterConfig {
	plan, _ := Shape{Shards: 1}.Plan([]string{"n1", "n2", "n3"}, nil)
	return &wire.ClusterConfig{Cluster: "0123456789abcdef", Plan: plan, Directories: []string{"d-n1", "d-n2", "d-n3"}}
}

func unused(node string) *wire.Identity { return &wire.Identity{Node: node, Directory: "d-" + node} }

func initialMember(node string) *wire.Identity {
	return &wire.Identity{Node: node, Directory: "d-" + node, Bootstrapped: true, ClusterConfig: threeNodes(), Roster: roster.Initial(threeNodes())}
}

// rosterAt is the initial roster, but for its version and n1's assignments in the shard.
func rosterAt(version uint64, wanted, leaving []*wire.Assignment) *wire.Roster {
	r := roster.Initial(threeNodes())
	r.Version, r.Groups[1].Wanted, r.Groups[1].Leaving = version, append(r.Groups[1].Wanted[1:], wanted...), leaving
	return r
}

func since(version uint64) []*wire.Assignment {
	return []*wire.Assignment{{Node: "n1", Directory: "d-n1", Since: version}}
}

func dirWith(t *testing.T, identity *wire.Identity) *dataDir {
	t.Helper()
	dir, err := openDataDir(filepath.Join(t.TempDir(), "data"), identity.GetNode())
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	must(t, dir.save(proto.CloneOf(identity)))
	return dir
}

func bootstrapped(t *testing.T) *dataDir {
	t.Helper()
	dir := dirWith(t, unused("n1"))
	must(t, dir.bootstrap(threeNodes()))
	return dir
}

// stored is the identity that a start would find.
func stored(t *testing.T, dir *dataDir) *wire.Identity {
	t.Helper()
	identity, err := readIdentity(dir.identityPath())
	must(t, err)
	return identity
}

// fakePeer is another node's peer port. It refuses the first connection if it is late.
type fakePeer struct {
	wire.UnimplementedFoundingServer
	late      bool
	introduce func(*wire.IntroduceRequest) *wire.Introduction
	change    func(*wire.Member) (*wire.RosterAnswer, error)
}

func (p fakePeer) Introduce(_ context.Context, request *wire.IntroduceRequest) (*wire.Introduction, error) {
	if p.introduce == nil {
		return nil, errNoReply
	}
	return p.introduce(request), nil
}

func (p fakePeer) Claim(_ context.Context, m *wire.Member) (*wire.RosterAnswer, error) {
	return p.change(m)
}

func (p fakePeer) Abandon(_ context.Context, m *wire.Member) (*wire.RosterAnswer, error) {
	return p.change(m)
}

func (p fakePeer) listen(t *testing.T) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	wire.RegisterFoundingServer(server, p)
	t.Cleanup(server.Stop)
	go func() {
		if p.late {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.Close()
			}
		}
		_ = server.Serve(listener)
	}()
	return listener.Addr().String()
}

// dialerTo lists n1, and the peers as n2 and so on.
func dialerTo(t *testing.T, dir *dataDir, peers ...fakePeer) *dialer {
	t.Helper()
	keys, err := security.Open(security.Config{}, "n1")
	must(t, err)
	listed := map[string]string{"n1": fakePeer{}.listen(t)}
	for i, p := range peers {
		listed["n"+string(rune('2'+i))] = p.listen(t)
	}
	return &dialer{listed: listed, dir: dir, keys: keys}
}

// start runs n1 as a member whose replicas never stand for election. The context ends with why it fails.
func start(t *testing.T, d *dialer, scrubInterval time.Duration) (_ *member, life context.Context, _ error) {
	t.Helper()
	life, fail := context.WithCancelCause(context.Background())
	n := &node{config: Config{ID: "n1", ElectionTimeout: time.Hour, SnapshotEntries: 16, ScrubInterval: scrubInterval, FailoverWindow: time.Hour},
		logger: quiet, fail: fail, budget: budget.New(), dir: d.dir, dialer: d}
	t.Cleanup(func() {
		if err := n.close(); life.Err() == nil {
			must(t, err)
		}
		fail(nil)
	})
	caller, err := callout.New(callout.Config{Calls: 1}, true)
	must(t, err)
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errors.New("no peer answers"))
	defer cancel()
	m, err := n.startMember(ctx, nil, caller)
	return m, life, err
}

func running(t *testing.T) (_ *member, life context.Context) {
	t.Helper()
	m, life, err := start(t, dialerTo(t, bootstrapped(t), fakePeer{}, fakePeer{}), time.Hour)
	must(t, err)
	return m, life
}
