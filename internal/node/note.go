package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// A node whose --peers lists only itself would, once emptied, look just like one that starts for the first time.
// So while its cluster has other members, it keeps a note of that outside its directory.
func (d *dataDir) notePath() string {
	path, _ := filepath.Abs(d.path) // the directory has been opened by that name
	return path + ".member"
}

// keepNote makes the note fit a roster.
func (m *member) keepNote(r *wire.Roster) error {
	joined := func(other *wire.Member) bool { return other.GetNode() != m.node && other.GetDirectory() != "" }
	if len(m.dialer.listed) == 1 && roster.Member(r, m.node) != nil && slices.ContainsFunc(r.GetMembers(), joined) {
		return m.writeNote()
	}
	_ = os.Remove(m.dir.notePath()) // one that stays is named when it is in the way
	return nil
}

// writeNote does nothing if --peers lists others, or the note is there.
func (m *member) writeNote() error {
	path := m.dir.notePath()
	if _, err := os.Stat(path); err == nil || len(m.dialer.listed) > 1 {
		return nil
	}
	note := fmt.Sprintf("%s is a member of cluster %s, which has other nodes", m.node, m.cluster)
	if err := errors.Join(os.WriteFile(path, []byte(note), 0o600), replica.SyncDir(filepath.Dir(path))); err != nil {
		return fmt.Errorf("%s lists only itself in --peers, and cannot note outside its directory that it is not alone (%w). "+
			"If it lost its data, it would bootstrap a second cluster; start it with another node in --peers", m.node, err)
	}
	return nil
}

// checkNote refuses to bootstrap a cluster of one in the place of a member.
func (d *dataDir) checkNote() error {
	if note, err := os.ReadFile(d.notePath()); err == nil {
		return fmt.Errorf("the data directory %s is empty, but by the note in %s, %.200s. So this node bootstraps no other. "+
			"To replace that member, add one of the others to --peers. To bootstrap a new cluster, delete that file", d.path, d.notePath(), note)
	}
	return nil
}
