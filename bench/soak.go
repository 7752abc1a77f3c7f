package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	soakClients = 256
	// soakRows is the least; a long soak has one a minute.
	soakRows = 10
	// looksPerRow is enough to see memory and disk at all points between two collections or snapshots.
	looksPerRow = 10
	// settledAfter so many retentions, names expire as fast as they come, and the sweep has begun.
	settledAfter = 2
	// flat is how much larger the second half of the time since then may be than the first.
	flat = 1.1
	// floodClients is twelve times what a node admits.
	floodClients = 25_000
)

// soakTest holds a cluster at saturation while its names expire, and then floods it.
func (l *lab) soakTest(ctx context.Context) (err error) {
	d, err := l.startDecree(ctx, shape{accounts: manyAccounts, args: []string{"--name-retention", l.retention.String()}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	d.bank.Named = true
	pids, elections := d.pids(), d.elections()
	whole := load.NewMeter() // a pause may span two rows
	running := load.Start(ctx, soakClients, func(ctx context.Context, random *rand.Rand) error {
		began := time.Now()
		err := d.bank.Transfer(ctx, random)
		whole.Note(began, err)
		return err
	})
	defer running.Stop()
	fmt.Println("\n| After | Named transfers | p99 | Longest pause | Failed | Elections | Names | Largest node's memory | Its disk |\n" + strings.Repeat("| --- ", 9) + "|")
	var memories, disks []sample
	names, each := 0, min(time.Minute, l.soak/soakRows)
	for after := each; after <= l.soak; after += each {
		meter := running.Reset()
		for range looksPerRow {
			if !pace.Pause(ctx, each/looksPerRow) {
				return ctx.Err()
			}
			if after > settledAfter*l.retention {
				memories, disks = append(memories, sample{Bytes: resident(pids)}), append(disks, sample{Bytes: d.disk("")})
			}
		}
		r, remembered := meter.Read(), "unknown" // as in an election, which should not end the soak
		if count, err := d.rememberedNames(ctx); err == nil {
			names, remembered = count, number(count)
		}
		fmt.Printf("| %v | %.0f/s | %.0f ms | %.0f ms | %d | %d | %s | %d MiB | %d MiB |\n", after,
			r.PerSecond(), ms(r.P99), ms(r.Pause), r.Failed, d.elections()-elections, remembered, resident(pids)>>20, d.disk("")>>20)
	}
	all := whole.Read()
	running.Stop()
	l.table("Before", l.flatness("memory", memories), l.flatness("disk", disks),
		row{label: "Longest pause", metric: seconds, own: l.record("the soak's pause", sample{Time: all.Pause}), goal: 0.5})
	if all.Failure != nil {
		fmt.Printf("\n%d transfers failed, the first with: %v\n", all.Failed, all.Failure)
	}
	// A third of them, at most, are from the last retention, if the rate is even.
	if names == 0 || int64(names) > all.Done*2/3 {
		return fmt.Errorf("names did not come and expire: %d are left of %d", names, all.Done)
	}
	if err := d.flood(ctx, l.duration); err != nil {
		return err
	}
	fmt.Printf("After that: %d elections, %d MiB.\n", d.elections()-elections, resident(pids)>>20)
	return d.bank.Audit(ctx)
}

func (l *lab) flatness(of string, looks []sample) row {
	half := len(looks) / 2
	return row{fmt.Sprintf("The largest node's %s after %v: the second half, not the first", of, settledAfter*l.retention), memory,
		l.record("later "+of, looks[half:]...), l.record("earlier "+of, looks[:half]...), flat}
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
