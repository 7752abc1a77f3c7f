package replica

import (
	"context"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// libraryLogger passes the library's lines on at debug level, all of them: it
// logs an error for every heartbeat that a dead peer misses.
func libraryLogger(logger *slog.Logger) hclog.Logger {
	library := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	if logger.Enabled(context.Background(), slog.LevelDebug) {
		library.RegisterSink(debugSink{logger})
	}
	return library
}

type debugSink struct{ logger *slog.Logger }

// Accept implements hclog.SinkAdapter.
func (s debugSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	if level >= hclog.Info {
		s.logger.Debug("raft: "+message, args...)
	}
}
