package replica

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// repeatAfter is how soon one of the library's errors is a warning again. It retries many times a second.
const repeatAfter = time.Minute

// routine are the library's errors that any dead, deposed or lagging peer causes. The node reports that itself.
var routine = []string{
	"failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC",
	"failed to pipeline appendEntries", "failed to start pipeline replication to", "failed to get log",
	"failed to install snapshot", "failed to send snapshot to", "peer has newer term, stopping replication",
}

// libraryLogger passes the library's errors on as warnings, and its other lines at debug level.
func libraryLogger(logger *slog.Logger) hclog.Logger {
	library := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	library.RegisterSink(&librarySink{logger: logger, warned: map[string]time.Time{}})
	return library
}

type librarySink struct {
	logger *slog.Logger
	mu     sync.Mutex
	warned map[string]time.Time // by message, of which the library has a fixed set
}

// Accept implements hclog.SinkAdapter.
func (s *librarySink) Accept(_ string, theirs hclog.Level, message string, args ...any) {
	level := slog.LevelDebug
	if theirs >= hclog.Error && !slices.Contains(routine, message) && s.isNews(message) {
		level = slog.LevelWarn
	}
	if theirs < hclog.Info || !s.logger.Enabled(context.Background(), level) {
		return
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if format, ok := arg.(hclog.Format); ok && len(format) > 0 {
			args[i] = fmt.Sprintf(fmt.Sprint(format[0]), format[1:]...)
		}
	}
	s.logger.Log(context.Background(), level, "raft: "+message, args...)
}

func (s *librarySink) isNews(message string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.warned[message]) < repeatAfter {
		return false
	}
	s.warned[message] = time.Now()
	return true
}
