package fsmtest

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Fill sets every field, so that one which is added later is set too. No message may contain its own type.
func Fill(message proto.Message) {
	m := message.ProtoReflect()
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		switch field := fields.Get(i); {
		case field.IsMap():
			m.Mutable(field).Map().Set(sample(field.MapKey()).MapKey(), sample(field.MapValue()))
		case field.IsList() && field.Message() != nil:
			Fill(m.Mutable(field).List().AppendMutable().Message().Interface())
		case field.IsList():
			m.Mutable(field).List().Append(sample(field))
		case field.Message() != nil:
			Fill(m.Mutable(field).Message().Interface())
		default:
			m.Set(field, sample(field))
		}
	}
}

// sample differs from field to field, where the type allows.
func sample(field protoreflect.FieldDescriptor) protoreflect.Value {
	n := field.Number()
	return map[protoreflect.Kind]protoreflect.Value{
		protoreflect.BoolKind: protoreflect.ValueOfBool(true), protoreflect.EnumKind: protoreflect.ValueOfEnum(1),
		protoreflect.StringKind: protoreflect.ValueOfString(string(field.Name())), protoreflect.BytesKind: protoreflect.ValueOfBytes([]byte(field.Name())),
		protoreflect.Int32Kind: protoreflect.ValueOfInt32(int32(n)), protoreflect.Int64Kind: protoreflect.ValueOfInt64(int64(n)),
		protoreflect.Uint32Kind: protoreflect.ValueOfUint32(uint32(n)), protoreflect.Fixed32Kind: protoreflect.ValueOfUint32(uint32(n)),
		protoreflect.Uint64Kind: protoreflect.ValueOfUint64(uint64(n)), protoreflect.Fixed64Kind: protoreflect.ValueOfUint64(uint64(n)),
	}[field.Kind()]
}
