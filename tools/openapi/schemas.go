package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// schemas collects the messages and enums that the routes reach, by name.
type schemas map[string]object

func schemaName(d protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(d.FullName()), string(d.ParentFile().Package())+".")
}

// message returns a reference to the schema of protobuf's JSON.
func (all schemas) message(message protoreflect.MessageDescriptor) object {
	name := schemaName(message)
	if all[name] == nil {
		properties := object{}
		all[name] = described(object{"type": "object", "properties": properties}, comment(message))
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			properties[string(field.Name())] = described(all.field(field), fieldComment(field))
		}
	}
	return ref("schemas", name)
}

func (all schemas) field(field protoreflect.FieldDescriptor) object {
	switch {
	case field.IsMap():
		return object{"type": "object", "additionalProperties": all.value(field.MapValue())}
	case field.IsList():
		return object{"type": "array", "items": all.value(field)}
	default:
		return all.value(field)
	}
}

func (all schemas) value(field protoreflect.FieldDescriptor) object {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return all.message(field.Message())
	case protoreflect.EnumKind:
		return all.enum(field.Enum())
	case protoreflect.BoolKind:
		return object{"type": "boolean"}
	case protoreflect.StringKind:
		return object{"type": "string"}
	case protoreflect.BytesKind:
		return object{"type": "string", "format": "byte"}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return object{"type": "number"}
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		return object{"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"}
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return object{"type": "string", "format": "uint64", "pattern": "^[0-9]+$"}
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return object{"type": "integer", "format": "int64", "minimum": 0} // generators know no uint32
	default:
		return object{"type": "integer", "format": "int32"}
	}
}

func (all schemas) enum(enum protoreflect.EnumDescriptor) object {
	var names []protoreflect.Name
	lines := []string{comment(enum), ""}
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		names = append(names, value.Name())
		if meaning := comment(value); meaning != "" {
			lines = append(lines, fmt.Sprintf("- `%s`: %s", value.Name(), meaning))
		}
	}
	all[schemaName(enum)] = described(object{"type": "string", "enum": names}, strings.Join(lines, "\n"))
	return ref("schemas", schemaName(enum))
}

func comment(d protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments), " ")
}

// fieldComment tells of a oneof in words, since generators make poor code of JSON Schema's.
func fieldComment(field protoreflect.FieldDescriptor) string {
	oneof := field.ContainingOneof()
	if oneof == nil || oneof.IsSynthetic() {
		return comment(field)
	}
	var names []string
	for i := range oneof.Fields().Len() {
		names = append(names, string(oneof.Fields().Get(i).Name()))
	}
	return strings.Join(strings.Fields(fmt.Sprintf("%s %s At most one of: %s.", comment(field), comment(oneof), strings.Join(names, ", "))), " ")
}

func described(o object, text string) object {
	if text = strings.TrimSpace(text); text != "" {
		o["description"] = text
	}
	return o
}
