package main

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// document returns a reference to the schema of what a message's own MarshalJSON writes.
// That is Go code, so its form is read off a sample in which every field is set.
func (all schemas) document(message protoreflect.MessageDescriptor) (object, error) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(message.FullName())
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(filled(kind.New()).Interface())
	if err != nil {
		return nil, err
	}
	var sample object
	if err := json.Unmarshal(text, &sample); err != nil {
		return nil, err
	}
	return all.sampled(message, sample)
}

func (all schemas) sampled(message protoreflect.MessageDescriptor, sample object) (object, error) {
	properties := object{}
	for key, value := range sample {
		field := message.Fields().ByName(protoreflect.Name(key))
		if field == nil {
			return nil, fmt.Errorf("the JSON of %s has %q, which is none of its fields", message.Name(), key)
		}
		schema, err := all.sampledField(field, value)
		if err != nil {
			return nil, err
		}
		properties[key] = described(schema, comment(field))
	}
	name := schemaName(message) + "Document"
	all[name] = described(object{"type": "object", "properties": properties}, comment(message))
	return ref("schemas", name), nil
}

func (all schemas) sampledField(field protoreflect.FieldDescriptor, sample any) (object, error) {
	switch sample := sample.(type) {
	case []any:
		items, err := all.sampledField(field, sample[0])
		return object{"type": "array", "items": items}, err
	case object:
		if field.IsMap() {
			values, err := all.sampledField(field.MapValue(), sample[sampleText])
			return object{"type": "object", "additionalProperties": values}, err
		}
		if field.Message() != nil {
			return all.sampled(field.Message(), sample)
		}
		return object{}, nil // JSON text has become a value, of any type
	case float64:
		return object{"type": "integer", "format": "int64"}, nil
	case bool:
		return object{"type": "boolean"}, nil
	default:
		return object{"type": "string"}, nil
	}
}

// sampleText is JSON, so that it shows which strings are written as values.
const sampleText = "{}"

func filled(message protoreflect.Message) protoreflect.Message {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.IsMap():
			entries := message.Mutable(field).Map()
			entries.Set(protoreflect.ValueOfString(sampleText).MapKey(), sampleValue(entries.NewValue()))
		case field.IsList():
			list := message.Mutable(field).List()
			list.Append(sampleValue(list.NewElement()))
		default:
			message.Set(field, sampleValue(message.NewField(field)))
		}
	}
	return message
}

// sampleValue returns a value of the same type that omitempty would keep.
func sampleValue(zero protoreflect.Value) protoreflect.Value {
	switch value := zero.Interface().(type) {
	case protoreflect.Message:
		return protoreflect.ValueOfMessage(filled(value))
	case string:
		return protoreflect.ValueOfString(sampleText)
	case bool:
		return protoreflect.ValueOfBool(true)
	case int32:
		return protoreflect.ValueOfInt32(1)
	case int64:
		return protoreflect.ValueOfInt64(1)
	case uint32:
		return protoreflect.ValueOfUint32(1)
	case uint64:
		return protoreflect.ValueOfUint64(1)
	default:
		return zero
	}
}
