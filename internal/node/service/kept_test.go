package service

import (
	"strings"
	"testing"

	"github.com/decree/decree/api"
)

func TestANameKeepsItsReadsOrSaysThatItHasNot(t *testing.T) {
	for size, dropped := range map[int]bool{api.MaxKeptReadBytes - 100: false, api.MaxKeptReadBytes: true} {
		got := kept(&api.Answer{Reads: []*api.Read{{Content: &api.Read_Value{Value: strings.Repeat("x", size)}}}, Reply: &api.Answer_Response{Response: "17"}})
		if got.GetReadsDropped() != dropped || (len(got.GetReads()) == 0) != dropped || got.GetResponse() != "17" {
			t.Errorf("of %d bytes it keeps %d reads and %q; dropped: %t", size, len(got.GetReads()), got.GetResponse(), got.GetReadsDropped())
		}
	}
}

func TestOnlyDeletesPassAFullCoordinator(t *testing.T) {
	ops := map[rune]*api.Operation{
		'd': {Kind: &api.Operation_Delete{Delete: &api.Delete{Key: "a"}}}, 'p': {Kind: &api.Operation_Put{Put: &api.Put{Key: "a"}}},
		'g': {Kind: &api.Operation_Get{Get: &api.Get{Key: "a"}}}, 'o': {Kind: &api.Operation_Get{Get: &api.Get{Key: "other"}}},
		's': {Kind: &api.Operation_Scan{Scan: &api.Scan{}}}, 'c': {Kind: &api.Operation_Check{Check: &api.Check{Key: "other"}}}}
	for letters, want := range map[string]bool{"d": true, "gd": true, "cd": true, "od": false, "sd": false, "dp": false, "c": false} {
		var list []*api.Operation
		for _, letter := range letters {
			list = append(list, ops[letter])
		}
		if frees(list) != want {
			t.Errorf("%s frees: %t", letters, !want)
		}
	}
}
