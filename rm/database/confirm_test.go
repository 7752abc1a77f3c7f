package database

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/rm"
)

// Each listing takes a second, and has its number as its position.
func TestAListingServesOnlyThoseWhoCameBeforeIt(t *testing.T) {
	const ms = time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		shared, count := newSharedListing(), 0
		list := func(ctx context.Context) (rm.Listing, error) {
			count++
			select {
			case <-time.After(time.Second):
				return rm.Listing{Position: fmt.Sprint(count)}, nil
			case <-ctx.Done():
				return rm.Listing{}, ctx.Err()
			}
		}
		for _, caller := range []struct {
			comes, leaves time.Duration
			gets          string
		}{
			{0, time.Hour, "1"},
			{100 * ms, time.Hour, "2"},
			{200 * ms, 500 * ms, ""}, // it leaves while it waits
			{300 * ms, time.Hour, "2"},
			{1100 * ms, 2500 * ms, ""}, // it leaves in the middle of the third
			{1200 * ms, time.Hour, "4"},
			{2600 * ms, time.Hour, "5"},
		} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), caller.leaves)
				defer cancel()
				time.Sleep(caller.comes)
				listing, err := shared.get(ctx, "orders", list)
				if listing.Position != caller.gets || errors.Is(err, context.DeadlineExceeded) != (caller.gets == "") {
					t.Errorf("%+v has got the listing %q, %v", caller, listing.Position, err)
				}
			}()
		}
		time.Sleep(time.Minute)
	})
}
