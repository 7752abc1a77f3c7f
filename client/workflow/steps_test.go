package workflow_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/client/workflow/workflowtest"
)

type none = struct{}

func define(body func(w *workflow.Context) (string, error)) *workflow.Workflow[none, string] {
	return workflow.Define("test", func(w *workflow.Context, _ none) (string, error) { return body(w) })
}

func start(t *testing.T, body func(w *workflow.Context) (string, error)) (*workflowtest.Env, *workflowtest.Run[string]) {
	t.Helper()
	flow := define(body)
	env := workflowtest.New(t, flow)
	return env, workflowtest.Start(env, flow, "run", none{})
}

var undone = workflow.Undo(func(context.Context) error { return nil })

// do is a step that ends as it is told, and has an undo.
func do(w *workflow.Context, name string, err error, options ...workflow.Option) error {
	_, err = workflow.Step(w, name, func(context.Context) (none, error) { return none{}, err }, append([]workflow.Option{undone}, options...)...)
	return err
}

func expectCalls(t *testing.T, env *workflowtest.Env, want string) {
	t.Helper()
	if got := strings.Join(env.Calls(), ", "); got != want {
		t.Errorf("the calls are %q, want %q", got, want)
	}
}

func expectResult(t *testing.T, run *workflowtest.Run[string], want string) {
	t.Helper()
	if got, err := run.Result(); got != want || err != nil {
		t.Errorf("the result is %q, %v; want %q", got, err, want)
	}
}

// expectState skips time, and looks for words in the run's error or reason.
func expectState(t *testing.T, run *workflowtest.Run[string], state string, words ...string) {
	t.Helper()
	got := run.Settle()
	if got.GetState() != state || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(got.GetError()+got.GetReason(), w) }) {
		t.Fatalf("the run is %v; want %s and %q", got, state, words)
	}
}

var errSoldOut = errors.New("sold out")

func TestAFailureUndoesInReverseWhatMayHaveRun(t *testing.T) {
	atomic := func(w *workflow.Context, name string) error {
		_, err := workflow.Atomic(w, name, func(context.Context, *client.Unit) (none, error) { panic("it is replaced") },
			workflow.Undo(func(context.Context, *client.Unit) error { panic("it is replaced") }))
		return err
	}
	flow := define(func(w *workflow.Context) (string, error) {
		return "", errors.Join(do(w, "reserve", nil), atomic(w, "pay"), atomic(w, "tip"), do(w, "ship", workflow.Refuse(errSoldOut)))
	})
	workflowtest.WithCrashes(t, func(t *testing.T, env *workflowtest.Env) { //nolint:thelper // it is a subtest's body
		paid := 0
		workflowtest.Replace(env, "pay", func(context.Context) (none, error) { paid += 10; return none{}, nil })
		workflowtest.Replace(env, "tip", func(context.Context) (none, error) { return none{}, workflow.Refuse(errors.New("too much")) })
		env.ReplaceUndo("pay", func(context.Context) error { paid--; return nil })
		_, err := workflowtest.Start(env, flow, "run", none{}).Result()
		calls := strings.Join(slices.Compact(env.Calls()), ", ")
		if !errors.Is(err, client.ErrAborted) || !strings.Contains(err.Error(), "ship: sold out") || paid != 9 ||
			calls != "reserve, pay, tip, ship, undo ship, undo pay, undo reserve" {
			t.Errorf("got %v, %d paid, and the calls %s", err, paid, calls)
		}
	}, flow)
}

