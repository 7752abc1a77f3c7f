package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestValuesHoldAnyBytes(t *testing.T) {
	const value = "\x00\xff\xfe not UTF-8"
	shared.Do(t, client.Put("binary", value))
	shared.Do(t, client.CheckEquals("binary", value))
	shared.Expect(t, "binary", value)
}

func TestRequestsPastALimitAreRefused(t *testing.T) {
	mebibyte := strings.Repeat("v", api.MaxValueBytes)
	for want, ops := range map[string][]client.Op{
		"the request has no operations":                  nil,
		"operation 1: it is none of":                     {{}},
		"operation 2: the key has 4097 bytes":            {client.Put("limit", "1"), client.Get(strings.Repeat("k", 4097))},
		"operation 1: the key is not UTF-8":              {client.Put("\xff", "1")},
		"operation 1: the value has 1048577 bytes":       {client.Put("limit", mebibyte+"v")},
		"10001 operations; the limit is 10000":           slices.Repeat([]client.Op{client.Add("limit", 1)}, 10_001),
		"operation 8: the request passes the limit of 8": slices.Repeat([]client.Op{client.Put("limit", mebibyte)}, 8),
		"operation 257: the request passes the limit":    slices.Repeat([]client.Op{client.Scan("limit")}, 257),
	} {
		if _, err := shared.Client.Do(t.Context(), ops...); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	shared.Expect(t, "limit", "")
}

func TestTheLargestRequestsCommitAndArePaged(t *testing.T) {
	var puts, gets []client.Op
	for i := range 3 * api.MaxOperations {
		key := fmt.Sprintf("big/%05d", i)
		puts, gets = append(puts, client.Put(key, strings.Repeat(key, 80))), append(gets, client.Get(key))
	}
	for batch := range slices.Chunk(puts, api.MaxOperations) {
		shared.Do(t, batch...)
	}
	pages, next := 0, 0
	for page, err := range shared.Client.Scan(t.Context(), "big/") {
		must(t, err)
		pages++
		for _, read := range page.Reads {
			if key := fmt.Sprintf("big/%05d", next); read.Key != key || read.Value != strings.Repeat(key, 80) {
				t.Fatalf("got %s, want %s", read.Key, key)
			}
			next++
		}
	}
	if pages != 4 || next != len(gets) {
		t.Errorf("got %d keys in %d pages, want %d in 4", next, pages, len(gets))
	}
	if page := shared.Do(t, client.Scan("big/")); len(page.Reads) != api.MaxPageBytes/(81*9+48) || page.Pages[0].Next == "" {
		t.Errorf("a page with no limit has %d keys", len(page.Reads))
	}

	// Neither shard's reads pass the limit alone.
	mebibyte := strings.Repeat("v", api.MaxValueBytes)
	shared.Do(t, client.Put("{alice}huge", mebibyte), client.Put("{bob}huge", mebibyte))
	ops := append(slices.Repeat([]client.Op{client.Get("{alice}huge"), client.Get("{bob}huge")}, 9), client.Put("unread", "1"))
	if result, err := shared.Client.Do(t.Context(), ops...); !errors.Is(err, client.ErrAborted) || result.Cause != api.Cause_too_large {
		t.Errorf("18 MiB of reads ended with %v", err)
	}
	shared.Expect(t, "unread", "")
}

func TestReadsOfManyShardsAddUpUnderAnyLoad(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var writers errgroup.Group
	for writer := range 16 {
		writers.Go(func() error {
			for n := 0; ctx.Err() == nil; n++ {
				from, to := fmt.Sprint("sum/", writer%8), fmt.Sprint("sum/", n%8)
				if _, err := shared.Client.Do(t.Context(), client.Add(from, -1), client.Add(to, 1)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for moving := 0; moving < 30 && !t.Failed(); {
		total, reads := 0, shared.Do(t, client.Scan("sum/")).Reads
		for _, read := range reads {
			total += number(read)
		}
		if total != 0 {
			t.Errorf("the total is %d", total)
		}
		if len(reads) == 8 {
			moving++
		}
	}
	stop()
	must(t, writers.Wait())
}

func TestFailOverAppliesOnce(t *testing.T) {
	c := clustertest.Start(t, 3)
	ops := []client.Op{client.Add("alice", -1), client.Add("bob", 1)}

	// The first node dies between the commit point and its answer.
	_, err := c.Nodes[0].CrashAt(t.Context(), faults.Decided)
	must(t, err)
	if result, err := clustertest.Connect(t, c.Nodes...).Do(t.Context(), ops...); err != nil || !result.Replayed {
		t.Fatalf("got %+v, %v; want a replayed commit", result, err)
	}
	c.Revive(t)

	// It is paused with the request in its socket, and handles it much later.
	through := clustertest.Connect(t, c.Nodes...)
	_, err = through.Do(t.Context(), ops...)
	must(t, err)
	c.Nodes[0].Signal(syscall.SIGSTOP)
	_, err = through.Do(t.Context(), ops...)
	must(t, err)
	c.Nodes[0].Signal(syscall.SIGCONT)
	c.Revive(t)
	c.Settle(t)
	c.Expect(t, "alice", "-3", "bob", "3")
}

func TestQuotaAndRetentionAreTheInitialSettings(t *testing.T) {
	c := clustertest.Start(t, 1, "--quota", "64KiB", "--name-retention", "1s")
	half := strings.Repeat("v", 40<<10)
	c.Do(t, client.Put("{alice}1", half))
	second := []client.Op{client.Put("{alice}2", half), client.Put("bob", "1")}
	if _, err := c.Client.Do(t.Context(), second...); !errors.Is(err, client.ErrFull) {
		t.Fatalf("got %v, want a full shard", err)
	}
	c.Expect(t, "bob", "")
	c.Do(t, client.Delete("{alice}1"))
	_, err := c.Client.DoNamed(t.Context(), "brief", second...)
	must(t, err)
	clustertest.Eventually(t, func() error {
		if _, err := c.Client.Outcome(t.Context(), "brief"); !errors.Is(err, client.ErrUnknown) {
			return errors.Join(errors.New("the name has not expired"), err)
		}
		return nil
	})
}
