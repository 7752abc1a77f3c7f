package client_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func number(read client.Read) int {
	n, _ := strconv.Atoi(read.Value) // 0 if missing
	return n
}

func TestTransactLosesNoUpdate(t *testing.T) {
	var workers errgroup.Group
	for range 8 {
		workers.Go(func() error {
			for range 10 {
				if err := shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
					reads, err := tx.GetAll("{alice}count", "{bob}count")
					for _, read := range reads {
						tx.Put(read.Key, strconv.Itoa(number(read)+1))
					}
					return err
				}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, workers.Wait())
	shared.Expect(t, "{alice}count", "80", "{bob}count", "80")
}

func TestTransactSeesItsOwnWrites(t *testing.T) {
	shared.Do(t, client.Put("own/a", "1"), client.Put("own/b", "2"), client.Put("own/c", "3"))
	var seen string
	must(t, shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
		tx.Apply(client.Add("own/a", 10), client.Put("own/d", "4"), client.Add("own/d", 1), client.Add("own/e", -1))
		tx.Delete("own/b")
		a, err := tx.Get("own/a")
		all, scanErr := tx.Scan("own/")
		seen = a.Value
		for _, read := range all {
			seen += " " + read.Key + "=" + read.Value
		}
		return errors.Join(err, scanErr)
	}))
	if want := "11 own/a=11 own/c=3 own/d=5 own/e=-1"; seen != want {
		t.Errorf("it saw %q, want %q", seen, want)
	}
	shared.Expect(t, "own/a", "11", "own/b", "", "own/d", "5", "own/e", "-1")
}

func TestTransactSeesOneSnapshotAndDropsAnErrorFromAnOldOne(t *testing.T) {
	errOld, errReal := errors.New("the two are missing"), errors.New("a real refusal")
	runs := 0
	err := shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
		left, err := tx.Get("{alice}torn")
		if runs++; runs == 1 {
			shared.Do(t, client.Put("{alice}torn", "1"), client.Put("{bob}torn", "1"))
		}
		right, rightErr := tx.Get("{bob}torn")
		if left.Value != right.Value || errors.Join(err, rightErr) != nil {
			t.Errorf("it sees %q, %v and %q, %v", left.Value, err, right.Value, rightErr)
		}
		if !right.Found {
			return errOld
		}
		tx.Put("{bob}torn", "never")
		return errReal
	})
	if !errors.Is(err, errReal) || runs != 2 {
		t.Errorf("got %v after %d runs, want the real refusal after 2", err, runs)
	}
	shared.Expect(t, "{bob}torn", "1")
}

// The amount comes from a read on one shard, and the add that it breaks is on another.
func TestAFailedCheckOnStaleReadsDoesNotUseTheNameUp(t *testing.T) {
	shared.Do(t, client.Put("{alice}price", "500"), client.Put("{bob}purse", "100"))
	runs := 0
	_, err := shared.Client.TransactNamed(t.Context(), t.Name(), func(tx *client.Tx) error {
		price, err := tx.Get("{alice}price")
		if runs++; runs == 1 {
			shared.Do(t, client.Put("{alice}price", "60"))
		}
		tx.Apply(client.Add("{bob}purse", -int64(number(price)), client.Min(0)))
		return err
	})
	must(t, err)
	shared.Expect(t, "{bob}purse", "40")
}

func TestNamedTransactReplaysThoughItsFunctionNowFails(t *testing.T) {
	place := func(tx *client.Tx) error {
		order, err := tx.Get("order/once")
		if order.Found {
			return errors.New("it exists")
		}
		tx.Put(order.Key, "placed")
		tx.Respond("placed")
		return err
	}
	// Another call commits after this one has found the name free.
	result, err := shared.Client.TransactNamed(t.Context(), t.Name(), func(tx *client.Tx) error {
		if first, err := shared.Client.TransactNamed(t.Context(), t.Name(), place); err != nil || first.Replayed {
			t.Errorf("got %+v, %v; want a commit", first, err)
		}
		return place(tx)
	})
	if err != nil || !result.Replayed || result.Response != "placed" {
		t.Errorf("got %+v, %v; want a replay", result, err)
	}
}

