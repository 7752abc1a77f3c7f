package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// Recorder collects a run's history. It is safe for concurrent use.
type Recorder struct {
	// Zero is the start of the history's clock. It is set before the first operation.
	Zero time.Time

	unique   atomic.Int64
	mu       sync.Mutex
	ops      []history.Op
	surprise error
}

// Unique returns a number above 0 that it has not returned before.
func (r *Recorder) Unique() int64 { return r.unique.Add(1) }

// History returns what was recorded, in order of completion, and the first
// answer that no fault can excuse.
func (r *Recorder) History() ([]history.Op, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.ops), r.surprise
}

// errGarbled marks data that no transaction wrote.
var errGarbled = errors.New("garbled")

func (r *Recorder) add(op history.Op, err error) {
	r.mu.Lock()
	op.ID = len(r.ops) + 1
	r.ops = append(r.ops, op)
	r.mu.Unlock()
	r.note(op, err)
}

func (r *Recorder) note(op history.Op, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.surprise == nil && (errors.Is(err, client.ErrInvalid) || errors.Is(err, client.ErrWrongState) || errors.Is(err, client.ErrNameReused) || errors.Is(err, errGarbled)) {
		r.surprise = fmt.Errorf("%v ended in: %w", op, err)
	}
}

// Worker is one logical client, which does one thing at a time.
type Worker struct {
	*Recorder
	Process int
	Client  *client.Client
	// Partner is another process, for transactions that span two.
	Partner *remote.Process
	Random  *rand.Rand
	// Final marks what it records as coming after all else has settled.
	Final bool
	// Commits counts its operations that were OK.
	Commits int

	revisits []revisit
	// timed is set once it has seen a timestamp. Before an upgrade, asking for a snapshot would only keep it from writing.
	timed bool
}

// Time-outs fall on both sides of an election's length, so that some requests
// outlive a fault and others end as unknown.
var timeouts = []time.Duration{150 * time.Millisecond, 500 * time.Millisecond, time.Second, 3 * time.Second}

// Record times a call, and records the operation as the call left it, with the
// outcome that the SDK's error stands for. It returns that error.
func (w *Worker) Record(ctx context.Context, op history.Op, call func(context.Context, *history.Op) error) error {
	if !w.Final {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeouts[w.Random.IntN(len(timeouts))])
		defer cancel()
	}
	return w.record(ctx, op, call)
}

func (w *Worker) record(ctx context.Context, op history.Op, call func(context.Context, *history.Op) error) error {
	op.Process, op.Final, op.Invoked = w.Process, w.Final, time.Since(w.Zero)
	err := call(ctx, &op)
	op.Completed = time.Since(w.Zero)
	switch {
	case err == nil:
		op.Outcome = history.OK
		w.Commits++
	case errors.Is(err, client.ErrUnknown):
		op.Outcome, op.Error = history.Unknown, err.Error()
	default:
		op.Outcome, op.Error, op.Refused = history.Fail, err.Error(), errors.Is(err, client.ErrCheckFailed)
	}
	w.timed = w.timed || op.At != ""
	if w.add(op, err); op.At != "" && op.Snapshot == nil && w.Random.IntN(50) == 0 {
		w.remember(revisit{at: op.At})
	}
	return err
}

// do records a one-shot request that reads nothing.
func (w *Worker) do(ctx context.Context, name string, steps []history.Step, ops ...client.Op) error {
	return w.Record(ctx, history.Op{Via: "do", Name: name, Steps: steps}, func(ctx context.Context, op *history.Op) error {
		result, err := w.Client.DoNamed(ctx, name, ops...)
		op.Replayed, op.At = result.Replayed, result.At
		return err
	})
}

// read records a one-shot request that only reads numbers.
func (w *Worker) read(ctx context.Context, op history.Op, ops ...client.Op) error {
	op.Via = "do"
	return w.Record(ctx, op, func(ctx context.Context, op *history.Op) error {
		result, err := w.Client.Do(ctx, ops...)
		if err == nil {
			op.Steps, err = readSteps(result.Reads)
		}
		return err
	})
}

// transact records a function's last run, which is the only one that can commit.
func (w *Worker) transact(ctx context.Context, fn func(*client.Tx) ([]history.Step, error)) error {
	name := w.sometimesName()
	return w.Record(ctx, history.Op{Via: "transact", Name: name}, func(ctx context.Context, op *history.Op) error {
		result, err := w.Client.TransactNamed(ctx, name, func(tx *client.Tx) (err error) {
			if op.Steps, err = fn(tx); errors.Is(err, errGarbled) {
				w.note(*op, err) // Transact would run it again, and say nothing
			}
			return err
		})
		op.At = result.At
		return err
	})
}

// sometimesName sends a share of even the one-shard requests through the coordinator.
func (w *Worker) sometimesName() string {
	if w.Random.IntN(4) > 0 {
		return ""
	}
	return fmt.Sprint("request-", w.Unique())
}

func gets(keys ...string) (ops []client.Op) {
	for _, key := range keys {
		ops = append(ops, client.Get(key))
	}
	return ops
}

func readSteps(reads []client.Read) ([]history.Step, error) {
	steps := make([]history.Step, len(reads))
	for i, read := range reads {
		steps[i] = history.Step{Do: history.Read, Key: read.Key}
		if read.Found {
			var err error
			if steps[i].Value, err = parse(read.Value); err != nil {
				return nil, err
			}
		}
	}
	return steps, nil
}

func parse(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w number %q", errGarbled, text)
	}
	return n, nil
}

func format(n int64) string { return strconv.FormatInt(n, 10) }
