package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/client/workflow/workflowtest"
)

func TestSignalsAreKeptInOrderAndAnAwaitTimesOut(t *testing.T) {
	env, run := start(t, func(w *workflow.Context) (string, error) {
		heard := fmt.Sprint(w.Sleep("nap", time.Hour))
		for range 5 {
			w.SetStatus(heard)
			n, err := workflow.Await[int](w, "n", time.Hour)
			heard += fmt.Sprint(" ", n, errors.Is(err, workflow.ErrTimeout), err != nil)
		}
		return heard, nil
	})
	run.Signal("n", 1)
	run.Signal("other", 9)
	run.Signal("n", "two")
	env.Advance(2*time.Hour - time.Millisecond)
	if shown := run.Show(); shown.GetAwaitedSignal() != "n" || shown.GetStatus() != `"<nil> 1 false false 0 false true"` {
		t.Errorf("the run is %v", shown)
	}
	run.Signal("n", 3)
	env.Advance(time.Hour)
	run.Signal("n", 5)
	expectResult(t, run, "<nil> 1 false false 0 false true 3 false false 0 true true 5 false false")
}

func TestASignalIsInTimeIfItWasSentInTime(t *testing.T) {
	for delay, want := range map[time.Duration]string{time.Minute: "<nil>", 2 * time.Hour: "go: no signal came in time"} {
		flow := define(func(w *workflow.Context) (string, error) {
			_, err := workflow.Await[none](w, "go", time.Hour)
			return fmt.Sprint(err), nil
		})
		env := workflowtest.New(t, flow)
		run := workflowtest.Start(env, flow, "run", none{})
		env.Deploy() // no worker
		env.Advance(delay)
		run.Signal("go", nil)
		env.Advance(3 * time.Hour)
		env.Deploy(flow)
		expectResult(t, run, want)
	}
}

func TestACancelEndsEveryWaitAndCannotBeIgnored(t *testing.T) {
	var errs []error
	env, run := start(t, func(w *workflow.Context) (string, error) {
		_ = do(w, "a", nil)
		asleep := workflow.Go(w, func(w *workflow.Context) (none, error) { return none{}, w.Sleep("nap", time.Hour) })
		failing := workflow.Go(w, func(w *workflow.Context) (none, error) { return none{}, do(w, "b", errSoldOut) })
		_, awaited := workflow.Await[none](w, "never", 0)
		errs = []error{awaited, workflow.All(w, asleep), workflow.All(w, failing), do(w, "c", nil), w.NoReturn()}
		return "done", nil
	})
	if err := run.Cancel("changed my mind"); err != nil {
		t.Fatal(err)
	}
	expectState(t, run, api.SagaCompensated, "changed my mind")
	expectCalls(t, env, "a, b, undo b, undo a")
	for i, err := range errs {
		if !errors.Is(err, workflow.ErrCancelled) {
			t.Errorf("call %d gives %v", i, err)
		}
	}
}

func TestBranchesRunAtOnceAndReplayInOrder(t *testing.T) {
	// Each step can end only after the one that was begun after it has been heard.
	heard := []chan struct{}{make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})}
	close(heard[3])
	_, run := start(t, func(w *workflow.Context) (order string, _ error) {
		var all []workflow.Branch
		for i := range 3 {
			all = append(all, workflow.Go(w, func(w *workflow.Context) (none, error) {
				_, err := workflow.Step(w, "wait", func(context.Context) (none, error) { <-heard[i+1]; return none{}, nil })
				order += fmt.Sprint(i)
				workflow.Record(w, "tell", func() bool { close(heard[i]); return true })
				return none{}, err
			}))
		}
		err := errors.Join(workflow.All(w, all...), w.Sleep("so that it is replayed", time.Second))
		return order, err
	})
	expectResult(t, run, "210")
}

func TestAFailedBranchStopsTheOthersBeforeAnyUndo(t *testing.T) {
	began := make(chan struct{})
	env, run := start(t, func(w *workflow.Context) (string, error) {
		workflow.Go(w, func(w *workflow.Context) (none, error) {
			return workflow.Step(w, "slow", func(ctx context.Context) (none, error) { close(began); <-ctx.Done(); return none{}, ctx.Err() }, undone)
		})
		workflow.Go(w, func(w *workflow.Context) (none, error) {
			return workflow.Step(w, "quick", func(context.Context) (none, error) { <-began; return none{}, workflow.Refuse(errSoldOut) }, undone)
		})
		return "nobody has asked how they ended", nil
	})
	expectState(t, run, api.SagaCompensated, "quick: sold out")
	expectCalls(t, env, "quick, slow, undo quick, undo slow")
}

