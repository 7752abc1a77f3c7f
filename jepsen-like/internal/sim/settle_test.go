package sim

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/wire"
)

// Otherwise a saga could start after the calm phase has seen all sagas end.
func TestTheCalmWaitsForACommandWhoseCallerHasLeft(t *testing.T) {
	command := &wire.Command{}
	for name, send := range map[string]func(context.Context, *cluster) error{
		"a call": func(ctx context.Context, c *cluster) error {
			_, err := (&link{c, c.nodes[0].process, c.nodes[0]}).Call(ctx, &wire.Call{Group: c.groups[0].name, Kind: &wire.Call_Command{Command: command}})
			return err
		},
		"an entry": func(ctx context.Context, c *cluster) error {
			return c.groups[0].assignments[0].member.round(ctx, nil, &entry{command: command})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &dice{seed: 1, rolled: map[uint64]uint64{}}
				c := newCluster(d, d.roll("run", nil), plain, false)
				c.locked(func() { c.weather = fair })
				left, leave := context.WithCancel(t.Context())
				leave()
				if err := send(left, c); err == nil {
					t.Error("the caller has an answer")
				}
				c.locked(func() {
					if c.stragglers != 1 {
						t.Errorf("%d stragglers are counted, want 1", c.stragglers)
					}
				})
				c.expect(drainLimit, "every call ends", func() bool { return c.stragglers == 0 })
				c.locked(func() {
					for _, problem := range c.problems {
						t.Error(problem)
					}
					for _, n := range c.nodes {
						c.crash(n)
					}
				})
				time.Sleep(time.Hour)
			})
		})
	}
}
