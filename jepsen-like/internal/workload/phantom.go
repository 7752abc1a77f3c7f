package workload

import (
	"context"
	"fmt"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	rooms        = 8
	seatsInARoom = 2
)

var phantomWorkload = Workload{
	Name: "phantom",
	Open: func(context.Context, []string, *Recorder) (*Instance, error) {
		step := func(ctx context.Context, w *Worker) { _ = book(ctx, w, w.Random.IntN(rooms)) }
		return &Instance{Step: step, LastReads: visitRooms}, nil
	},
	Check: func(ops []history.Op) []checker.Anomaly { return checker.Phantoms(ops, seatsInARoom) },
}

// roomPrefix keeps half of the rooms on one shard each, and spreads the others over all.
func roomPrefix(room int) string {
	if room%2 == 0 {
		return fmt.Sprintf("room/{%d}/", room)
	}
	return fmt.Sprintf("room/%d/", room)
}

// book takes a seat under a new key if the room has one, and otherwise frees one.
func book(ctx context.Context, w *Worker, room int) error {
	prefix, guest := roomPrefix(room), w.Unique()
	return w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) {
		reads, err := tx.Scan(prefix)
		if err != nil {
			return nil, err
		}
		seats, err := readSteps(reads)
		scan := history.Step{Do: history.Scan, Key: prefix}
		for _, seat := range seats {
			scan.List = append(scan.List, seat.Value)
		}
		switch {
		case w.Final:
			return []history.Step{scan}, err
		case len(seats) < seatsInARoom:
			tx.Put(prefix+format(guest), format(guest))
			return []history.Step{scan, {Do: history.Write, Key: prefix + format(guest), Value: guest}}, err
		default:
			tx.Delete(seats[0].Key)
			return []history.Step{scan, {Do: history.Delete, Key: seats[0].Key}}, err
		}
	})
}

func visitRooms() (tasks []Task) {
	for room := range rooms {
		tasks = append(tasks, func(ctx context.Context, w *Worker) error { return book(ctx, w, room) })
	}
	return tasks
}
