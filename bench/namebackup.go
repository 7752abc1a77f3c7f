package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// bodyBytes is the hash of its operations that a request leaves with its name.
const bodyBytes = 16

// nameBackup writes the backup of an empty cluster that remembers so many names. As requests they would take half an hour.
func (l *lab) nameBackup(ctx context.Context, count int) (path string, err error) {
	defer progress("making a backup with %s names", number(count))()
	defer debug.FreeOSMemory() // the clients run in this process
	empty, err := l.emptyBackup(ctx)
	if err != nil {
		return "", err
	}
	defer empty.Close()
	var snapshot bytes.Buffer
	state := coordinator.On(&newNames{fsm.NewMemoryStore(), map[string][]storedRow{}})
	if err := errors.Join(empty.WriteSnapshot(route.Coordinator, &snapshot), replica.ReadSnapshot(&snapshot, replica.NewState(state))); err != nil {
		return "", err
	}
	if err := commitNames(ctx, state, count); err != nil {
		return "", err
	}
	file, err := os.Create(filepath.Join(l.dir, "names.backup"))
	if err != nil {
		return "", err
	}
	buffered := bufio.NewWriter(file)
	err = empty.Rewrite(buffered, func(group string, to io.Writer) error {
		if group != route.Coordinator {
			return empty.WriteSnapshot(group, to)
		}
		_, err := replica.WriteSnapshot(to, state.Snapshot())
		return err
	})
	return file.Name(), errors.Join(err, buffered.Flush(), file.Close())
}

func (l *lab) emptyBackup(ctx context.Context) (*backup.File, error) {
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	path := filepath.Join(l.dir, "empty.backup")
	_, err = d.client.Backup(ctx, &data, func(string, int64) {})
	if err := errors.Join(err, d.Close(), os.WriteFile(path, data.Bytes(), 0o600)); err != nil {
		return nil, err
	}
	return backup.Open(path)
}

// commitNames spreads the commits over half of the retention, so that none expires in a run. Of each, only the name is left.
func commitNames(ctx context.Context, state *coordinator.State, count int) error {
	perSecond := 1 + count/int(time.Duration(state.Settings().GetNameRetention())/2/time.Second)
	for first := 0; first < count && ctx.Err() == nil; first += perSecond {
		next := state.Now() + time.Second
		for i := first; i < min(first+perSecond, count); i++ {
			id, body := fsm.ID{Expires: next, High: uint64(i)}.Wire(), make([]byte, bodyBytes)
			_, _ = rand.Read(body) // it never fails
			vote := &wire.Vote{Attempt: id, Close: true, Request: &wire.Request{Id: id, Name: "earlier-" + strconv.Itoa(i), Body: body}}
			if _, err := state.Apply(&wire.Command{Kind: &wire.Command_Vote{Vote: vote}}); err != nil {
				return err
			}
		}
		if _, err := state.Apply(&wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(next)}}}); err != nil {
			return err
		}
	}
	if kept := state.Survey().GetNames(); ctx.Err() == nil && kept != uint64(count) {
		return fmt.Errorf("%d commits left %d names", count, kept)
	}
	return ctx.Err()
}

type storedRow struct {
	key   string
	value []byte
}

// newNames is a store for names that are all distinct, and so need no look-up. Sorting them once is far quicker than a tree.
type newNames struct {
	*fsm.MemoryStore
	runs map[string][]storedRow // by how their keys begin
}

func (n *newNames) Set(key string, value []byte) {
	const tableAndSlot = 3
	if !strings.HasPrefix(key, fsm.NameTable) {
		n.MemoryStore.Set(key, value)
		return
	}
	n.runs[key[:tableAndSlot]] = append(n.runs[key[:tableAndSlot]], storedRow{key, value})
}

// Snapshot has the names first, since theirs is the first of the coordinator's tables.
func (n *newNames) Snapshot() iter.Seq[*wire.Chunk] {
	return fsm.Concat(fsm.RowChunks(n.sorted, 0), n.MemoryStore.Snapshot())
}

func (n *newNames) sorted(yield func(string, []byte) bool) {
	for _, start := range slices.Sorted(maps.Keys(n.runs)) {
		slices.SortFunc(n.runs[start], func(a, b storedRow) int { return strings.Compare(a.key, b.key) })
		for _, each := range n.runs[start] {
			if !yield(each.key, each.value) {
				return
			}
		}
	}
}
