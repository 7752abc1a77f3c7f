package source_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/test/rig/dbtest"
)

// fakeShard has pages of two events. It notes the steps that it has served, and fails those of one kind.
type fakeShard struct {
	events  []*wire.Pending
	failing string
	refusal *wire.Refusal
	steps   []string
}

func (s *fakeShard) source() source.Source {
	router := routerTo(shardName, s.serve)
	return source.Shards(router, kv.NewStore(&wire.ClusterConfig{Plan: plan}, router))[0]
}

func (s *fakeShard) serve(call *wire.Call) (*wire.Result, error) {
	step, result := "drop", &wire.Result{}
	if peek := call.GetOutbox().GetPeek(); peek != nil {
		events := slices.DeleteFunc(slices.Clone(s.events), func(p *wire.Pending) bool {
			return p.GetSequence() < peek.GetFrom() || slices.Contains(peek.GetSkip(), p.GetEvent().GetAggregateid())
		})
		step, result.Outbox = "peek", &wire.OutboxAnswer{Events: events[:min(2, len(events))], More: len(events) > 2}
	} else if execute := call.GetCommand().GetExecute(); execute != nil {
		step, result.Evaluation = "copy", &wire.Evaluation{Decision: &wire.Decision{Refusal: s.refusal}}
	}
	if step == s.failing {
		return nil, dbtest.ErrInjected
	}
	s.steps = append(s.steps, step)
	return result, nil
}

func TestAShardDropsADeadLetterOnlyOnceItIsCopied(t *testing.T) {
	for _, c := range []struct {
		shard    fakeShard
		sequence int64
		steps    string
	}{
		{fakeShard{}, 3, "peek copy drop"},
		{fakeShard{}, 2, "peek"},
		{fakeShard{}, 4, "peek"},
		{fakeShard{failing: "peek"}, 3, ""},
		{fakeShard{failing: "copy"}, 3, "peek"},
		{fakeShard{refusal: &wire.Refusal{Cause: api.Cause_conflict}}, 3, "peek copy"},
		{fakeShard{failing: "drop"}, 3, "peek copy"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			s := &c.shard
			s.events = []*wire.Pending{event(1, "a"), event(3, "b")}
			_, err := s.source().DeadLetter(ctx, event(c.sequence, "b"), "why")
			if strings.Join(s.steps, " ") != c.steps || (err == nil) != strings.HasSuffix(c.steps, "drop") || errors.Is(err, source.ErrGone) != (c.sequence != 3) {
				t.Errorf("event %d, failing %q: it took the steps %q, want %q, and gave %v", c.sequence, s.failing, s.steps, c.steps, err)
			}
		})
	}
}

func TestAShardLooksPastALongRunToTheFirstEventOfEachOtherAggregate(t *testing.T) {
	for _, failing := range []string{"", "peek"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			s := &fakeShard{}
			for i, aggregate := range "aaabbbcdcd" {
				s.events = append(s.events, event(int64(i+1), string(aggregate)))
			}
			from := s.source()
			_, err := from.Read(ctx, nil)
			must(t, err)
			s.failing = failing
			batch, err := from.Read(ctx, []string{"a"})
			if (err != nil) != (failing != "") || err == nil && (!slices.Equal(sendable(batch), []int64{4, 7, 8}) || !batch.More) {
				t.Errorf("failing %q, it read %+v, %v", failing, batch, err)
			}
			if _, err := from.Read(ctx, nil); (err != nil) != (failing != "") {
				t.Errorf("failing %q, a plain read gave %v", failing, err)
			}
		})
	}
}

func TestAShardIsReadFromTheStartOnceSlotsHaveArrived(t *testing.T) {
	arrived := false
	router := routerTo(shardName, func(call *wire.Call) (*wire.Result, error) {
		if !arrived { // it skips the hidden events
			arrived = true
			return &wire.Result{Outbox: &wire.OutboxAnswer{More: true, Resume: 2}}, nil
		}
		events := []*wire.Pending{event(1, "a"), event(2, "a")}[max(1, call.GetOutbox().GetPeek().GetFrom())-1:]
		return &wire.Result{Outbox: &wire.OutboxAnswer{Events: events, Epoch: 1}}, nil
	})
	batch, err := source.Shards(router, kv.NewStore(&wire.ClusterConfig{Plan: plan}, router))[0].Read(t.Context(), nil)
	if must(t, err); !slices.Equal(sendable(batch), []int64{1, 2}) {
		t.Errorf("it gives %v", batch.Events)
	}
}
