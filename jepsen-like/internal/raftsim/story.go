package raftsim

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// event is something that runs are meant to bring about.
type event string

const (
	written    event = "write acknowledged"
	readBack   event = "read"
	sealed     event = "frozen state sealed"
	elected    event = "term with a leader"
	restored   event = "restore from a snapshot"
	invited    event = "transfer of leadership"
	moved      event = "change of members"
	powerLost  event = "power loss"
	sectorLost event = "unsynced sector lost"
	torn       event = "write torn"
)

// story is a run's log of events, and its verdict.
type story struct {
	mu      sync.Mutex
	began   time.Time
	lines   []string
	counts  map[event]int
	anomaly string // the first; later ones mostly follow from it
}

func newStory() *story { return &story{counts: map[event]int{}} }

func (s *story) tell(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.anomaly == "" {
		s.lines = append(s.lines, fmt.Sprintf("%8.4f %s", time.Since(s.began).Seconds(), line))
	}
}

func (s *story) count(e event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[e]++
}

// report ends the story with an anomaly.
func (s *story) report(format string, args ...any) {
	s.tell(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.anomaly == "" {
		s.anomaly = strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	}
}

func (s *story) failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.anomaly != ""
}

func (s *story) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.lines, "\n")
}

// Write takes the lines of the nodes' loggers.
func (s *story) Write(line []byte) (int, error) {
	s.tell("    %s", line[:len(line)-1])
	return len(line), nil
}

func (s *story) logger(node string, verbose bool) *slog.Logger {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}}
	if verbose {
		options.Level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(s, options)).With("node", node)
}
