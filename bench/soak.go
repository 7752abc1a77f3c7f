package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	soakClients = 256
	soakRows    = 10
	// floodClients is twelve times what a node admits.
	floodClients = 25_000
)

// soakTest holds a cluster at saturation, and then floods it.
func (l *lab) soakTest(ctx context.Context) (err error) {
	d, err := l.startDecree(ctx, shape{accounts: manyAccounts})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	pids, elections := d.subject(nil).pids, d.elections()
	running := load.Start(ctx, soakClients, d.bank.Transfer)
	fmt.Println("\n| After | Transfers | p99 | Longest pause | Failed | Elections | Largest node's memory | Its disk |\n" + strings.Repeat("| --- ", 8) + "|")
	for row := 1; row <= soakRows && ctx.Err() == nil; row++ {
		meter := running.Reset()
		pace.Pause(ctx, l.soak/soakRows)
		r := meter.Read()
		fmt.Printf("| %v | %.0f/s | %.0f ms | %.0f ms | %d | %d | %d MiB | %d MiB |\n", l.soak/soakRows*time.Duration(row),
			r.PerSecond(), ms(r.P99), ms(r.Pause), r.Failed, d.elections()-elections, resident(pids)>>20, d.disk()>>20)
	}
	running.Stop()
	if err := d.flood(ctx, l.duration); err != nil {
		return err
	}
	fmt.Printf("After that: %d elections, %d MiB.\n", d.elections()-elections, resident(pids)>>20)
	return d.bank.Audit(ctx)
}

// flood times the requests that fail, beside those that commit.
func (d *decree) flood(ctx context.Context, duration time.Duration) error {
	var refusals load.Meter
	running := load.Start(ctx, floodClients, func(ctx context.Context, random *rand.Rand) error {
		began := time.Now()
		err := d.bank.Transfer(ctx, random)
		if err != nil {
			refusals.Note(began, nil)
			pace.Pause(ctx, time.Second) // as the refusal asks
		}
		return err
	})
	meter := running.Reset()
	pace.Pause(ctx, 2*duration)
	r := meter.Read()
	running.Stop()
	fmt.Printf("\nWith %d clients: %.0f/s commit, p99 %.0f ms; %d refused, in a median of %.0f ms: %v\n",
		floodClients, r.PerSecond(), ms(r.P99), r.Failed, ms(refusals.Read().P50), r.Failure)
	return ctx.Err()
}

func (d *decree) elections() (count int) {
	for _, node := range d.Nodes {
		count += strings.Count(node.Log(), "msg=leading")
	}
	return count
}

func (d *decree) disk() (most int64) {
	for _, node := range d.Nodes {
		var total int64
		// Files come and go meanwhile.
		_ = filepath.Walk(node.Dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return nil
		})
		most = max(most, total)
	}
	return most
}
