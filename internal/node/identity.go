package node

import (
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// An identity's first field is a checksum of the bytes behind it. The first release passes over that, and writes none.
var sealedIdentity = regexp.MustCompile(`^\{"checksum": "[0-9a-f]{8}",`)

func sealIdentity(rest []byte) []byte {
	return fmt.Appendf(nil, `{"checksum": "%08x",%s`, crc32.Checksum(rest, crc32.MakeTable(crc32.Castagnoli)), rest)
}

func encodeIdentity(identity *wire.Identity) ([]byte, error) {
	// The format follows the feature level, so that an older release opens the directory for just as long as it can.
	identity.Format = max(roster.Level(identity.GetRoster()), identity.GetClusterConfig().GetPlan().GetFeatures(), identity.GetRestored().GetFeatures())
	data, err := protojson.MarshalOptions{Multiline: true}.Marshal(identity)
	if err != nil {
		return nil, err
	}
	return sealIdentity(data[1:]), nil
}

// readIdentity returns fs.ErrNotExist as it is.
func readIdentity(path string) (*wire.Identity, error) {
	data, err := replica.ReadUncached(path)
	if err != nil {
		return nil, err
	}
	damaged := func(cause error) error { return fmt.Errorf("%s is %w: %w", path, replica.ErrDamaged, cause) }
	seal := len(sealedIdentity.Find(data))
	if seal > 0 {
		if string(data) != string(sealIdentity(data[seal:])) {
			return nil, damaged(errors.New("its checksum does not match"))
		}
		data = append([]byte{'{'}, data[seal:]...)
	}
	// Unknown fields pass at first, so that a newer format is called that.
	var identity wire.Identity
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &identity) == nil && identity.GetFormat() > fsm.Features {
		return nil, fmt.Errorf("%s has format %d, and this version of Decree reads up to %d; run a newer one", path, identity.GetFormat(), fsm.Features)
	}
	switch err := protojson.Unmarshal(data, &identity); {
	case err != nil:
		return nil, damaged(err)
	case seal == 0 && identity.GetFormat() > fsm.Level1:
		return nil, damaged(errors.New("it has no checksum"))
	case identity.GetDirectory() == "" || identity.GetBootstrapped() && !wellFormed(&identity):
		return nil, damaged(errors.New("fields are missing"))
	default:
		return &identity, nil
	}
}

func wellFormed(identity *wire.Identity) bool {
	shards, r := len(identity.GetClusterConfig().GetPlan().GetShards()), identity.GetRoster()
	if l := r.GetLayout(); l != nil {
		return len(r.GetGroups()) == int(l.GetDeciders())+len(l.GetShards())
	}
	return shards > 0 && len(r.GetGroups()) == 1+shards
}
