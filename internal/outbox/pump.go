package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/outbox/sink"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// The pause between reads doubles from the first to the second while there is nothing to send.
	busyPoll, idlePoll = 5 * time.Millisecond, 100 * time.Millisecond
	slowestPoll        = time.Second
	// restFactor times a fruitless read's length is the least pause after it. It is long only behind many events that are held back.
	restFactor = 4
	// patience is how long a batch's slow aggregates keep the next batch waiting.
	patience = 200 * time.Millisecond
	// outagePause is how soon a pump finds that its source or sink is back.
	outagePause = 500 * time.Millisecond
	// sourceTimeout ends a wait for a database that has gone silent.
	sourceTimeout = 15 * time.Second
	// warnAfter failed tries, an event is worth a line in the log.
	warnAfter = 5
)

// pump moves the events of one source. It reads a batch, gives each aggregate
// in it a sender, and removes what was acknowledged before it reads again.
type pump struct {
	source  source.Source
	open    func(context.Context) (sink.Sink, error)
	confirm func(context.Context) error
	logger  *slog.Logger
	board   *board
	// rested is when undeleted rows may be tried again, so that they take at most half of the pump's time.
	rested time.Time
}

func newPump(from source.Source, slowTries int, logger *slog.Logger, open func(context.Context) (sink.Sink, error), confirm func(context.Context) error) *pump {
	return &pump{source: from, open: open, confirm: confirm, logger: logger, board: newBoard(slowTries)}
}

// run returns when the context ends, with the source closed.
func (p *pump) run(ctx context.Context) {
	defer p.source.Close()
	for ok := true; ok; ok = pace.Pause(ctx, outagePause) {
		err := p.connected(ctx)
		if errors.Is(err, source.ErrReplaced) {
			p.board.startOver()
		}
		if ctx.Err() == nil && p.board.report(err) == nil {
			p.logger.Warn("a relay is held up; see decree doctor", "error", line(err.Error()))
		}
	}
}

// connected works for as long as the sink and the source do.
func (p *pump) connected(ctx context.Context) error {
	to, err := p.open(ctx)
	if err != nil {
		p.board.acquit()
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var senders sync.WaitGroup
	defer func() { cancel(); to.Close(); senders.Wait() }()
	for pause := time.Duration(0); pace.Pause(ctx, pause); {
		began := time.Now()
		batch, err := p.next(ctx, to)
		if err != nil {
			return err
		}
		if p.board.report(nil) != nil {
			p.logger.Info("a relay is at work again")
		}
		firsts, took := p.board.claim(batch, time.Now()), time.Since(began)
		p.deal(ctx, to, firsts, batch.Unfit, &senders)
		switch {
		case p.board.overrun():
			pause = slowestPoll // failures past the limit have no back-off of their own
		case len(firsts) == 0:
			pause = max(busyPoll, min(2*pause, idlePoll), min(restFactor*took, slowestPoll))
		case batch.More:
			pause = 0
		default:
			pause = busyPoll
		}
	}
	return ctx.Err()
}

// next settles what the senders have done, and then reads what may be sent now.
func (p *pump) next(ctx context.Context, to sink.Sink) (source.Batch, error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	turn := p.board.begin(time.Now())
	held, err := p.remove(ctx, turn.acknowledged)
	if err != nil {
		return source.Batch{}, err
	}
	p.board.removed(len(turn.acknowledged))
	if began := time.Now(); !began.Before(p.rested) {
		if _, err := p.remove(ctx, p.board.dueUndeleted(began)); err != nil {
			return source.Batch{}, err
		}
		p.rested = time.Now().Add(time.Since(began))
	}
	if turn.failed {
		if err := to.Ping(ctx); err != nil {
			return source.Batch{}, err
		}
	}
	if turn.full {
		return source.Batch{More: true}, nil
	}
	batch, err := p.source.Read(ctx, append(turn.skip, held...))
	if err != nil {
		return batch, fmt.Errorf("reading the outbox: %w", err)
	}
	if len(batch.Events) > 0 {
		err = p.confirm(ctx)
	}
	return batch, err
}

// remove takes delivered events out of the outbox, and returns the aggregates that this turn has to skip as well.
func (p *pump) remove(ctx context.Context, events []*wire.Pending) (held []string, _ error) {
	if len(events) == 0 {
		return nil, nil
	}
	err := p.source.Remove(ctx, events)
	left, partly := errors.AsType[source.Undeleted](err)
	if err != nil && !partly {
		return nil, fmt.Errorf("removing delivered events: %w", err)
	}
	return p.board.noteUndeleted(events, left, time.Now()), nil
}

// deal starts the senders, and waits for them unless some are slow.
func (p *pump) deal(ctx context.Context, to sink.Sink, firsts []*wire.Pending, unfit map[*wire.Pending]error, senders *sync.WaitGroup) {
	waiting, done := context.WithTimeout(ctx, patience)
	defer done()
	var ended atomic.Int64
	for _, first := range firsts {
		senders.Go(func() {
			if p.send(ctx, to, first, unfit); ended.Add(1) == int64(len(firsts)) {
				done()
			}
		})
	}
	if len(firsts) > 0 {
		<-waiting.Done()
	}
}

var errNoID = errors.New("the event's id is empty")

// send delivers one aggregate's events in turn, up to the first that fails.
func (p *pump) send(ctx context.Context, to sink.Sink, pending *wire.Pending, unfit map[*wire.Pending]error) {
	defer p.board.release(pending.GetEvent().GetAggregateid())
	for ; pending != nil && ctx.Err() == nil; pending = p.board.acknowledge(pending, time.Now()) {
		event, began := pending.GetEvent(), time.Now()
		err := cmp.Or(unfit[pending], event.Validate())
		if event.GetId() == "" {
			err = errNoID
		}
		if err == nil {
			err = to.Send(ctx, event)
		}
		if err != nil {
			if ctx.Err() == nil && p.board.fail(pending, err, began, time.Now()) == warnAfter {
				p.logger.Warn("an event keeps failing; see decree outbox list", "event", line(event.GetId()), "error", line(err.Error()))
			}
			return
		}
	}
}
