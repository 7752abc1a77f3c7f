package workload

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// A worker remembers so many timestamps, and replaces one at random. So it comes back to some soon, and to others after faults or past the retention.
const maxRevisits = 16

// look reads a snapshot of the shards.
type look func(*client.View) ([]history.Step, error)

// revisit is a snapshot to read again. One at a commit's timestamp has no look yet.
type revisit struct {
	at    string
	taken history.Snapshot
	look  look
}

func (w *Worker) remember(r revisit) {
	if len(w.revisits) < maxRevisits {
		w.revisits = append(w.revisits, r)
	} else {
		w.revisits[w.Random.IntN(maxRevisits)] = r
	}
}

// shortenRetention has the clean-up run among the faults. The first release has no such setting, and no snapshots.
func shortenRetention(ctx context.Context, w *Worker) error {
	probe, err := w.Client.Do(ctx, client.Put("probe", ""))
	if err == nil && probe.At != "" {
		_, err = w.Client.SetConfig(ctx, "snapshot-retention", "2s")
	}
	return err
}

// excused is for what a snapshot meets in the middle of an upgrade, or on a former primary.
func excused(err error) error {
	if errors.Is(err, client.ErrWrongState) {
		return errors.New(err.Error())
	}
	return err
}

// view reads a new snapshot, or an earlier one again.
func (w *Worker) view(ctx context.Context, fresh look) error {
	if !w.timed {
		return nil
	}
	r := revisit{look: fresh}
	if len(w.revisits) > 0 && w.Random.IntN(2) == 0 {
		old := &w.revisits[w.Random.IntN(len(w.revisits))]
		if old.look == nil {
			old.look = fresh
		}
		r = *old
	}
	return w.Record(ctx, history.Op{Via: "view"}, func(ctx context.Context, op *history.Op) (err error) {
		if op.Snapshot = &r.taken; r.at == "" {
			if r.at, err = w.Client.TakeSnapshot(ctx); err != nil {
				return excused(err)
			}
			r.taken = history.Snapshot{Asked: op.Invoked, Given: time.Since(w.Zero)}
			w.remember(r)
		}
		op.At = r.at
		return w.Client.ViewAt(ctx, r.at, func(v *client.View) (err error) {
			op.Steps, err = r.look(v)
			return err
		})
	})
}

// scanOnce reads a prefix from the snapshot that its own shards pick.
func (w *Worker) scanOnce(ctx context.Context, prefix string) error {
	return w.Record(ctx, history.Op{Via: "scan"}, func(ctx context.Context, op *history.Op) (err error) {
		op.Steps, op.At, err = scanNumbers(w.Client.Scan(ctx, prefix))
		if op.At != "" {
			op.Snapshot = &history.Snapshot{Asked: op.Invoked, Given: time.Since(w.Zero)}
		}
		return err
	})
}

func scanNumbers(pages iter.Seq2[client.Result, error]) (steps []history.Step, at string, _ error) {
	for page, err := range pages {
		more, garbled := readSteps(page.Reads)
		if steps, at = append(steps, more...), page.At; err != nil || garbled != nil {
			return nil, "", errors.Join(err, garbled)
		}
	}
	return steps, at, nil
}