func TestKeysOutlastCrashesAndDifferBetweenSteps(t *testing.T) {
	var keys, undoes []string
	flow := define(func(w *workflow.Context) (string, error) {
		for range 2 {
			_, _ = workflow.Step(w, "charge", func(ctx context.Context) (none, error) {
				keys = append(keys, workflow.IdempotencyKey(ctx))
				return none{}, nil
			}, workflow.Undo(func(ctx context.Context) error {
				keys, undoes = append(keys, workflow.IdempotencyKey(ctx)), append(undoes, workflow.UndoneKey(ctx))
				return nil
			}))
		}
		return "", errSoldOut
	})
	repeats := 0
	workflowtest.WithCrashes(t, func(t *testing.T, env *workflowtest.Env) { //nolint:thelper // it is a subtest's body
		keys, undoes = nil, nil
		expectState(t, workflowtest.Start(env, flow, "run", none{}), api.SagaCompensated)
		repeats += len(keys) - 4
		keys, undoes = slices.Compact(keys), slices.Compact(undoes)
		if len(slices.Compact(slices.Sorted(slices.Values(keys)))) != 4 || !slices.Equal(undoes, []string{keys[1], keys[0]}) {
			t.Errorf("the keys are %v, and the undone ones %v", keys, undoes)
		}
	}, flow)
	if repeats != 4 {
		t.Errorf("four crashes have repeated %d calls", repeats)
	}
}

func TestAStepIsRetriedByItsPolicy(t *testing.T) {
	var env *workflowtest.Env
	var times []time.Time
	flow := define(func(w *workflow.Context) (string, error) {
		_, err := workflow.Step(w, "call", func(ctx context.Context) (none, error) {
			times = append(times, env.Now())
			return none{}, fmt.Errorf("try %d: %w", workflow.Attempt(ctx), errSoldOut)
		}, workflow.Retry{Attempts: 4, Backoff: time.Hour, MaxBackoff: 3 * time.Hour})
		if err := w.Sleep("so that it is replayed", time.Second); err != nil {
			return "", err
		}
		return fmt.Sprint(err, errors.Is(err, errSoldOut), errors.Is(err, workflow.ErrRefused), errors.Is(err, context.Canceled)), nil
	})
	env = workflowtest.New(t, flow)
	run := workflowtest.Start(env, flow, "run", none{})
	if shown := run.Show(); shown.GetStep() != "call" || shown.GetError() != "try 1: sold out" || shown.GetWakeMs() == 0 {
		t.Errorf("in its back-off the run is %v", shown)
	}
	expectResult(t, run, "call: try 4: sold out true false false")
	for i, most := range []time.Duration{time.Hour, 2 * time.Hour, 3 * time.Hour} {
		if pause := times[i+1].Sub(times[i]); pause > most || pause < most*4/5 {
			t.Errorf("pause %d is %v", i+1, pause)
		}
	}
}

func TestATryEndsAtItsTimeOutOrWithItsHeartbeats(t *testing.T) {
	_, run := start(t, func(w *workflow.Context) (string, error) {
		_, slow := workflow.Step(w, "slow", func(ctx context.Context) (none, error) { <-ctx.Done(); return none{}, ctx.Err() },
			workflow.Timeout(time.Millisecond), workflow.Retry{Attempts: 1})
		rows, err := workflow.Step(w, "copy", func(ctx context.Context) (int, error) {
			rows, err := workflow.Progress[int](ctx)
			if err != nil || rows == 4 {
				return rows, err
			}
			_, _ = workflow.Heartbeat(ctx, rows+1), workflow.Heartbeat(ctx, rows+2)
			<-ctx.Done()
			return 0, ctx.Err()
		}, workflow.HeartbeatTimeout(time.Millisecond))
		return fmt.Sprint(slow, rows), err
	})
	expectResult(t, run, "slow: the try has passed its time-out of 1ms: context deadline exceeded 4")
}

func TestAnUndoThatKeepsFailingParksItsRun(t *testing.T) {
	broken := errors.New("the bank is down")
	env, run := start(t, func(w *workflow.Context) (string, error) {
		refund := workflow.Undo(func(context.Context) error { return broken })
		return "", errors.Join(do(w, "a", nil), do(w, "b", nil, refund, workflow.Retry{UndoAttempts: 2}), do(w, "c", nil, refund), errSoldOut)
	})
	expectState(t, run, api.SagaStuck, "the bank is down")
	if len(env.Calls()) != 3+20 || run.Show().GetStep() != "c" {
		t.Fatalf("the calls are %v, and the run is %v", env.Calls(), run.Show())
	}
	run.Resolve(nil)
	expectState(t, run, api.SagaStuck)
	broken = nil
	run.Retry()
	expectState(t, run, api.SagaCompensated, "sold out")
	if got := strings.Join(env.Calls()[23:], ", "); got != "undo b, undo b, undo b, undo a" {
		t.Errorf("the later calls are %s", got)
	}
}

