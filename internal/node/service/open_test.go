package service

import (
	"encoding/base64"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/txnmgr"
)

func TestAReceiptWithALongParticipantIsRefused(t *testing.T) {
	open := txnmgr.Open{ID: fsm.ID{Expires: 1}}
	for participant, valid := range map[string]bool{"shard-63": true, strings.Repeat("x", 8000): false} {
		receipt, err := proto.Marshal(&wire.Receipt{Attempt: open.ID.Wire(), Branches: []*wire.BranchVote{{Participant: participant}}})
		if err == nil {
			_, err = membersOf(open, []string{base64.RawURLEncoding.EncodeToString(receipt)})
		}
		if (err == nil) != valid {
			t.Errorf("a participant of %d bytes gave %v", len(participant), err)
		}
	}
}
