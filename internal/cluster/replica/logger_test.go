package replica

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestTheLibraryWarnsOnceAndOnlyOfWhatIsNotRoutine(t *testing.T) {
	for level, want := range map[slog.Level]int{slog.LevelInfo: 1, slog.LevelDebug: 5} {
		var log strings.Builder
		library := libraryLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: level})))
		library.Debug("calculated votes needed")
		library.Info("entering follower state")
		library.Warn("heartbeat timeout reached, starting election")
		library.Error("failed to heartbeat to", "peer", "n2")
		for range 2 {
			library.Error("failed to reap snapshot", "path", hclog.Fmt("%d-%d", 2, 17))
		}
		const warning = `level=WARN msg="raft: failed to reap snapshot" path=2-17`
		if strings.Count(log.String(), "\n") != want || strings.Count(log.String(), "WARN") != 1 || !strings.Contains(log.String(), warning) {
			t.Errorf("at %v, want %d lines with one warning; the log is:\n%s", level, want, &log)
		}
	}
}
