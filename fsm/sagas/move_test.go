package sagas

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/internal/wire"
)

// fill sets every field, so that one which is added later is set too.
func fill(m protoreflect.Message) {
	samples := map[protoreflect.Kind]protoreflect.Value{
		protoreflect.BoolKind: protoreflect.ValueOfBool(true), protoreflect.EnumKind: protoreflect.ValueOfEnum(1), protoreflect.StringKind: protoreflect.ValueOfString("x")}
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		n := field.Number()
		samples[protoreflect.Int32Kind], samples[protoreflect.Int64Kind] = protoreflect.ValueOfInt32(int32(n)), protoreflect.ValueOfInt64(int64(n))
		samples[protoreflect.Uint32Kind], samples[protoreflect.Uint64Kind] = protoreflect.ValueOfUint32(uint32(n)), protoreflect.ValueOfUint64(uint64(n))
		samples[protoreflect.Fixed64Kind] = samples[protoreflect.Uint64Kind]
		if field.IsList() {
			fill(m.Mutable(field).List().AppendMutable().Message())
		} else {
			m.Set(field, samples[field.Kind()])
		}
	}
}

func TestACopyOfAProgressIsWholeAndItsOwn(t *testing.T) {
	progress := &wire.SagaProgress{}
	fill(progress.ProtoReflect())
	if got := copyOf(progress); !proto.Equal(got, progress) || got.GetSteps()[0] == progress.GetSteps()[0] {
		t.Errorf("the copy of %v is %v, or shares its steps", progress, got)
	}
}
