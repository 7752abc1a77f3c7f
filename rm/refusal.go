package rm

import (
	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// Weightiest picks the refusal that speaks for a whole attempt, or nil if there is none.
//
// A refusal that lies in the caller's operations ends the request, so it
// outweighs an obstacle that another attempt might get past. In an optimistic
// request it does not: those operations were computed from reads, and count
// only if every participant found its share of the reads still valid.
func Weightiest(refusals []*wire.Refusal, optimistic bool) *wire.Refusal {
	weight := func(refusal *wire.Refusal) int {
		obstacles := 0
		if optimistic {
			obstacles = 10
		}
		switch refusal.GetCause() {
		case api.Cause_stale_read:
			return 20
		case api.Cause_conflict:
			return obstacles + 2 // above the calls that were cut short because of it
		case api.Cause_unavailable, api.Cause_abandoned:
			return obstacles + 1
		default:
			return 5
		}
	}
	var chosen *wire.Refusal
	for _, refusal := range refusals {
		if refusal != nil && (chosen == nil || weight(refusal) > weight(chosen) ||
			weight(refusal) == weight(chosen) && refusal.GetOperation() < chosen.GetOperation()) {
			chosen = refusal
		}
	}
	return chosen
}
