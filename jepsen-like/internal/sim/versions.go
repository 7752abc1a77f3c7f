package sim

import (
	"fmt"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// checkVersions requires every way of looking at a key to show that the shard's last commit changed it.
// A client would have to read before that commit, validate after it, and meet no other change.
func checkVersions(s *shard.State, key string) error {
	now := s.Read(&wire.Read{}).GetVersion()
	for _, op := range []*wire.Op{
		{Kind: wire.Op_GET, Key: key},
		{Kind: wire.Op_SCAN, Key: key[:len(key)-1], Limit: 1 << 10, PageBytes: 1 << 20},
		{Kind: wire.Op_VERSION, Key: key, Version: now - 1},
		{Kind: wire.Op_SCAN_VERSION, Key: key[:len(key)-1], Version: now - 1},
	} {
		if shard.Everywhere(op) {
			op.Epoch = s.Slots().Holding.GetEpoch()
		}
		e := s.Read(&wire.Read{Ops: []*wire.Op{op}})
		noticed := e.GetRefusal() != nil
		if op.GetVersion() == 0 {
			noticed = e.GetNewest() == now
		}
		if !noticed && e.GetBlocked() == nil {
			return fmt.Errorf("serializable: %s has changed in version %d, and {%v} does not notice", key, now, op)
		}
	}
	return nil
}
