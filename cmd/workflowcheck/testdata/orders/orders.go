package orders

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/cmd/workflowcheck/testdata/helpers"
)

var (
	db    *sql.DB
	c     *client.Client
	calls int
)

var wrong = workflow.Define("wrong", func(w *workflow.Context, stock map[string]int) (int, error) {
	_ = time.Now()          // want `calls time.Now, which reads the clock; use Context.Now`
	time.Sleep(time.Second) // want `use Context.Sleep`
	_ = rand.IntN(6)        // want `is random`
	_ = os.Getenv("REGION") // want `use workflow.Record`
	_, _ = os.ReadFile("a") // want `does I/O`
	_, _ = http.Get("")     // want `does I/O`
	_, _ = db.Exec("")      // want `does I/O`
	_, _ = c.Do(nil)        // want `does I/O`
	fmt.Println()           // want `use Context.Logger`
	done := make(chan int)
	go func() {}()            // want `starts a goroutine`
	<-done                    // want `uses a channel`
	for item := range stock { // want `order of a map`
		_ = item
	}
	_ = slices.Collect(maps.Keys(stock)) // want `order of a map`
	_ = helpers.Today()                  // want `calls helpers.Today, which calls helpers.stamp, which calls time.Now`
	_ = sum(stock)                       // want `calls orders.sum, which depends on the order of a map`
	workflow.Go(w, func(w *workflow.Context) (time.Time, error) {
		return time.Now(), nil // want `reads the clock`
	})
	calls++ // want `changes a variable of its package`
	workflow.Go(w, func(*workflow.Context) (any, error) {
		return nil, w.Sleep("outer", 1) // want `a branch only its own`
	})
	_, _ = workflow.Step(w, "leak", func(context.Context) (own int, _ error) {
		own, calls = len(w.Name()), 1
		stock["book"]--               // want `return that as its result`
		return own, w.Sleep("nap", 1) // want `a step may use none`
	})
	return part(w), nil
})

func sum(all map[string]int) (total int) {
	for _, n := range all {
		total += n
	}
	return total
}

func part(*workflow.Context) int {
	return rand.Int() // want `is random`
}

var right = workflow.Define("right", func(w *workflow.Context, stock map[string]int) (int, error) {
	for _, item := range slices.Sorted(maps.Keys(stock)) {
		w.Logger().Info(fmt.Sprint(item), "at", w.Now().Add(time.Hour), "roll", w.Rand().IntN(6), "id", w.NewID())
	}
	total := 0
	for _, n := range stock { //workflowcheck:ignore a sum
		total += helpers.Double(n)
	}
	_ = workflow.Record(w, "region", func() string { return os.Getenv("REGION") })
	_ = client.Add("stock", 1)
	return workflow.Step(w, "count", func(ctx context.Context) (int, error) {
		_, err := db.ExecContext(ctx, helpers.Today())
		return total + rand.Int(), err
	}, workflow.Undo(func(context.Context) error { return os.Remove("a") }))
})
