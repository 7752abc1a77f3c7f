package shard

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// model is a store with no concurrency at all.
type model map[string]string

// run returns the state after the operations and what they read, or nil if they refuse.
func (m model) run(ops []*wire.Op) (after model, reads []string) {
	after = maps.Clone(m)
	for _, op := range ops {
		value, found := after[op.GetKey()]
		switch op.GetKind() {
		case wire.Op_GET:
			reads = append(reads, op.GetKey()+"="+value)
		case wire.Op_SCAN:
			keys := slices.DeleteFunc(slices.Sorted(maps.Keys(after)), func(key string) bool {
				return !strings.HasPrefix(key, op.GetKey()) || key <= op.GetAfter()
			})
			for _, key := range keys[:min(len(keys), int(op.GetLimit()))] {
				reads = append(reads, key+"="+after[key])
			}
			if len(keys) > int(op.GetLimit()) {
				reads = append(reads, "more")
			}
		case wire.Op_PUT:
			after[op.GetKey()] = string(op.GetValue())
		case wire.Op_DELETE:
			delete(after, op.GetKey())
		case wire.Op_EXISTS:
			if !found {
				return nil, nil
			}
		case wire.Op_ADD:
			sum, isNumber := new(big.Int).SetString(map[bool]string{true: value, false: "0"}[found], 10)
			if !isNumber || !sum.Add(sum, big.NewInt(op.GetNumber())).IsInt64() ||
				op.Min != nil && sum.Int64() < op.GetMin() || op.Max != nil && sum.Int64() > op.GetMax() {
				return nil, nil
			}
			after[op.GetKey()] = sum.String()
		}
	}
	return after, reads
}

func readsIn(e *wire.Evaluation) (reads []string) {
	for _, found := range e.GetFound() {
		for _, it := range found.GetItems() {
			reads = append(reads, it.GetKey()+"="+string(it.GetValue()))
		}
		if found.GetMore() {
			reads = append(reads, "more")
		}
	}
	return reads
}

var (
	anyKey    = rapid.SampledFrom([]string{"a", "ab", "ac", "b"})
	anyNumber = rapid.OneOf(rapid.Int64Range(-3, 3), rapid.Int64Range(-3, 3),
		rapid.SampledFrom([]int64{math.MinInt64, math.MinInt64 + 2, math.MaxInt64 - 2, math.MaxInt64}))
	anyOp = rapid.Custom(func(t *rapid.T) *wire.Op {
		op := &wire.Op{Key: anyKey.Draw(t, "key"), Kind: rapid.SampledFrom([]wire.Op_Kind{wire.Op_ADD, wire.Op_ADD, wire.Op_ADD,
			wire.Op_ADD, wire.Op_GET, wire.Op_SCAN, wire.Op_PUT, wire.Op_DELETE, wire.Op_EXISTS}).Draw(t, "kind")}
		switch op.GetKind() {
		case wire.Op_ADD:
			op.Number = anyNumber.Draw(t, "delta")
			op.Min, op.Max = rapid.Ptr(anyNumber, true).Draw(t, "min"), rapid.Ptr(anyNumber, true).Draw(t, "max")
		case wire.Op_PUT:
			op.Value = []byte(rapid.SampledFrom([]string{"1", "2", "text"}).Draw(t, "value"))
		case wire.Op_SCAN:
			op.Key, op.After = op.GetKey()[:rapid.IntRange(0, 1).Draw(t, "prefix")], rapid.SampledFrom([]string{"", "a", "ab"}).Draw(t, "after")
			op.Limit, op.PageBytes = rapid.Uint32Range(1, 4).Draw(t, "limit"), 1<<20
		}
		return op
	})
)

// staged is a prepared branch, and what it read.
type staged struct {
	ops   []*wire.Op
	reads []string
}

// check fails unless each prepared branch would still read the same, and the shard has the model's keys.
func (m model) check(t *rapid.T, shard *State, prepared map[int64]staged) {
	for n, branch := range prepared {
		if after, reads := m.run(branch.ops); after == nil || !slices.Equal(reads, branch.reads) {
			t.Fatalf("branch %d read %v, but would now give %v with reads %v", n, branch.reads, after, reads)
		}
	}
	all := []*wire.Op{{Kind: wire.Op_SCAN, Limit: 9, PageBytes: 1 << 20}}
	if _, want := m.run(all); !slices.Equal(want, readsIn(shard.data.evaluate(all).evaluation())) {
		t.Fatalf("the shard's keys differ from %v", want)
	}
}

// TestEveryPreparedBranchCanCommitAsItVoted holds the shard to the model: each
// branch, run at the moment of its commit, must read what it read at Prepare.
func TestEveryPreparedBranchCanCommitAsItVoted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		twin, state, prepared, next := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20}), model{}, map[int64]staged{}, int64(0)
		start := func(t *rapid.T, command func(int64, []*wire.Op) *wire.Command) (staged, model) {
			ops := rapid.SliceOfN(anyOp, 1, 3).Draw(t, "ops")
			next++
			e := twin.Apply(command(next, ops)).GetEvaluation()
			after, reads := state.run(ops)
			if e.GetBlocked() != nil && len(prepared) > 0 {
				return staged{}, nil
			}
			if e.GetBlocked() != nil || (after == nil) != (e.GetRefusal() != nil) || !slices.Equal(reads, readsIn(e)) {
				t.Fatalf("the shard gave %v, and the model %v with reads %v", e, after, reads)
			}
			return staged{ops, reads}, after
		}
		t.Repeat(map[string]func(*rapid.T){
			"prepare": func(t *rapid.T) {
				if branch, after := start(t, prepareCommand); after != nil {
					prepared[next] = branch
				}
			},
			"execute": func(t *rapid.T) {
				if _, after := start(t, executeCommand); after != nil {
					state = after
				}
			},
			"finish": func(t *rapid.T) {
				if len(prepared) == 0 {
					t.Skip()
				}
				n, commit := rapid.SampledFrom(slices.Sorted(maps.Keys(prepared))).Draw(t, "branch"), rapid.Bool().Draw(t, "commit")
				twin.Apply(finishCommand(n, commit))
				if commit {
					state, _ = state.run(prepared[n].ops)
				}
				delete(prepared, n)
			},
			"": func(t *rapid.T) { state.check(t, twin.Machine, prepared) },
		})
	})
}

func TestOldVersionsStayStaleAfterTheirTombstonesAreGone(t *testing.T) {
	s := newStore(fsm.NewMemoryStore(), newLockTable(), &handover.Slots{})
	churn := func(key string) {
		s.commit([]*wire.Item{{Key: key}}, 0)
		s.commit([]*wire.Item{{Key: key, Missing: true}}, 0)
	}
	check := func(kind wire.Op_Kind, version uint64) *wire.Refusal {
		return s.evaluate([]*wire.Op{{Kind: kind, Key: "k", Version: version}}).refusal
	}
	before := s.version
	churn("k")
	for i := 0; s.tombstoneFloor == 0; i++ {
		churn(fmt.Sprint(strings.Repeat("x", 4000), i))
	}
	recent := s.version
	churn(strings.Repeat("y", 4096))
	for _, kind := range []wire.Op_Kind{wire.Op_VERSION, wire.Op_SCAN_VERSION} {
		if check(kind, before) == nil || check(kind, recent) != nil {
			t.Errorf("%v: the old version gives %v, and the recent one %v", kind, check(kind, before), check(kind, recent))
		}
	}
	if s.tombstoneBytes > maxTombstoneBytes {
		t.Errorf("the tombstones take %d bytes", s.tombstoneBytes)
	}
}
