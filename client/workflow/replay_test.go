package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/client/workflow/workflowtest"
)

// spy keeps what a test would print or fail with.
type spy struct {
	testing.TB
	text strings.Builder
}

func (s *spy) Output() io.Writer { return &s.text }

func (s *spy) Errorf(format string, args ...any) { fmt.Fprintf(&s.text, format, args...) }

func TestTimeChanceAndTheLogAreTheSameInAReplay(t *testing.T) {
	var seen []string
	flow := define(func(w *workflow.Context) (string, error) {
		seen = append(seen, fmt.Sprint(w.Now(), w.NewID(), w.Rand().Uint64(), workflow.Record(w, "dice", rand.Uint64)))
		w.Logger().With("a", 1).Info("before")
		err := w.SleepUntil("noon", time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC))
		w.Logger().Info("after")
		return w.Now().Format(time.Kitchen), errors.Join(err, w.Sleep("again", time.Hour))
	})
	log := &spy{TB: t}
	expectResult(t, workflowtest.Start(workflowtest.New(log, flow), flow, "run", none{}), "12:00PM")
	if text := log.text.String(); len(seen) != 3 || seen[0] != seen[2] || strings.Count(text, "before") != 1 || strings.Count(text, "after") != 1 {
		t.Errorf("it has seen %q, and logged %s", seen, text)
	}
}

func steps(names string) *workflow.Workflow[none, string] {
	return define(func(w *workflow.Context) (string, error) {
		for name := range strings.FieldsSeq(names) {
			switch name {
			case "nap":
				_ = w.Sleep(name, time.Hour)
			case "fail":
				return "", errSoldOut
			case "panic":
				panic("oops")
			case "number":
				_, _ = workflow.Step(w, "a", func(context.Context) (int, error) { return 1, nil })
			default:
				_ = do(w, name, nil)
			}
		}
		return "done", nil
	})
}

func TestARunThatDoesNotMatchWaitsForCodeThatDoes(t *testing.T) {
	for changed, words := range map[string]string{
		"b nap":      `at event 1, the history has the step "a", and the code has the step "b"`,
		"a b nap":    `the history has the sleep "nap", and the code has the step "b"`,
		"a":          `the history has the sleep "nap", and the code has a result`,
		"fail":       `the code has a failure`,
		"a panic":    `the code fails: panic: oops`,
		"number nap": `the result of "a" does not fit the type int`,
	} {
		t.Run(changed, func(t *testing.T) {
			env := workflowtest.New(t, steps("a nap z"))
			run := workflowtest.Start(env, steps(""), "run", none{})
			env.Deploy(steps(changed))
			expectState(t, run, api.WorkflowDiverged, words)
			env.Deploy(steps("a nap y"))
			expectResult(t, run, "done")
			expectCalls(t, env, "a, y")
		})
	}
}

func TestAVersionLetsOldAndNewRunsGoOn(t *testing.T) {
	versioned := func(oldest, newest int) *workflow.Workflow[none, string] {
		return define(func(w *workflow.Context) (string, error) {
			_ = w.Sleep("first", time.Hour)
			if w.Version("check", oldest, newest) >= 1 {
				_ = do(w, "check", nil)
			}
			_ = w.Sleep("second", 10*time.Hour)
			return fmt.Sprint(w.Version("check", oldest, newest)), nil
		})
	}
	env := workflowtest.New(t, versioned(0, 0))
	past := workflowtest.Start(env, steps(""), "past", none{})
	env.Advance(time.Hour)
	before := workflowtest.Start(env, steps(""), "before", none{})
	env.Deploy(versioned(0, 1))
	expectResult(t, past, "0")
	env.Deploy(versioned(0, 0))
	expectState(t, before, api.WorkflowDiverged, `version 1 of "check"`)
	env.Deploy(versioned(1, 1))
	expectResult(t, before, "1")
	latest := workflowtest.Start(env, steps(""), "latest", none{})
	expectResult(t, latest, "1")
	if before.Show().GetEvents() != latest.Show().GetEvents()+1 {
		t.Errorf("with no choice, the history is %v", latest.History())
	}
}

