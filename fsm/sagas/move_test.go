package sagas

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

func TestACopyOfAProgressIsWholeAndItsOwn(t *testing.T) {
	progress := &wire.SagaProgress{}
	fsmtest.Fill(progress)
	if got := copyOf(progress); !proto.Equal(got, progress) || got.GetSteps()[0] == progress.GetSteps()[0] {
		t.Errorf("the copy of %v is %v, or shares its steps", progress, got)
	}
}
