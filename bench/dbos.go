package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
)

func countOnDBOS(ctx dbos.Context, steps int) (count int, err error) {
	for i := 0; i < steps && err == nil; i++ {
		count, err = dbos.RunAsStep(ctx, func(context.Context) (int, error) { return count + 1, nil })
	}
	return count, err
}

// openDBOS has the library in this process, and one PostgreSQL server.
func openDBOS(ctx context.Context) (*subject, error) {
	server, err := localdb.Start(ctx, api.Database_postgres)
	if err != nil {
		return nil, err
	}
	engine, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", DatabaseURL: server.URL("postgres"), Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		dbos.RegisterWorkflow(engine, countOnDBOS)
		err = dbos.Launch(engine)
	}
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return &subject{close: func() error { return errors.Join(dbos.Shutdown(engine, time.Minute), server.Close()) },
		step: runsOf(func(_ context.Context, name string) (int, error) {
			run, err := dbos.RunWorkflow(engine, countOnDBOS, shortRun, dbos.WithWorkflowID(name))
			if err != nil {
				return 0, err
			}
			return run.GetResult()
		})}, nil
}