func save(t *testing.T, history *api.WorkflowHistory) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "history.json")
	if err := os.WriteFile(path, []byte(protojson.Format(history)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestASavedHistoryIsReplayedAgainstNewCode(t *testing.T) {
	env := workflowtest.New(t, steps("a nap b fail"))
	run := workflowtest.Start(env, steps(""), "run", none{})
	asleep := save(t, run.History())
	run.Settle()
	ended := save(t, run.History())
	for _, each := range []struct{ file, code, words string }{
		{asleep, "a nap c", ""}, {ended, "a nap b fail", ""}, {ended, "a nap c", `the step "b", and the code has the step "c"`},
		{ended, "a nap b", "has a failure, and the code has a result"}, {"replay_test.go", "", "it is not what decree workflow history"},
	} {
		failures := &spy{TB: t}
		workflowtest.Replay(failures, each.file, steps(each.code))
		if got := failures.text.String(); !strings.Contains(got, each.words) || (got == "") != (each.words == "") {
			t.Errorf("%q gives %q, want %q", each.code, got, each.words)
		}
	}
}

// program is a workflow's function that follows from a seed, and from what it hears.
func program(w *workflow.Context, seed uint64, depth int) (trace string, _ error) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range 1 + random.IntN(4) {
		var err error
		name := fmt.Sprint(random.IntN(3))
		switch choice := random.IntN(8); {
		case choice < 3:
			err = do(w, name, []error{nil, nil, nil, errSoldOut, workflow.Refuse(errSoldOut)}[random.IntN(5)], workflow.Retry{Attempts: 2, Backoff: time.Minute})
		case choice == 3:
			err = w.Sleep(name, time.Duration(random.IntN(3))*time.Minute)
		case choice == 4 || depth == 0:
			_, err = workflow.Await[none](w, name, time.Duration(1+random.IntN(3))*time.Minute)
		default:
			var all []workflow.Branch
			for range 2 + random.IntN(2) {
				seed := random.Uint64()
				all = append(all, workflow.Go(w, func(w *workflow.Context) (none, error) {
					more, err := program(w, seed, depth-1)
					trace += "(" + more + ")"
					return none{}, err
				}))
			}
			switch choice {
			case 5:
				err = workflow.All(w, all...)
			case 6:
				_, err = workflow.First(w, all...)
			}
		}
		trace += fmt.Sprint(name, err != nil)
		workflow.Record(w, fmt.Sprintf("%.200s", trace[max(0, len(trace)-200):]), func() none { return none{} }) // a replay that hears otherwise diverges
		if err != nil && random.IntN(3) == 0 {
			return trace, err
		}
	}
	return trace, nil
}

func TestUnchangedCodeNeverDiverges(t *testing.T) {
	flow := workflow.Define("random", func(w *workflow.Context, seed uint64) (string, error) { return program(w, seed, 2) })
	ends := map[string]int{}
	for seed := range uint64(300) {
		env, random := workflowtest.New(t, flow), rand.New(rand.NewPCG(seed, 1))
		run, cancelled := workflowtest.Start(env, flow, "run", seed), false
		for !run.Show().Ended() {
			switch random.IntN(12) {
			case 0:
				cancelled = run.Cancel("") == nil
			case 1, 2, 3, 4:
				run.Signal(fmt.Sprint(random.IntN(3)), nil)
			default:
				env.Advance(time.Minute)
			}
			if state := run.Show().GetState(); state == api.SagaStuck || state == api.WorkflowDiverged || cancelled && state == api.SagaCompleted {
				t.Fatalf("seed %d: the run is %v, after %v", seed, run.Show(), run.History().GetEvents())
			}
		}
		ends[run.Show().GetState()]++
		workflowtest.Replay(t, save(t, run.History()), flow)
	}
	if ends[api.SagaCompleted] < 50 || ends[api.SagaCompensated] < 50 {
		t.Errorf("the ends are %v", ends)
	}
}