func TestFirstUndoesTheLosers(t *testing.T) {
	flow := define(func(w *workflow.Context) (string, error) {
		book := func(name string) workflow.Branch {
			return workflow.Go(w, func(w *workflow.Context) (none, error) {
				return none{}, errors.Join(do(w, name, nil), w.Sleep(name, time.Duration(len(name))*time.Hour))
			})
		}
		first, err := workflow.First(w, book("hangs"), book("train"), book("bus"))
		return fmt.Sprint(first), err
	})
	env := workflowtest.New(t, flow)
	env.Hang("hangs")
	expectResult(t, workflowtest.Start(env, flow, "run", none{}), "2")
	if calls := env.Calls(); len(calls) != 4 || calls[2] != "undo train" || calls[3] != "undo hangs" {
		t.Errorf("the calls are %v", calls)
	}
}

func TestAnAwaitThatLosesARaceTakesNoSignal(t *testing.T) {
	_, run := start(t, func(w *workflow.Context) (heard string, _ error) {
		_ = w.Sleep("so that they pile up", time.Hour)
		for range 3 {
			both := []*workflow.Future[string]{
				workflow.Go(w, func(w *workflow.Context) (string, error) { return workflow.Await[string](w, "a", 0) }),
				workflow.Go(w, func(w *workflow.Context) (string, error) { return workflow.Await[string](w, "b", 0) })}
			first, _ := workflow.First(w, both[0], both[1])
			value, _ := both[first].Get(w)
			heard += value
		}
		return heard, nil
	})
	run.Signal("b", "1")
	run.Signal("a", "2")
	run.Signal("b", "3")
	expectResult(t, run, "123")
}

var shipping = workflow.Define("shipping", func(w *workflow.Context, item string) (string, error) {
	if err := errors.Join(do(w, "pack "+item, nil), w.Sleep("drive", time.Hour)); err != nil {
		return "", err
	}
	if item == "piano" {
		return "", errSoldOut
	}
	return strings.ToUpper(item), nil
})

func TestAChildEndsOrIsCancelledWithItsParent(t *testing.T) {
	flow := workflow.Define("order", func(w *workflow.Context, item string) (string, error) {
		first, err := workflow.Child(w, "ship", shipping, "book", undone)
		if err != nil {
			return "", err
		}
		second, err := workflow.Child(w, "ship", shipping, item, undone)
		if errors.Is(err, errSoldOut) && errors.Is(err, workflow.ErrRefused) {
			return first + " alone", nil
		}
		return first + second, err
	})
	workflowtest.WithCrashes(t, func(t *testing.T, env *workflowtest.Env) { //nolint:thelper // it is a subtest's body
		expectResult(t, workflowtest.Start(env, flow, "a", "pen"), "BOOKPEN")
		expectResult(t, workflowtest.Start(env, flow, strings.Repeat("é", 128), "piano"), "BOOK alone")
	}, flow, shipping)

	env := workflowtest.New(t, flow, shipping)
	run := workflowtest.Start(env, flow, "a", "pen")
	if env.Advance(90 * time.Minute); run.Cancel("") != nil {
		t.Fatal("the cancel is refused")
	}
	expectState(t, run, api.SagaCompensated)
	expectCalls(t, env, "pack book, pack pen, undo pack pen, undo ship")
}

func TestContinuingBoundsAHistoryAndKeepsItsSignals(t *testing.T) {
	keys := map[string]bool{}
	flow := workflow.Define("sum", func(w *workflow.Context, sum int) (string, error) {
		_, _ = workflow.Step(w, "bill", func(ctx context.Context) (none, error) { keys[workflow.IdempotencyKey(ctx)] = true; return none{}, nil })
		_ = w.Sleep("month", 30*24*time.Hour)
		n, err := workflow.Await[int](w, "n", time.Hour)
		if err != nil {
			return fmt.Sprint(sum), nil
		}
		w.SetStatus(n)
		return "", workflow.Continue(10*sum + n)
	})
	run := workflowtest.Start(workflowtest.New(t, flow), flow, "run", 0)
	for n := range 3 {
		run.Signal("n", n+1)
	}
	if expectResult(t, run, "123"); run.Show().GetGeneration() != 3 || run.Show().GetEvents() > 9 || run.Show().GetStatus() != "3" || len(keys) != 4 {
		t.Errorf("the run is %v, with the keys %v", run.Show(), keys)
	}
}

func TestAStepThatIsResolvedAsItLosesARaceIsUndone(t *testing.T) {
	env, run := start(t, func(w *workflow.Context) (string, error) {
		_, err := workflow.First(w,
			workflow.Go(w, func(w *workflow.Context) (none, error) {
				return workflow.Step(w, "book", func(context.Context) (none, error) { panic("oops") }, undone)
			}),
			workflow.Go(w, func(w *workflow.Context) (none, error) { return none{}, w.Sleep("too long", time.Hour) }))
		return "", err
	})
	env.Advance(2 * time.Hour)
	run.Resolve(none{})
	expectResult(t, run, "")
	expectCalls(t, env, "undo book")
}

