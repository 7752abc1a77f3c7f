package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
)

// shard is the outbox of one shard.
type shard struct {
	name   string
	router *route.Router
	store  *kv.Store
	ahead  *lookahead
}

// Shards returns a source for each shard, so that one which is down delays no other.
func Shards(router *route.Router, store *kv.Store) (sources []Source) {
	for _, each := range store.Participants() {
		sources = append(sources, shard{each.Name(), router, store, &lookahead{}})
	}
	return sources
}

func (s shard) peek(ctx context.Context, peek *wire.OutboxCall_Peek) (*wire.OutboxAnswer, error) {
	var before *wire.OutboxAnswer
	for first := peek; ; {
		result, err := s.router.Call(ctx, &wire.Call{Group: s.name, Kind: &wire.Call_Outbox{Outbox: &wire.OutboxCall{Kind: &wire.OutboxCall_Peek_{Peek: peek}}}})
		answer := result.GetOutbox()
		if err == nil && before != nil && before.GetEpoch() != answer.GetEpoch() {
			peek, before = first, nil
			continue
		}
		if before = answer; answer.GetResume() == 0 || len(answer.GetEvents()) > 0 {
			return answer, err
		}
		peek = &wire.OutboxCall_Peek{Limit: peek.GetLimit(), Skip: peek.GetSkip(), From: answer.GetResume()}
	}
}

func (s shard) Read(ctx context.Context, skip []string) (Batch, error) {
	return s.ahead.read(skip, func(heads bool) (Batch, error) {
		if heads {
			return s.heads(ctx, slices.Clone(skip))
		}
		answer, err := s.peek(ctx, &wire.OutboxCall_Peek{Limit: BatchEvents, Skip: skip})
		return Batch{Events: answer.GetEvents(), More: answer.GetMore()}, err
	})
}

// heads gathers the first events of aggregates from several pages, each of which starts at the shard's first event.
func (s shard) heads(ctx context.Context, skip []string) (batch Batch, _ error) {
	const longest = 500 * time.Millisecond
	seen, bytes := map[string]bool{}, 0
	for began := time.Now(); time.Since(began) < longest; {
		answer, err := s.peek(ctx, &wire.OutboxCall_Peek{Limit: BatchEvents, Skip: skip})
		if err != nil {
			return Batch{}, err
		}
		for _, pending := range answer.GetEvents() {
			if aggregate := pending.GetEvent().GetAggregateid(); !seen[aggregate] {
				seen[aggregate], skip = true, append(skip, aggregate)
				batch.Events, bytes = append(batch.Events, pending), bytes+pending.GetEvent().Bytes()
			}
			if len(batch.Events) == BatchEvents || bytes >= api.MaxPageBytes {
				return batch, nil
			}
		}
		if !answer.GetMore() {
			break
		}
	}
	return batch, nil
}

func (s shard) Remove(ctx context.Context, events []*wire.Pending) error {
	_, err := s.router.Command(ctx, s.name, &wire.Command{Kind: &wire.Command_Delivered{Delivered: &wire.Delivered{Sequences: sequencesOf(events)}}})
	return err
}

func (s shard) Count(ctx context.Context) (Backlog, error) {
	answer, err := s.peek(ctx, &wire.OutboxCall_Peek{})
	if answer.GetBacklog() == 0 {
		return Backlog{}, err
	}
	return Backlog{answer.GetBacklog(), max(0, s.router.Clock().Estimate()-time.Duration(answer.GetOldest()))}, nil
}

// DeadLetter copies the event to two keys, since its payload alone may fill one. Only then does it drop it.
func (s shard) DeadLetter(ctx context.Context, pending *wire.Pending, why string) (string, error) {
	answer, err := s.peek(ctx, &wire.OutboxCall_Peek{Limit: 1, From: pending.GetSequence()})
	if err != nil {
		return "", err
	}
	if len(answer.GetEvents()) == 0 || answer.GetEvents()[0].GetSequence() != pending.GetSequence() {
		return "", ErrGone
	}
	event := answer.GetEvents()[0].GetEvent()
	labels, err := json.Marshal(map[string]string{"id": event.GetId(), "aggregatetype": event.GetAggregatetype(),
		"aggregateid": event.GetAggregateid(), "type": event.GetType(), "error": why})
	if err != nil {
		return "", err
	}
	prefix := fmt.Sprintf("outbox_dead/{%s.%d}/", s.name, pending.GetSequence())
	put := func(name, value string) *api.Operation {
		return &api.Operation{Kind: &api.Operation_Put{Put: &api.Put{Key: prefix + name, Content: &api.Put_Value{Value: value}}}}
	}
	plan, err := s.store.Plan([]*api.Operation{put("event", string(labels)), put("payload", event.GetPayload())}, 0)
	if err != nil {
		return "", err
	}
	plan.PastQuota = true // the events behind this one may be what fills the shard
	clock := s.router.Clock()
	if result, _ := plan.CommitAlone(ctx, clock.NewID(api.DefaultTimeout+api.IDMargin), clock.Estimate()); result.Outcome != api.Outcome_committed {
		return "", errors.New(result.Refusal.GetReason())
	}
	return prefix, s.Remove(ctx, []*wire.Pending{pending})
}

func (shard) Close() {}
