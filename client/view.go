package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// keepAfter is within the least retention. Most snapshots are done with by then.
const keepAfter = time.Second

// pageKeys keeps a page of small values from taking a processor for so long that writers notice.
const pageKeys = 8192

var errNoTimestamp = invalid(errors.New("the timestamp is empty"))

// TakeSnapshot returns the timestamp of a state of the shards that has every transaction acknowledged
// so far, and none that begins later. It can be read for the cluster's snapshot-retention, 10 minutes by default.
func (c *Client) TakeSnapshot(ctx context.Context) (at string, _ error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	request := &api.TakeSnapshotRequest{}
	snapshot, err := send(ctx, c, false, api.DecreeClient.TakeSnapshot, request, &request.TimeoutMs)
	return snapshot.GetAt(), err
}

// KeepSnapshot starts a snapshot's retention again, and tells how long it will last from now.
// That adds 24 hours at most. View, Scan and Transact call it while they run.
func (c *Client) KeepSnapshot(ctx context.Context, at string) (time.Duration, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	request := &api.KeepSnapshotRequest{At: at}
	snapshot, err := send(ctx, c, false, api.DecreeClient.KeepSnapshot, request, &request.TimeoutMs)
	return time.Duration(snapshot.GetLifeMs()) * time.Millisecond, err
}

// keepAlive keeps a snapshot until the context ends, or stop is called. A read tells if that has failed.
func (c *Client) keepAlive(ctx context.Context, at string) (stop func()) {
	ctx, cancel := context.WithCancel(untraced(ctx))
	timer := time.AfterFunc(keepAfter, func() {
		// A shard that is down, or has dropped the snapshot, may be none that the reader needs. The others keep it all the same.
		for interval := keepAfter; ; {
			const tries = 3
			try, cancel := context.WithTimeout(ctx, max(interval, keepAfter))
			next := time.Now().Add(interval)
			if life, err := c.KeepSnapshot(try, at); err == nil {
				interval = max(life/tries, keepAfter/2)
				next = time.Now().Add(interval)
			}
			if cancel(); !pace.Pause(ctx, time.Until(next)) {
				return
			}
		}
	})
	return func() { timer.Stop(); cancel() }
}

// DoAt runs gets, scans and checks of values on the snapshot with a timestamp, such as a
// commit's [Result.At]. It takes no lock, and gives the same answer every time, or ErrSnapshotTooOld.
func (c *Client) DoAt(ctx context.Context, at string, ops ...Op) (Result, error) {
	if at == "" {
		return Result{}, errNoTimestamp
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	result, err := c.execute(ctx, &api.ExecuteRequest{Operations: operationsOf(ops), At: &at})
	if err == nil && result.At != at {
		return Result{}, &kindError{"the node runs the first release, which has no snapshots", []error{ErrWrongState}}
	}
	return result, err
}

// Scan yields the keys with a prefix in byte order, a page at a time. All pages are
// of one snapshot, which has every write to them that was acknowledged before the first.
func (c *Client) Scan(ctx context.Context, prefix string) iter.Seq2[Result, error] {
	return c.pages(ctx, "", prefix)
}

func (c *Client) page(ctx context.Context, at, prefix, after string) (Result, error) {
	scan := ScanPage(prefix, after, pageKeys)
	if at != "" {
		return c.DoAt(ctx, at, scan)
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return c.execute(ctx, &api.ExecuteRequest{Operations: operationsOf([]Op{scan}), Snapshot: after == ""})
}

// pages takes a snapshot unless it has one.
func (c *Client) pages(ctx context.Context, given, prefix string) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		for at, after := given, ""; ; {
			result, err := c.page(ctx, at, prefix, after)
			if at == "" && result.At != "" {
				at = result.At
				defer c.keepAlive(ctx, at)()
			}
			if !yield(result, err) || err != nil || result.Pages[0].Next == "" {
				return
			}
			after = result.Pages[0].Next
		}
	}
}

// View is one snapshot, for as long as the function that got it runs. Each read has
// the client's time-out, unless the context has a deadline. It is safe for concurrent use.
type View struct {
	ctx    context.Context
	client *Client
	at     string
	conns  map[string]Conn // by resource
}

// View runs fn once, on a snapshot of the shards that it takes and keeps alive. Its reads take no lock, and abort no writer.
func (c *Client) View(ctx context.Context, fn func(*View) error) error {
	at, err := c.TakeSnapshot(ctx)
	if err != nil {
		return err
	}
	return c.ViewAt(ctx, at, fn)
}

// ViewAt is View on the snapshot with a timestamp.
func (c *Client) ViewAt(ctx context.Context, at string, fn func(*View) error) error {
	if at == "" {
		return errNoTimestamp
	}
	defer c.keepAlive(ctx, at)()
	return fn(&View{ctx: ctx, client: c, at: at})
}

// At is the snapshot's timestamp.
func (v *View) At() string { return v.at }

// Do is [Client.DoAt].
func (v *View) Do(ops ...Op) (Result, error) { return v.client.DoAt(v.ctx, v.at, ops...) }

// Get reads a key.
func (v *View) Get(key string) (Read, error) {
	result, err := v.Do(Get(key))
	if err != nil {
		return Read{}, err
	}
	return result.Reads[0], nil
}

// Scan yields the keys with a prefix in byte order, a page at a time.
func (v *View) Scan(prefix string) iter.Seq2[Result, error] {
	return v.client.pages(v.ctx, v.at, prefix)
}
