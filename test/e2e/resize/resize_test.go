package resize

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

const accounts, opening = 200, 1000

func account(i int) string { return fmt.Sprintf("account/%03d", i) }

func open(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	var ops []client.Op
	for i := range accounts {
		ops = append(ops, client.Put(account(i), strconv.Itoa(opening)))
	}
	c.Do(t, ops...)
}

func await(t *testing.T, c clustertest.Cluster, shards, deciders int) (list *api.Shards) {
	t.Helper()
	clustertest.Eventually(t, func() (err error) {
		list, err = c.Client.Shards(t.Context())
		withSlots := 0
		for _, each := range list.GetDeciders() {
			withSlots += min(1, int(each.GetSlots()))
		}
		if list.GetStale() || list.GetMoving() != "" || len(list.GetShards()) != shards || withSlots != deciders {
			return errors.Join(err, fmt.Errorf("not there yet: %v", list))
		}
		return nil
	})
	return list
}

func resize(t *testing.T, c clustertest.Cluster, shards int) {
	t.Helper()
	_, err := c.Client.Resize(t.Context(), uint32(shards))
	clustertest.Must(t, err)
	for _, each := range await(t, c, shards, 1).GetShards() {
		if share := 1024 / shards; int(each.GetSlots()) != share && int(each.GetSlots()) != share+1 {
			t.Errorf("one of %d shards has %d slots", shards, each.GetSlots())
		}
	}
}

func total(result client.Result) (sum int) {
	for _, read := range result.Reads {
		n, _ := strconv.Atoi(read.Value)
		sum += n
	}
	return sum
}

func whole(result client.Result, err error) error {
	if err == nil && (len(result.Reads) != accounts || total(result) != accounts*opening) {
		return fmt.Errorf("a scan finds %d in %d accounts", total(result), len(result.Reads))
	}
	return err
}

// bank has clients of every kind move money and count it, and fails the test if one hears an error. Stop checks that each transfer has applied once.
func bank(t *testing.T, c clustertest.Cluster) (stop func()) {
	t.Helper()
	ctx, running := t.Context(), make(chan struct{})
	var mu sync.Mutex
	var balances [accounts]int
	var names []string
	transfer := func(seed uint64, send func(name string, ops ...client.Op) error) func() error {
		random, count := rand.New(rand.NewPCG(seed, 0)), 0
		return func() error {
			from := random.IntN(accounts)
			to, name := (from+1+random.IntN(accounts-1))%accounts, fmt.Sprint(seed, "-", count)
			count++
			err := send(name, client.Add(account(from), -1), client.Add(account(to), 1))
			mu.Lock()
			defer mu.Unlock()
			if balances[from], balances[to] = balances[from]-1, balances[to]+1; seed > 0 {
				names = append(names, name)
			}
			return err
		}
	}
	var clients sync.WaitGroup
	for kind, step := range map[string]func() error{
		"unnamed": transfer(0, func(_ string, ops ...client.Op) error { _, err := c.Client.Do(ctx, ops...); return err }),
		"named":   transfer(1, func(name string, ops ...client.Op) error { _, err := c.Client.DoNamed(ctx, name, ops...); return err }),
		"open":    transfer(2, func(name string, ops ...client.Op) error { return span(ctx, c.Client, name, ops...) }),
		"snapshot": func() error {
			at, err := c.Client.TakeSnapshot(ctx)
			if err != nil {
				return err
			}
			return whole(c.Client.DoAt(ctx, at, client.Scan("account/")))
		},
	} {
		clients.Go(func() {
			for {
				if err := step(); err != nil {
					t.Errorf("%s: %v", kind, err)
					return
				}
				select {
				case <-running:
					return
				default:
				}
			}
		})
	}
	end := sync.OnceFunc(func() { close(running); clients.Wait() })
	t.Cleanup(end)
	return func() {
		t.Helper()
		end()
		for i, read := range c.Do(t, client.Scan("account/")).Reads {
			if read.Value != strconv.Itoa(opening+balances[i]) {
				t.Errorf("%s has %s, want %d", read.Key, read.Value, opening+balances[i])
			}
		}
		for i := 0; i < len(names); i += 1 + len(names)/200 {
			if _, err := c.Client.Outcome(ctx, names[i]); err != nil {
				t.Errorf("the name %s: %v", names[i], err)
			}
		}
	}
}

// span commits operations in a transaction that spans calls.
func span(ctx context.Context, c *client.Client, name string, ops ...client.Op) error {
	tx, err := c.Begin(ctx, client.BeginOptions{Name: name})
	if err != nil {
		return err
	}
	if _, err := tx.Prepare(ctx, ops...); err != nil {
		return err
	}
	_, err = tx.Commit(ctx)
	return err
}

func TestNoClientFailsWhileShardsAndDecidingGroupsComeAndGo(t *testing.T) {
	c := clustertest.Start(t, 3)
	open(t, c)
	c.Do(t, client.Put("gone", "once"))
	before, err := c.Client.TakeSnapshot(t.Context())
	clustertest.Must(t, err)
	c.Do(t, client.Delete("gone"))

	stop := bank(t, c)
	for _, shards := range []int{7, 2, 3} {
		resize(t, c, shards)
	}
	for _, deciders := range []int{3, 1, 2} {
		_, err := c.Client.SetConfig(t.Context(), "deciding-groups", strconv.Itoa(deciders))
		clustertest.Must(t, err)
		await(t, c, 3, deciders)
	}
	stop()

	past, err := c.Client.DoAt(t.Context(), before, client.Scan(""))
	clustertest.Must(t, err)
	if len(past.Reads) != accounts+1 {
		t.Errorf("the snapshot from before has %d keys", len(past.Reads))
	}
	for _, read := range past.Reads {
		if read.Value != strconv.Itoa(opening) && (read.Key != "gone" || read.Value != "once") {
			t.Errorf("the snapshot from before has %s = %s", read.Key, read.Value)
		}
	}
	c.Settle(t)
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
}
