package mysql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// gtids is a set of transactions: runs of numbers, by the server that gave them out.
type gtids map[string][]run

type run struct{ first, last uint64 }

// parseGTIDs reads MySQL's UUID:1-5:7, or MariaDB's DOMAIN-SERVER-5, which stands for all up to 5.
// It reports whether there was something to read, and it understood all of it.
func parseGTIDs(text string) (set gtids, whole bool) {
	set, whole = gtids{}, text != ""
	for entry := range strings.SplitSeq(text, ",") {
		parts := strings.Split(strings.TrimSpace(entry), ":")
		if len(parts) == 1 {
			var domain, server, last uint64
			_, err := fmt.Sscanf(parts[0], "%d-%d-%d", &domain, &server, &last)
			if whole = whole && err == nil; err == nil {
				origin := fmt.Sprint(domain, "-", server)
				set[origin] = append(set[origin], run{0, last})
			}
			continue
		}
		origin := parts[0]
		for _, part := range parts[1:] {
			from, to, _ := strings.Cut(part, "-")
			first, err := strconv.ParseUint(from, 10, 64)
			if err != nil { // a tag, to which the runs behind it belong
				origin = parts[0] + ":" + part
				continue
			}
			last, _ := strconv.ParseUint(to, 10, 64) // a run of one has none
			set[origin] = append(set[origin], run{first, max(first, last)})
		}
	}
	return set, whole && len(set) > 0
}

func (g gtids) include(other gtids) bool {
	for origin, runs := range other {
		for _, wanted := range runs {
			if !slices.ContainsFunc(g[origin], func(r run) bool { return r.first <= wanted.first && wanted.last <= r.last }) {
				return false
			}
		}
	}
	return true
}