func TestPastThePointOfNoReturnARunOnlyGoesForward(t *testing.T) {
	env, run := start(t, func(w *workflow.Context) (string, error) {
		if err := errors.Join(do(w, "pay", nil), w.NoReturn()); err != nil {
			return "", err
		}
		parcel, err := workflow.Step(w, "ship", func(context.Context) (int, error) { return 0, errSoldOut }, workflow.Retry{Attempts: 2})
		return "", fmt.Errorf("parcel %d, %v", parcel, err == nil)
	})
	if expectState(t, run, api.SagaStuck, "sold out"); run.Cancel("") == nil {
		t.Error("a cancel is taken")
	}
	run.Resolve("no number")
	expectState(t, run, api.SagaStuck, "does not fit the type int")
	run.Resolve(7)
	expectState(t, run, api.SagaStuck, "past its point of no return: parcel 7, true")
	expectCalls(t, env, "pay, ship, ship")
}

func TestAFaultParksItsRunAndACancelIsTheWayOut(t *testing.T) {
	for words, fault := range map[string]func(w *workflow.Context){
		"panic: oops":             func(*workflow.Context) { panic("oops") },
		"does not encode as JSON": func(w *workflow.Context) { w.SetStatus(make(chan int)) },
		"the limit is 4 KiB":      func(w *workflow.Context) { w.SetStatus(strings.Repeat("x", 5000)) },
		"name of a step is empty": func(w *workflow.Context) { _ = w.Sleep("", 0) },
		"in a branch that has its own": func(w *workflow.Context) {
			_, _ = workflow.Go(w, func(*workflow.Context) (none, error) { return none{}, w.Sleep("nap", 0) }).Get(w)
		},
		"must take a *client.Unit": func(w *workflow.Context) {
			_, _ = workflow.Atomic(w, "pay", func(context.Context, *client.Unit) (none, error) { return none{}, nil }, undone)
		},
		"panic: in a step": func(w *workflow.Context) {
			_, _ = workflow.Step(w, "b", func(context.Context) (none, error) { panic("in a step") })
		},
		"panic: in a record": func(w *workflow.Context) { workflow.Record(w, "value", func() int { panic("in a record") }) },
		"nil pointer": func(w *workflow.Context) {
			_, _ = workflow.Step(w, "b", func(context.Context) (none, error) { return none{}, (*fs.PathError)(nil) })
		},
		"the limit is 256 KiB": func(w *workflow.Context) {
			_, _ = workflow.Step(w, "b", func(context.Context) ([]byte, error) { return bytes.Repeat([]byte{1}, 200<<10), nil })
		},
		"does not fit the type": func(w *workflow.Context) {
			_, _ = workflow.Step(w, "b", func(context.Context) (fmt.Stringer, error) { return time.Second, nil })
		},
		"needs workflow.Continue": func(w *workflow.Context) {
			for {
				w.SetStatus(strings.Repeat("x", 4000))
			}
		},
		"1000 branches": func(w *workflow.Context) {
			for {
				workflow.Go(w, func(*workflow.Context) (none, error) { return none{}, nil })
			}
		},
	} {
		t.Run(words, func(t *testing.T) {
			env, run := start(t, func(w *workflow.Context) (string, error) {
				if err := do(w, "a", nil, workflow.Undo(func(ctx context.Context) error { // so that its compensation is replayed
					return map[int]error{1: errSoldOut}[workflow.Attempt(ctx)]
				})); err != nil {
					return "", err
				}
				fault(w)
				return "done", nil
			})
			expectState(t, run, api.SagaStuck, words)
			if err := run.Cancel("give up"); err != nil {
				t.Fatal(err)
			}
			expectState(t, run, api.SagaCompensated, "give up")
			if calls := slices.DeleteFunc(env.Calls(), func(call string) bool { return call == "b" }); !slices.Equal(calls, []string{"a", "undo a", "undo a"}) {
				t.Errorf("the calls are %v", calls)
			}
		})
	}
}