func TestANameAppliesOnceAcrossTransactAndDo(t *testing.T) {
	do := func(name string) (client.Result, error) {
		return shared.Client.DoNamed(t.Context(), name, client.Add(name, 1))
	}
	transact := func(name string) (client.Result, error) {
		return shared.Client.TransactNamed(t.Context(), name, func(tx *client.Tx) error {
			tx.Apply(client.Add(name, 10))
			return nil
		})
	}
	for _, order := range []struct {
		first, later func(string) (client.Result, error)
		want         string
	}{{do, transact, "1"}, {transact, do, "10"}} {
		name := t.Name() + order.want
		_, err := order.first(name)
		must(t, err)
		if result, err := order.later(name); err != nil || !result.Replayed {
			t.Errorf("%s: got %+v, %v; want a replay", name, result, err)
		}
		shared.Expect(t, name, order.want)
	}
}

func TestTransactAdmitsNoPhantom(t *testing.T) {
	var workers errgroup.Group
	for guest := range 12 {
		workers.Go(func() error {
			return shared.Client.Transact(t.Context(), func(tx *client.Tx) error {
				taken, err := tx.Scan("room/")
				if len(taken) < 3 {
					tx.Put(fmt.Sprint("room/", guest), "taken")
				}
				return err
			})
		})
	}
	must(t, workers.Wait())
	if taken := shared.Do(t, client.Scan("room/")).Reads; len(taken) != 3 {
		t.Errorf("%d rooms are taken, of 3", len(taken))
	}
}

func TestAVersionCheckOfTheFunctionsOwnUsesTheNameUp(t *testing.T) {
	key := t.Name()
	read, err := shared.Client.Get(t.Context(), key)
	must(t, err)
	shared.Do(t, client.Put(key, "changed"))
	for _, ops := range [][]client.Op{{client.CheckVersion(key, read.Version), client.Put(key, "first")}, {client.Put(key, "second")}} {
		if _, err := shared.Client.TransactNamed(t.Context(), key, func(tx *client.Tx) error {
			_, err := tx.Get(key + "/other")
			tx.Apply(ops...)
			return err
		}); !errors.Is(err, client.ErrCheckFailed) {
			t.Errorf("got %v, want a failed check", err)
		}
	}
	shared.Expect(t, key, "changed")
}

func TestNamedTransactSaysWhatItsNameSays(t *testing.T) {
	shared.Do(t, client.Put("{alice}text", "no number"), client.Put("{alice}mebibyte", strings.Repeat("v", api.MaxValueBytes)))
	write := func(tx *client.Tx) error { tx.Put("named", "1"); return nil }
	for name, c := range map[string]struct {
		fn    func(*client.Tx) error
		alone api.Cause
	}{
		"a read that is refused": {func(tx *client.Tx) error {
			_, err := tx.GetAll(slices.Repeat([]string{"{alice}mebibyte"}, 20)...)
			return err
		}, api.Cause_too_large},
		"a read of a bad add": {func(tx *client.Tx) error {
			tx.Apply(client.Add("{alice}text", 1))
			_, first := tx.Get("{alice}text")
			_, _ = tx.Get("{alice}text")
			return first
		}, api.Cause_not_a_number},
		"nothing at all": {func(*client.Tx) error { return nil }, api.Cause_none},
	} {
		// Whichever comes first under a name, the other hears the same.
		for order, runs := range [][]func(*client.Tx) error{{c.fn, write}, {write, c.fn}} {
			want := []api.Cause{c.alone, api.Cause_none}[order]
			for i, fn := range runs {
				result, err := shared.Client.TransactNamed(t.Context(), fmt.Sprint(name, order), fn)
				if result.Cause != want || result.Replayed != (i == 1) || (err == nil) != (want == api.Cause_none) || len(result.Reads) > 0 {
					t.Errorf("%s, order %d, run %d: got %+v, %v; want the cause %v", name, order, i, result, err, want)
				}
			}
		}
	}
}
