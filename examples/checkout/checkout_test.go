package checkout

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/workflowtest"
)

var order = Shop{Release: 2}.Workflow()

// books stands for the databases and the shards.
func books(env *workflowtest.Env) (held, paid *int) {
	held, paid = new(0), new(0)
	for _, step := range []string{"reserve stock/book", "reserve couriers"} {
		workflowtest.Replace(env, step, func(context.Context) (bool, error) { *held++; return true, nil })
		env.ReplaceUndo(step, func(context.Context) error { *held--; return nil })
	}
	workflowtest.Replace(env, "pay", func(context.Context) (int, error) { *paid++; return 0, nil })
	return held, paid
}

func TestAnOrderIsPaidOnceWhereverItsWorkerCrashes(t *testing.T) {
	workflowtest.WithCrashes(t, func(t *testing.T, env *workflowtest.Env) { //nolint:thelper // it is a subtest's body
		held, paid := books(env)
		run := workflowtest.Start(env, order, "order-17", Cart{"book", 30})
		run.Signal("approved", "ann")
		if receipt, err := run.Result(); err != nil || receipt != (Receipt{"ann", true}) || *held != 2 || *paid != 1 {
			t.Errorf("got %+v, %v, with %d held and %d paid", receipt, err, *held, *paid)
		}
	}, order)
}

func TestAnOrderThatNobodyApprovesIsGivenUp(t *testing.T) {
	env := workflowtest.New(t, order)
	held, paid := books(env)
	began := env.Now()
	_, err := workflowtest.Start(env, order, "order-17", Cart{"book", 30}).Result()
	if !errors.Is(err, client.ErrAborted) || !strings.Contains(err.Error(), "no signal") || *held+*paid != 0 || env.Now().Sub(began) != ApprovalTime {
		t.Errorf("got %v after %v, with %d held and %d paid", err, env.Now().Sub(began), *held, *paid)
	}
}
