package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// busyBank has accounts under a prefix that add up to 0, with transfers between them until the test ends. None of those may fail.
func busyBank(t *testing.T, accounts int) (prefix string, account func(int) string, transfers *atomic.Int64) {
	t.Helper()
	prefix, transfers = t.Name()+"/", new(atomic.Int64)
	account = func(i int) string { return fmt.Sprintf("%s%04d", prefix, i) }
	var opening []client.Op
	for i := range accounts {
		opening = append(opening, client.Put(account(i), "0"))
	}
	shared.Do(t, opening...)
	var writers errgroup.Group
	for seed := range uint64(8) {
		writers.Go(func() error {
			for random := rand.New(rand.NewPCG(seed, 0)); t.Context().Err() == nil; transfers.Add(1) {
				if _, err := shared.Client.Do(context.Background(), client.Add(account(random.IntN(accounts)), -1), client.Add(account(random.IntN(accounts)), 1)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	t.Cleanup(func() { must(t, writers.Wait()) })
	return prefix, account, transfers
}

func sum(reads []client.Read) (total int) {
	for _, read := range reads {
		total += number(read)
	}
	return total
}

func TestThePagesOfAScanAddUpUnderTransfers(t *testing.T) {
	prefix, account, transfers := busyBank(t, 40)
	for i := range 20 { // enough for three pages
		shared.Do(t, client.Put(account(2*i)+"/padding", strings.Repeat("x", api.MaxValueBytes-1)))
	}
	for range 3 {
		var reads []client.Read
		pages := 0
		for page, err := range shared.Client.Scan(t.Context(), prefix) {
			must(t, err)
			reads, pages = append(reads, page.Reads...), pages+1
			for seen := transfers.Load(); transfers.Load() < seen+20 && !t.Failed(); {
				shared.Do(t, client.Add(account(0), -1), client.Add(account(39), 1))
			}
		}
		if sum(reads) != 0 || len(reads) != 60 || pages < 3 {
			t.Fatalf("%d pages have %d in %d keys", pages, sum(reads), len(reads))
		}
	}
}

func TestAViewIsOneStateAndHasWhatWasAcknowledged(t *testing.T) {
	_, account, _ := busyBank(t, 10)
	for round := range 20 {
		shared.Do(t, client.Put("{alice}round", strconv.Itoa(round)), client.Put("{bob}round", strconv.Itoa(round)))
		must(t, shared.Client.View(t.Context(), func(v *client.View) error {
			shared.Do(t, client.Put("{alice}round", "later"))
			var reads []client.Read
			for i := range 10 {
				read, err := v.Get(account(i))
				must(t, err)
				reads = append(reads, read)
			}
			if sum(reads) != 0 {
				t.Errorf("the accounts hold %d", sum(reads))
			}
			_, err := v.Do(client.CheckEquals("{alice}round", strconv.Itoa(round)), client.CheckEquals("{bob}round", strconv.Itoa(round)))
			return err
		}))
	}
}

func TestACommitsTimestampReadsThePastAndChecksThePresent(t *testing.T) {
	key, ctx := t.Name(), t.Context()
	first, err := shared.Client.DoNamed(ctx, key, client.Put(key, "1"))
	must(t, err)
	second := shared.Do(t, client.Put(key, "2"))
	replay, err := shared.Client.DoNamed(ctx, key, client.Put(key, "1"))
	shared.Settle(t) // a replay may prepare its write, which counts as outdating until it has rolled back
	if must(t, err); first.At == "" || replay.At != first.At || second.At <= first.At {
		t.Fatalf("the timestamps are %q, %q in the replay, and then %q", first.At, replay.At, second.At)
	}
	for value, at := range map[string]string{"1": first.At, "2": second.At} {
		past, err := shared.Client.DoAt(ctx, at, client.Get(key), client.Scan(key))
		if must(t, err); past.Reads[0].Value != value || past.Reads[1].Value != value || past.Outdated != (value == "1") {
			t.Errorf("at the commit of %s it reads %+v", value, past)
		}
		for _, check := range []client.Op{client.CheckVersion(key, past.Reads[0].Version), client.CheckScanVersion(key, past.Pages[0].Version)} {
			if _, err := shared.Client.Do(ctx, check, client.Put("checked", value)); errors.Is(err, client.ErrCheckFailed) != (value == "1") {
				t.Errorf("a check against the commit of %s gives %v", value, err)
			}
		}
	}
	for at, op := range map[string]client.Op{"": client.Get(key), "7": client.Get(key), first.At: client.Put(key, "3"), second.At: client.CheckVersion(key, first.At)} {
		if _, err := shared.Client.DoAt(ctx, at, op); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("at %q: got %v, want an invalid request", at, err)
		}
	}
}

func TestALargeTransactFinishesUnderTransfers(t *testing.T) {
	const accounts = 200
	prefix, account, _ := busyBank(t, accounts)
	for name, read := range map[string]func(*client.Tx) ([]client.Read, error){
		"a scan": func(tx *client.Tx) ([]client.Read, error) { return tx.Scan(prefix) },
		"gets": func(tx *client.Tx) (reads []client.Read, _ error) {
			for i := range accounts {
				read, err := tx.Get(account(i))
				if reads = append(reads, read); err != nil {
					return nil, err
				}
			}
			return reads, nil
		},
	} {
		runs := 0
		must(t, shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
			reads, err := read(tx)
			if runs++; sum(reads) != 0 {
				t.Errorf("%s: run %d sees %d", name, runs, sum(reads))
			}
			for _, read := range reads {
				tx.Put(read.Key, strconv.Itoa(-number(read)))
			}
			return err
		}))
		t.Logf("%s: %d runs", name, runs)
	}
}

// The first read's shard knows nothing of the write to the second's.
func TestTransactMovesItsSnapshotPastAnUnrelatedWrite(t *testing.T) {
	runs := 0
	must(t, shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
		_, err := tx.Get("{alice}moved")
		shared.Do(t, client.Add("{bob}moved", 1))
		read, readErr := tx.Get("{bob}moved")
		runs++
		tx.Put("{alice}moved", read.Value)
		return errors.Join(err, readErr)
	}))
	if shared.Expect(t, "{alice}moved", "1"); runs != 1 {
		t.Errorf("it has run %d times", runs)
	}
}

