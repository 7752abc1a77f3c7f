package workflows

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestKeysLimitsAndSchedulesHoldAcrossWorkersAndLeaders(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	ctx := clustertest.Context(t)
	var mu sync.Mutex
	var begun []int
	inTurn := workflow.Define("in-turn", func(w *workflow.Context, number int) (none, error) {
		return workflow.Step(w, "note", func(context.Context) (none, error) {
			mu.Lock()
			defer mu.Unlock()
			begun = append(begun, number)
			return none{}, nil
		})
	})
	// A third run at once would find no seat, and compensate.
	c.Do(t, client.Put("seats", "2"))
	limited := workflow.Define("limited", func(w *workflow.Context, _ none) (none, error) {
		return none{}, errors.Join(add(w, "seats", -1), w.Sleep("sit", 20*time.Millisecond), add(w, "seats", 1))
	}).Limit(2)
	tick := workflow.Define("tick", func(w *workflow.Context, key string) (time.Time, error) { return w.Due(), add(w, key, 1) })

	const count = 12
	must(t, tick.Schedule(ctx, c.Client, "clock", "@every 1s", "", "ticks"))
	for i := range count {
		_, err := inTurn.Start(ctx, c.Client, fmt.Sprint("in-turn-", i), i, workflow.Key("account"))
		must(t, err)
		_, err = limited.Start(ctx, c.Client, fmt.Sprint("limited-", i), none{})
		must(t, err)
	}
	_, err := inTurn.Start(ctx, c.Client, "in-turn-3", 3, workflow.Key("account"))
	must(t, err)
	await(t, c, "in-turn-5", func(run *api.Workflow) bool { return run.GetAwaitedTurn() == "key" })
	must(t, inTurn.Find(c.Client, "in-turn-5").Cancel(ctx, ""))
	for range 2 {
		serve(t, c.Client, workflow.Worker{}, inTurn, limited, tick)
	}
	await(t, c, "in-turn-1", in(api.SagaCompleted))
	localcluster.Kill(c.LeaderOf(t, route.Coordinator))

	for i := range count {
		_, err := limited.Find(c.Client, fmt.Sprint("limited-", i)).Result(ctx)
		must(t, err)
	}
	await(t, c, fmt.Sprint("in-turn-", count-1), in(api.SagaCompleted))
	mu.Lock()
	// A plain step may run again, but not after the next run's.
	if want := []int{0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11}; !slices.Equal(slices.Compact(slices.Clone(begun)), want) {
		t.Errorf("the runs began in the order %v, want %v", begun, want)
	}
	mu.Unlock()

	killed := time.Now()
	clustertest.Eventually(t, func() error {
		if all, err := c.Client.Schedules(ctx); err != nil || all[0].GetLastMs() <= killed.UnixMilli() {
			return errors.Join(err, fmt.Errorf("the schedules are %v", all))
		}
		return nil
	})
	must(t, c.Client.RemoveSchedule(ctx, "clock"))
	var times []time.Time
	for run, err := range c.Client.Workflows(ctx, &api.ListWorkflowsRequest{Label: []string{"schedule=clock"}}) {
		must(t, err)
		due, err := tick.Find(c.Client, run.GetName()).Result(ctx)
		if times = append(times, due); err != nil || run.GetName() != "clock@"+due.Format(time.RFC3339) {
			t.Errorf("%s was due at %v: %v", run.GetName(), due, err)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	if span := times[len(times)-1].Sub(times[0]); span != time.Duration(len(times)-1)*time.Second {
		t.Errorf("the schedule has left out a second among %v", times)
	}
	c.Expect(t, "ticks", fmt.Sprint(len(times)), "seats", "2")
}

func TestAScheduleGoesOnPastANameThatIsTaken(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1)
	ctx := clustertest.Context(t)
	var taken []client.Op
	for at, end := time.Now(), time.Now().Add(2*time.Minute); at.Before(end); at = at.Add(time.Second) {
		start, err := order.StartOp((&api.Schedule{Name: "clash"}).Start(at.UnixMilli()).GetName(), 1)
		must(t, err)
		taken = append(taken, start)
	}
	c.Do(t, taken...)
	must(t, order.Schedule(ctx, c.Client, "clash", "@every 1s", "", 2))
	clustertest.Eventually(t, func() error {
		all, err := c.Client.Schedules(ctx)
		if err != nil || !strings.Contains(all[0].GetError(), "belongs to a run of another") || all[0].GetNextMs() <= all[0].GetLastMs() {
			return errors.Join(err, fmt.Errorf("the schedules are %v", all))
		}
		return nil
	})
}
