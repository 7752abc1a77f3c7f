package xa

import (
	"math"
	"strings"
	"testing"

	"github.com/decree/decree/api"
)

var sample = ID{Cluster: "0123456789abcdef", Attempt: Attempt(5_000_000_000, []byte("twelve bytes"), 0), Resource: "orders", Number: 255}

// Branches that one version has prepared are finished by the next.
func TestTheLayoutIsPinned(t *testing.T) {
	const gtrid = "decree1:0123456789abcdef:AAAAASoF8gB0d2VsdmUgYnl0ZXMAAAAA"
	for database, want := range map[api.Database]string{
		api.Database_postgres: "'" + gtrid + ":orders:ff'",
		api.Database_mysql:    "'" + gtrid + "','orders:ff'",
	} {
		if got := sample.Literal(database); got != want {
			t.Errorf("in %v the id is %s, want %s", database, got, want)
		}
	}
	if got, ok := Parse(gtrid + ":orders:ff"); !ok || got != sample {
		t.Errorf("parsed %+v, %t", got, ok)
	}
}

func TestTheLongestIDFitsMySQL(t *testing.T) {
	id := sample
	id.Resource, id.Number = strings.Repeat("r", 24), math.MaxUint64
	if CheckResourceName(id.Resource) != nil || CheckResourceName(id.Resource+"r") == nil {
		t.Error("the longest name is not 24 bytes")
	}
	if len(id.gtrid()) > 64 || len(id.bqual()) > 64 {
		t.Errorf("the parts have %d and %d bytes", len(id.gtrid()), len(id.bqual()))
	}
}

// What parses goes back into a statement, so it must be exactly what Decree would have written.
func FuzzParse(f *testing.F) {
	good := sample.gtrid() + ":" + sample.bqual()
	for _, gid := range []string{good, "", "other", good + ":1", good + "'; DROP TABLE t; --", strings.Replace(good, ":ff", ":0FF", 1),
		strings.Replace(good, "orders", "ord'ers", 1), strings.Replace(good, "decree1", "decree2", 1), strings.Replace(good, "AAAAAS", "S", 1)} {
		f.Add(gid)
	}
	f.Fuzz(func(t *testing.T, gid string) {
		if id, ok := Parse(gid); ok && (id.Literal(api.Database_postgres) != "'"+gid+"'" || strings.ContainsAny(gid, `'\ `)) {
			t.Errorf("%q parses as %+v", gid, id)
		}
	})
}