func TestACancelEndsALoopThatIgnoresItAndAWaitForASibling(t *testing.T) {
	_, run := start(t, func(w *workflow.Context) (string, error) {
		never := workflow.Go(w, func(w *workflow.Context) (none, error) {
			for {
				_, _ = workflow.Await[none](w, "never", 0)
			}
		})
		first, err := workflow.First(w, workflow.Go(w, never.Get), workflow.Go(w, func(w *workflow.Context) (none, error) { return none{}, w.Sleep("enough", time.Hour) }))
		w.SetStatus(first)
		return "", err
	})
	if shown := run.Settle(); shown.GetStatus() != "1" || run.Cancel("") != nil {
		t.Fatalf("the run is %v", shown)
	}
	expectState(t, run, api.SagaCompensated)
}

// The parent's cancel comes while the child is past its point of no return. The child then begins afresh, and could be cancelled.
func TestACancelReachesAChildThatHasBegunAfresh(t *testing.T) {
	child := workflow.Define("subscription", func(w *workflow.Context, month int) (int, error) {
		if err := errors.Join(w.Sleep("month", 30*24*time.Hour), w.NoReturn()); err != nil {
			return 0, err
		}
		if err := errors.Join(do(w, "charge", nil), w.Sleep("settle", time.Hour)); err != nil {
			return 0, err
		}
		return 0, workflow.Continue(month + 1)
	})
	parent := define(func(w *workflow.Context) (string, error) {
		_, err := workflow.Child(w, "subscription", child, 0)
		return "", err
	})
	env := workflowtest.New(t, parent, child)
	run := workflowtest.Start(env, parent, "run", none{})
	env.Advance(30*24*time.Hour + time.Minute)
	if err := run.Cancel("the customer has left"); err != nil {
		t.Fatal(err)
	}
	env.Advance(365 * 24 * time.Hour)
	if got := run.Show(); got.GetState() == api.SagaRunning {
		t.Errorf("a year after the cancel the run is %s, with %d charges", got.GetState(), len(env.Calls()))
	}
}

func TestACancelEndsBranchesThatWaitForEachOther(t *testing.T) {
	_, run := start(t, func(w *workflow.Context) (string, error) {
		_ = do(w, "reserve", nil)
		var a, b *workflow.Future[string]
		a = workflow.Go(w, func(w *workflow.Context) (string, error) { return b.Get(w) })
		b = workflow.Go(w, func(w *workflow.Context) (string, error) { return a.Get(w) })
		return a.Get(w)
	})
	expectState(t, run, api.SagaStuck)
	if err := run.Cancel("give up"); err != nil {
		t.Fatal(err)
	}
	expectState(t, run, api.SagaCompensated)
}

// Both branches have ended by the time that the function comes to First.
func TestAnAwaitThatHasLostBeforeFirstTakesNoSignal(t *testing.T) {
	env, run := start(t, func(w *workflow.Context) (string, error) {
		timer := workflow.Go(w, func(w *workflow.Context) (none, error) { return none{}, w.Sleep("remind", time.Hour) })
		reply := workflow.Go(w, func(w *workflow.Context) (string, error) { return workflow.Await[string](w, "reply", 0) })
		if err := w.Sleep("other work", 3*time.Hour); err != nil {
			return "", err
		}
		if winner, err := workflow.First(w, timer, reply); winner != 0 || err != nil {
			return "the timer has lost", err
		}
		return workflow.Await[string](w, "reply", time.Hour)
	})
	env.Advance(2 * time.Hour)
	run.Signal("reply", "yes")
	expectResult(t, run, "yes")
}

// Without that the shard could not refuse a time-out that passes over a signal.
func TestAHistorySaysWhichTimeWasUp(t *testing.T) {
	flow := workflow.Define("test", func(w *workflow.Context, again bool) (none, error) {
		if _, _ = workflow.Await[string](w, "quit", time.Hour); again {
			return none{}, workflow.Continue(false)
		}
		return none{}, w.Sleep("last", time.Hour)
	})
	env := workflowtest.New(t, flow)
	began, run := env.Now(), workflowtest.Start(env, flow, "run", true)
	run.Settle()
	events := run.History().GetEvents()
	for hours, got := range []int64{events[0].GetUntilMs(), events[2].TimeUp(), events[4].TimeUp()} {
		if want := began.Add(time.Duration(hours+1) * time.Hour).UnixMilli(); got != want {
			t.Errorf("got %d, want %d, in %v", got, want, events)
		}
	}
}

func TestRetriesAddUp(t *testing.T) {
	env, run := start(t, func(w *workflow.Context) (string, error) {
		return "", do(w, "call", errors.New("down"), workflow.Retry{Attempts: 2}, workflow.Retry{Backoff: time.Second})
	})
	expectState(t, run, api.SagaCompensated)
	expectCalls(t, env, "call, call, undo call")
}
