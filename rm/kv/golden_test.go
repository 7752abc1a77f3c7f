package kv

import (
	"encoding/hex"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
)

// Stored keys lie where these hashes put them, so they must never change. The
// numbers are from another implementation of SHA-256.
func TestSlotsAreFixed(t *testing.T) {
	for key, want := range map[string]uint32{
		"alice": 175, "bob": 518, "order/17": 744, "ключ": 119,
		"{alice}": 175, "cart/{alice}/{bob}": 175, "}{alice}": 175, "{}x": 522, "a{b": 691,
	} {
		if got := fsm.Slot(key); got != want {
			t.Errorf("%q is in slot %d, want %d", key, got, want)
		}
	}
}

func add(key string, delta int64, floor *int64) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Add{Add: &api.Add{Key: key, Delta: delta, Min: floor}}}
}

func put(key, value string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Put{Put: &api.Put{Key: key, Content: &api.Put_Value{Value: value}}}}
}

// Names are stored with this hash.
func TestBodyHashIsFixed(t *testing.T) {
	hash := BodyHash([]*api.Operation{add("alice", -30, new(int64(0))), put("order/17", "two books"),
		{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: "a", After: "ab", Limit: 3}}},
		{Kind: &api.Operation_Check{Check: &api.Check{Key: "k", Test: &api.Check_Version{Version: "7"}}}}})
	if got, want := hex.EncodeToString(hash), "08e5fed7787888b2007f1248559e8c30"; got != want {
		t.Errorf("the hash is %s, want %s", got, want)
	}
}

func TestBodyHashTellsBodiesApart(t *testing.T) {
	emit := func(event *api.Event) []*api.Operation {
		return []*api.Operation{{Kind: &api.Operation_Emit{Emit: event}}}
	}
	seen := map[string]int{}
	for i, body := range [][]*api.Operation{
		{put("ab", "c")}, {put("a", "bc")}, {add("a", 0, nil)}, {add("a", 0, new(int64(0)))},
		{put("a", "1"), put("b", "2")}, {put("b", "2"), put("a", "1")},
		{{Kind: &api.Operation_Add{Add: &api.Add{Key: "a", Max: new(int64(0))}}}},
		emit(&api.Event{}), emit(&api.Event{Id: "a"}), emit(&api.Event{Aggregateid: "a"}), emit(&api.Event{Aggregatetype: "a"}),
		emit(&api.Event{Type: "a"}), emit(&api.Event{Payload: "a"}),
	} {
		if other, clash := seen[string(BodyHash(body))]; clash {
			t.Errorf("bodies %d and %d have one hash", other, i)
		}
		seen[string(BodyHash(body))] = i
		// An event with no id gets a new one at each send.
		if _, again := seen[string(BodyHash(body))]; !again {
			t.Errorf("body %d has another hash each time", i)
		}
	}
}
