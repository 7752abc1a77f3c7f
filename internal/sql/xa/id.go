// Package xa is what the SDK and the nodes must agree on about SQL databases:
// how a branch is named and driven there, and how a database is recognized.
package xa

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
)

// prefix marks Decree's branches, and the version of their layout.
const prefix = "decree1:"

// AttemptBytes is the length of an attempt's id: its expiry, its nonce and its coordinator group.
const AttemptBytes = 8 + api.NonceBytes + 4

// ID names a branch in a database. Its text is made of checked parts only, and
// so needs no escaping.
//
//	gtrid  decree1:CLUSTER:ATTEMPT        57 bytes
//	bqual  RESOURCE:NUMBER                41 bytes at most
//
// PostgreSQL's gid is the two with a colon between.
type ID struct {
	Cluster  string
	Attempt  [AttemptBytes]byte
	Resource string
	Number   uint64
}

// Attempt lays an attempt's id out.
func Attempt(expires int64, nonce []byte, coordinator uint32) (attempt [AttemptBytes]byte) {
	binary.BigEndian.PutUint64(attempt[:], uint64(expires))
	copy(attempt[8:], nonce)
	binary.BigEndian.PutUint32(attempt[8+api.NonceBytes:], coordinator)
	return attempt
}

func (id ID) gtrid() string {
	return prefix + id.Cluster + ":" + base64.RawURLEncoding.EncodeToString(id.Attempt[:])
}

func (id ID) bqual() string { return fmt.Sprintf("%s:%x", id.Resource, id.Number) }

// Literal is the id as it stands in a statement.
func (id ID) Literal(database api.Database) string {
	if database == api.Database_mysql {
		return fmt.Sprintf("'%s','%s'", id.gtrid(), id.bqual())
	}
	return fmt.Sprintf("'%s:%s'", id.gtrid(), id.bqual())
}

// Parse reads a gid, or a gtrid and a bqual with a colon between. It reports
// false for anything that Literal would not have written.
func Parse(gid string) (ID, bool) {
	parts := strings.Split(gid, ":")
	if len(parts) != 5 || !ValidCluster(parts[1]) || CheckResourceName(parts[3]) != nil {
		return ID{}, false
	}
	id := ID{Cluster: parts[1], Resource: parts[3]}
	// A part that does not parse leaves an id whose text differs.
	attempt, _ := base64.RawURLEncoding.DecodeString(parts[2])
	copy(id.Attempt[:], attempt)
	id.Number, _ = strconv.ParseUint(parts[4], 16, 64)
	return id, id.gtrid()+":"+id.bqual() == gid
}

var (
	clusterID    = regexp.MustCompile(`^[0-9a-f]{16}$`)
	resourceName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,23}$`)
)

// ValidCluster reports whether text can be a cluster's id.
func ValidCluster(text string) bool { return clusterID.MatchString(text) }

// CheckResourceName holds a name to what fits an id, and keeps it apart from the groups' names.
func CheckResourceName(name string) error {
	if !resourceName.MatchString(name) {
		return fmt.Errorf("%.30q is no resource name: use up to 24 lower-case letters, digits, - and _, starting with a letter", name)
	}
	if name == "coordinator" || strings.HasPrefix(name, "shard-") {
		return fmt.Errorf("%q is the name of a group; give the resource another", name)
	}
	return nil
}
