package budget

import (
	"bytes"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
)

func TestWhoGetsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, hungUp := New(), false
		take := func(bytes int, fits bool) *Lease {
			t.Helper()
			cancelled := false
			l := b.Lease(func() { cancelled = true })
			if err := l.Resize(bytes); (err == nil) != fits || cancelled == fits {
				t.Fatalf("%d bytes beside %d: %v, and cancelled: %t", bytes, b.Used(), err, cancelled)
			}
			return l
		}
		huge := take(2*Bytes, true) // it is alone
		take(smallBytes+1, false)
		take(smallBytes, true).Close()
		huge.Close()

		working, unread := take(Bytes/4, true), take(Bytes/2, true)
		unread.Await(b.Caller(func() { hungUp = true }))
		take(Bytes/8, false)
		time.Sleep(stalledAfter)
		take(Bytes/8, true).Close()
		if synctest.Wait(); !hungUp || unread.Grow(1) == nil {
			t.Error("the stalled caller goes on")
		}
		take(Bytes*3/4, false) // a call that waits for the node keeps its room
		unread.Close()
		if working.Close(); b.Used() != 0 {
			t.Errorf("%d bytes are left", b.Used())
		}
	})
}

func TestLargeResultsLeaveHalfOfTheProcessors(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		b := New()
		var built, refused atomic.Int32
		for range 2 + longQueue + 1 {
			go func() {
				if _, err := b.Lease(func() {}).Build(t.Context()); err == nil {
					built.Add(1)
				} else if errors.Is(err, ErrFull) {
					refused.Add(1)
				}
			}()
			time.Sleep(time.Millisecond)
		}
		time.Sleep(5 * turnWait)
		if built.Load() != 2 || refused.Load() != 1 {
			t.Errorf("on four processors %d build, and %d are refused; want 2, and the 1 that makes the queue long", built.Load(), refused.Load())
		}
	})
}

func TestTheLargestRequestsPass(t *testing.T) {
	request := &api.ExecuteRequest{}
	for range api.MaxOperations {
		add := &api.Add{Key: strings.Repeat(`\",[{`, 100), Delta: 1, Min: new(int64(1)), Max: new(int64(2))}
		request.Operations = append(request.Operations, &api.Operation{Kind: &api.Operation_Add{Add: add}})
	}
	binary, _ := proto.Marshal(request)
	if cost, err := OfProto(binary, request.ProtoReflect().Descriptor()); err != nil || cost > Bytes/4 {
		t.Errorf("as protobuf it costs %d: %v", cost, err)
	}
	text, _ := protojson.Marshal(request)
	if cost, err := OfJSON(text); err != nil || cost > Bytes/4 {
		t.Errorf("as JSON it costs %d: %v", cost, err)
	}
	if length := AsJSON(request.ProtoReflect()); length < len(text) {
		t.Errorf("its JSON has %d bytes, not %d", len(text), length)
	}
}

func TestNestedGroupsAreRefused(t *testing.T) {
	const startGroup = 15<<3 | 3
	if _, err := OfProto(bytes.Repeat([]byte{startGroup}, 5000), (&api.ExecuteRequest{}).ProtoReflect().Descriptor()); err == nil {
		t.Error("they pass")
	}
}