// together runs a function twice, and has both first runs read before either commits.
func together(t *testing.T, isolation client.Isolation, fn func(tx *client.Tx, me int) error) {
	t.Helper()
	var both errgroup.Group
	var read sync.WaitGroup
	read.Add(2)
	for me := range 2 {
		meet := sync.OnceFunc(func() { read.Done(); read.Wait() })
		both.Go(func() error {
			_, err := shared.Client.TransactWith(t.Context(), client.TransactOptions{Isolation: isolation}, func(tx *client.Tx) error {
				defer meet()
				return fn(tx, me)
			})
			return err
		})
	}
	must(t, both.Wait())
}

func TestSnapshotIsolationAllowsWriteSkewAndLosesNoUpdate(t *testing.T) {
	keys := []string{"{alice}on-call", "{bob}on-call"}
	for isolation, left := range map[client.Isolation]int{client.Serializable: 1, client.SnapshotIsolation: 0} {
		shared.Do(t, client.Put(keys[0], "1"), client.Put(keys[1], "1"), client.Delete("updated"), client.Put("added", "1"))
		together(t, isolation, func(tx *client.Tx, me int) error {
			rota, err := tx.GetAll(keys...)
			if sum(rota) == 2 {
				tx.Delete(keys[me])
			}
			return err
		})
		if got := sum(shared.Do(t, client.Get(keys[0]), client.Get(keys[1])).Reads); got != left {
			t.Errorf("isolation %d leaves %d on call", isolation, got)
		}
		together(t, isolation, func(tx *client.Tx, _ int) error {
			read, err := tx.Get("updated")
			tx.Put(read.Key, strconv.Itoa(number(read)+1))
			return err
		})
		together(t, isolation, func(tx *client.Tx, _ int) error {
			read, err := tx.Get("added")
			tx.Apply(client.Add(read.Key, int64(number(read))))
			return err
		})
		shared.Expect(t, "updated", "2", "added", "4")
	}
}
