package sagas_test

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

func TestASagaThatThisBuildCannotReadIsNotRestored(t *testing.T) {
	for what, change := range map[string]func(*wire.SagaProgress){
		"": func(*wire.SagaProgress) {},
		"an unknown field": func(p *wire.SagaProgress) {
			p.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		},
		"an unknown phase":      func(p *wire.SagaProgress) { p.Phase = wire.SagaProgress_HELD + 1 },
		"an unknown state":      func(p *wire.SagaProgress) { p.Steps[0].State = wire.SagaProgress_Step_COMPENSATED + 1 },
		"a step past the last":  func(p *wire.SagaProgress) { p.Step = 2 },
		"a step before any":     func(p *wire.SagaProgress) { p.Step = -1 },
		"too few step outcomes": func(p *wire.SagaProgress) { p.Steps = p.Steps[:1] },
	} {
		p := &wire.SagaProgress{Steps: []*wire.SagaProgress_Step{{}, {}}}
		change(p)
		encoded, err := proto.Marshal(&wire.Saga{Start: &wire.SagaStart{Plan: planOf([]string{"call", "call"})}, Progress: p})
		if err != nil {
			t.Fatal(err)
		}
		if _, ok := sagas.Unpack(encoded); ok != (what == "") {
			t.Errorf("a saga with %q can be read: %v", what, ok)
		}
	}
}
