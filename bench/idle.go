package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/internal/pace"
)

var cores = metric{"%.3f", " cores", func(s sample) float64 { return s.Processor.Seconds() }, true}

// idle measures what three nodes together use while no client is at work.
func (l *lab) idle(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "With 4 shards", row{label: "Three idle nodes with 64 shards", metric: cores, own: l.idling(64), other: l.idling(4)})
}

func (l *lab) idling(shards int) arm {
	return arm{fmt.Sprintf("idle, %d shards", shards), func(ctx context.Context) (_ sample, err error) {
		d, err := l.startGathered(ctx, shape{shards: shards, accounts: 1000})
		if err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, d.Close()) }()
		pace.Pause(ctx, 2*warmUp)
		before := processorTime(d.pids()...)
		pace.Pause(ctx, l.duration)
		return sample{Processor: time.Duration(float64(processorTime(d.pids()...)-before) / l.duration.Seconds())}, ctx.Err()
	}}
}
