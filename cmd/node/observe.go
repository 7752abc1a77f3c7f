package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/pflag"
)

type logFlags struct{ level slog.Level }

func (l *logFlags) register(flags *pflag.FlagSet) {
	flags.TextVar(&l.level, "log-level", slog.LevelInfo, "`LEVEL`: debug, info, warn or error")
}

func (l *logFlags) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: l.level}))
}

type traceFlags struct{}

func (*traceFlags) register(*pflag.FlagSet) {}

func (*traceFlags) start(context.Context, string, *slog.Logger) (stop func(), _ error) {
	return func() {}, nil
}
