package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	millionKeys = 1_000_000
	// settling lets followers apply the last writes.
	settling = 2 * time.Second
)

var hundredBytes = strings.Repeat("v", 100)

func (l *lab) decreeMemory() arm {
	return arm{"Decree's memory", func(ctx context.Context) (sample, error) {
		d, err := l.startDecree(ctx, shape{})
		if err != nil {
			return sample{}, err
		}
		bank, err := load.NewBank(ctx, d.client, millionKeys)
		if err == nil {
			err = bank.ForAll(ctx, func(key string) client.Op { return client.Put(key, hundredBytes) })
		}
		pace.Pause(ctx, settling)
		return sample{Bytes: resident(d.subject(nil).pids)}, errors.Join(err, d.Close())
	}}
}

func (l *lab) etcdMemory() arm {
	return arm{"etcd's memory", func(ctx context.Context) (sample, error) {
		e, err := l.startEtcd(ctx)
		if err != nil {
			return sample{}, err
		}
		err = e.fill(ctx, millionKeys, hundredBytes)
		pace.Pause(ctx, settling)
		return sample{Bytes: resident(e.pids())}, errors.Join(err, e.Close())
	}}
}
