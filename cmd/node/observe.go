package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/go-sql-driver/mysql"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"

	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/observe/tracing/otlp"
)

type logFlags struct {
	level slog.Level
	json  bool
}

func (l *logFlags) register(flags *pflag.FlagSet) {
	flags.TextVar(&l.level, "log-level", slog.LevelInfo, "`LEVEL`: debug, info, warn or error")
	flags.Func("log-format", "`FORMAT`: text or json (default text)", func(format string) error {
		if l.json = format == "json"; !l.json && format != "text" {
			return errors.New("expected text or json")
		}
		return nil
	})
}

// logger also takes over the libraries' own logs, so that every line has one form.
func (l *logFlags) logger() *slog.Logger {
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: l.level})
	if l.json {
		handler = slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: l.level, ReplaceAttr: asInText})
	}
	logger := slog.New(handler)
	slog.SetLogLoggerLevel(slog.LevelWarn) // for net/http
	slog.SetDefault(logger)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(handler, slog.LevelError).Writer()))
	// The driver logs each lost connection, and returns it as an error too.
	_ = mysql.SetLogger(slog.NewLogLogger(handler, slog.LevelDebug)) // it refuses only nil
	return logger
}

// asInText keeps an id from turning into an object, and a duration into nanoseconds.
func asInText(_ []string, attr slog.Attr) slog.Attr {
	if value, ok := attr.Value.Any().(fmt.Stringer); ok && attr.Value.Kind() != slog.KindTime {
		attr.Value = slog.StringValue(fmt.Sprint(value))
	}
	return attr
}

type traceFlags struct {
	endpoint string
	oneIn    uint64
}

func (t *traceFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&t.endpoint, "trace-endpoint", "", "send traces to the OTLP/HTTP collector at `URL` (default none)")
	flags.Uint64Var(&t.oneIn, "trace-one-in", 0, "also trace one in `N` of the requests that their callers do not trace")
}

func (t *traceFlags) start(ctx context.Context, node string, logger *slog.Logger) (stop func(), err error) {
	if t.endpoint == "" {
		if t.oneIn != 0 {
			return nil, errors.New("--trace-one-in needs --trace-endpoint")
		}
		return func() {}, nil
	}
	if stop, err = otlp.Export(ctx, t.endpoint, node, logger); err != nil {
		return nil, fmt.Errorf("--trace-endpoint: %w", err)
	}
	tracing.SampleOneIn(t.oneIn)
	return stop, nil
}
