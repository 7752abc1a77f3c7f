package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/internal/wire"
)

// A damaged directory may have lost votes or entries, so it is never patched. Its node has the cluster give
// it up, as `decree member replace` would, and joins again with a new one.
//
// Invariant: nothing is deleted before the cluster has logged that, which it does only
// while each of the node's groups has a leader and a majority without it.

const (
	// maxRepairs in one process mean a disk that is failing, which only its operator can replace.
	maxRepairs     = 3
	abandonPoll    = 250 * time.Millisecond
	abandonTimeout = 5 * time.Second
	repairReport   = 30 * time.Second
)

// repairable leaves out what is sound and beyond this build. Every node may have stopped at that.
func repairable(err error) bool {
	return errors.Is(err, replica.ErrDamaged) && !errors.Is(err, fsm.ErrUnreadable)
}

// noteDamage keeps a later start from taking part.
func (d *dataDir) noteDamage(cause error) error {
	return replaceFile(d.damagePath(), strings.NewReader(cause.Error()))
}

// repair returns once the directory is a new one that the cluster has invited. The node's ports are closed meanwhile.
func repair(ctx context.Context, config Config, cause error, logger *slog.Logger) (err error) {
	addresses, err := config.addresses()
	if err != nil {
		return err
	}
	keys, err := security.Open(config.Security, config.ID)
	if err != nil {
		return err
	}
	dir, err := lockDataDir(config.Data)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	old, _ := readIdentity(dir.identityPath()) // if that is what is damaged, --peers has to do
	journals, _ := fs.Glob(os.DirFS(dir.logs()), "journal-*")
	if _, unnoted := os.Stat(dir.damagePath()); old == nil && journals == nil && unnoted != nil {
		return errors.New("nothing shows that the directory is a node's")
	}
	dir.identity.Store(old)
	for _, group := range old.GetRoster().GetGroups() {
		if nodes := roster.Nodes(roster.Assignments(group)); slices.Contains(nodes, config.ID) && len(nodes) < 3 {
			return fmt.Errorf("%s has no majority without it", group.GetGroup())
		}
	}
	peers, err := (&dialer{listed: addresses, dir: dir, keys: keys, logger: logger}).connectOthers(config.ID)
	defer closeAll(peers)
	if err != nil {
		return err
	}
	latest, err := abandon(ctx, peers, &wire.Member{Node: config.ID, Directory: old.GetDirectory(), Address: addresses[config.ID]}, logger)
	if err != nil {
		return err
	}
	logger.Warn("repairing: the cluster has given this node's data up, and the node joins again with none")
	// The identity goes last: a crash before that leaves damage, and the next start comes here again.
	if err := dir.noteDamage(cause); err != nil && !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	if err := errors.Join(os.RemoveAll(dir.logs()), replica.SyncDir(dir.path)); err != nil {
		return err
	}
	return dir.save(&wire.Identity{Node: config.ID, Directory: rand.Text(), Repairing: true, Roster: latest})
}

// abandon asks the peers in turn, until one has had the directory given up or says that it will not be.
func abandon(ctx context.Context, peers map[string]*grpc.ClientConn, self *wire.Member, logger *slog.Logger) (*wire.Roster, error) {
	for reported := time.Now().Add(bootstrapQuiet - repairReport); ; {
		var reasons []string
		for name, conn := range peers {
			asking, cancel := context.WithTimeout(ctx, abandonTimeout)
			answer, err := wire.NewFoundingClient(conn).Abandon(asking, self)
			cancel()
			switch {
			case answer.GetObjection() != "":
				return nil, errors.New(answer.GetObjection())
			case err == nil:
				return answer.GetRoster(), nil
			case status.Code(err) != codes.Unimplemented:
				reasons = append(reasons, name+": "+status.Convert(err).Message())
			}
		}
		if len(reasons) == 0 {
			return nil, errors.New("it knows no other member whose version can do that")
		}
		if slices.Sort(reasons); time.Since(reported) > repairReport {
			reported = time.Now()
			logger.Error("waiting to repair this node's data from its peers", "because", strings.Join(reasons, "; "),
				"advice", "start the nodes that are down; if a majority is waiting like this, restore a backup")
		}
		if !pace.Pause(ctx, abandonPoll) {
			return nil, ctx.Err()
		}
	}
}
