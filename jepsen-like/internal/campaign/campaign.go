// Package campaign makes fault runs and simulates seeds, step by step, toward stated goals.
// Each finished step is a line in a ledger, from which a later campaign goes on.
package campaign

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

const ledgerFile = "campaign.jsonl"

// Counts are by what is counted, such as "transactions".
type Counts map[string]int

// Track is a sequence of steps toward one goal.
type Track struct {
	// Counted names its goal among the counts, to which other tracks may add too.
	Counted string
	Goal    int
	// Lane groups the tracks that take turns. Lanes run side by side.
	Lane string
	// Step makes the step with a number. It returns what was wrong, if anything. With an error it has to be made again.
	Step func(ctx context.Context, number int) (counts Counts, anomaly string, _ error)
	// Alone has the other lanes wait during its steps.
	Alone bool
}

type line struct {
	Track   string        `json:"track"`
	Version string        `json:"version"`
	Took    time.Duration `json:"took"`
	Counts  Counts        `json:"counts"`
	Anomaly string        `json:"anomaly,omitempty"`
}

// Campaign is how to run one.
type Campaign struct {
	Dir string
	// Version is that of the code under test.
	Version string
	Tracks  []Track
	// For is how long new steps are begun. Zero means until every goal is met.
	For time.Duration
}

// ErrAnomaly means that a step has found one, in this sitting or an earlier one.
var ErrAnomaly = errors.New("a step has found an anomaly")

type ledger []line

// Run makes steps, each on its lane's track that is furthest from its goal, and prints the totals. It ends at an anomaly.
func (c Campaign) Run(ctx context.Context, out io.Writer) error {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(c.Dir, ledgerFile)
	lock := flock.New(path + ".lock")
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(err, fmt.Errorf("another campaign is running in %s", c.Dir))
	}
	defer lock.Close()
	done, err := load(path)
	if err != nil {
		return err
	}
	lanes := map[string][]Track{}
	for _, track := range c.Tracks {
		lanes[track.Lane] = append(lanes[track.Lane], track)
	}
	s := &sitting{Campaign: c, path: path, began: time.Now(), done: done}
	var running sync.WaitGroup
	for _, tracks := range lanes {
		running.Go(func() {
			for s.step(ctx, tracks) {
			}
		})
	}
	running.Wait()
	return errors.Join(s.err, s.done.report(out, c.Tracks))
}

type sitting struct {
	Campaign
	path  string
	began time.Time
	cores sync.RWMutex // held during a step; for writing, if that is to be alone

	mu   sync.Mutex
	done ledger
	err  error
	over atomic.Bool
}

// step reports whether it made one.
func (s *sitting) step(ctx context.Context, tracks []Track) bool {
	s.mu.Lock()
	done := s.done
	s.mu.Unlock()
	track := slices.MinFunc(tracks, func(a, b Track) int { return cmp.Compare(done.share(a), done.share(b)) })
	cores := s.cores.RLocker()
	if track.Alone {
		cores = &s.cores
	}
	cores.Lock()
	defer cores.Unlock()
	if s.over.Load() || s.For == 0 && done.share(track) >= 1 || s.For > 0 && time.Since(s.began) > s.For {
		return false
	}
	start := time.Now()
	counts, anomaly, err := track.Step(ctx, done.steps(track))
	next := line{track.Counted, s.Version, time.Since(start), counts, anomaly}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.done, err = append(s.done, next), appendLine(s.path, next)
	}
	if s.err = errors.Join(s.err, err); err != nil || anomaly != "" {
		s.over.Store(true)
	}
	return true
}

// load drops a last line that a kill has cut short.
func load(path string) (done ledger, _ error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	for text := range bytes.Lines(data) {
		var each line
		if err := json.Unmarshal(text, &each); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(done)+1, err)
		}
		done = append(done, each)
	}
	return done, os.Truncate(path, int64(len(data)))
}

func appendLine(path string, next line) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(next), file.Close())
}

func (l ledger) totals() Counts {
	totals := Counts{}
	for _, each := range l {
		for counted, count := range each.Counts {
			totals[counted] += count
		}
	}
	return totals
}

func (l ledger) share(track Track) float64 {
	return float64(l.totals()[track.Counted]) / float64(track.Goal)
}

func (l ledger) steps(track Track) int {
	return len(slices.DeleteFunc(slices.Clone(l), func(each line) bool { return each.Track != track.Counted }))
}

func (l ledger) report(out io.Writer, tracks []Track) (err error) {
	var took time.Duration
	versions, totals := Counts{}, l.totals()
	for _, each := range l {
		took += each.Took
		if versions[each.Version]++; each.Anomaly != "" {
			err = ErrAnomaly
			fmt.Fprintf(out, "anomaly on %s: %s\n", each.Version, each.Anomaly)
		}
	}
	fmt.Fprintf(out, "campaign: %d steps, which add up to %v, on %v\n", len(l), took.Round(time.Second), slices.Sorted(maps.Keys(versions)))
	for _, track := range tracks {
		fmt.Fprintf(out, "%10d %s, of %d\n", totals[track.Counted], track.Counted, track.Goal)
		delete(totals, track.Counted)
	}
	for _, counted := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(out, "%10d %s\n", totals[counted], counted)
	}
	return err
}
