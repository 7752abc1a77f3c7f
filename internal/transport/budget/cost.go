package budget

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/api"
)

// A message's cost is not its length: two bytes can stand for a struct of a hundred.
// So fields are counted, without allocating, before anything is decoded.
const (
	// Slight is the length up to which a message costs no more than any call does.
	Slight = 1 << 10
	// copies of a request's data exist on its way through a log: decoded, as operations, as a command, as an entry, and as applied.
	copies = 5
	// fieldBytes is a field as it is decoded, and as it is passed on.
	fieldBytes = 128
	// elementBytes is an element of a result's list, and its counterpart in the reply.
	elementBytes = 256
	// nodeBytes is a value of a YAML or JSON document, as a tree.
	nodeBytes = 256

	// maxFields is over three times what the largest valid request has.
	maxFields = 1 << 18
	// maxDepth is eight times that of any request.
	maxDepth = 32
)

var (
	errTooMany = fmt.Errorf("the request has over %d fields; the limit is %d operations", maxFields, api.MaxOperations)
	errTooDeep = fmt.Errorf("the request is nested over %d deep", maxDepth)
)

// OfProto is the cost of decoding a message, or an error if it can be no valid request.
func OfProto(data []byte, kind protoreflect.MessageDescriptor) (int, error) {
	fields := 0
	err := countFields(data, kind, 0, &fields)
	return copies*len(data) + fields*fieldBytes, err
}

// countFields leaves what is malformed to the decoder, which stops at the same place.
func countFields(data []byte, kind protoreflect.MessageDescriptor, depth int, fields *int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for groups := 0; len(data) > 0; {
		number, wireType, n := protowire.ConsumeTag(data)
		if n < 0 {
			return nil
		}
		if *fields++; *fields > maxFields {
			return errTooMany
		}
		data, n = data[n:], 0
		switch wireType {
		case protowire.StartGroupType: // no request has one, but the decoder would recurse to skip it
			if groups++; groups > maxDepth {
				return errTooDeep
			}
		case protowire.EndGroupType:
			groups--
		default:
			if n = protowire.ConsumeFieldValue(number, wireType, data); n < 0 {
				return nil
			}
		}
		if field := kind.Fields().ByNumber(number); wireType == protowire.BytesType && field != nil && field.Message() != nil {
			inner, _ := protowire.ConsumeBytes(data)
			if err := countFields(inner, field.Message(), depth+1, fields); err != nil {
				return err
			}
		}
		data = data[n:]
	}
	return nil
}

// OfJSON is OfProto for a message in JSON, whose body is kept too.
func OfJSON(data []byte) (int, error) {
	fields, depth, quoted := 0, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			fields++
			if depth++; depth > maxDepth {
				return 0, errTooDeep
			}
		case c == '}' || c == ']':
			depth--
		case c == ',':
			fields++
		}
		if fields > maxFields {
			return 0, errTooMany
		}
	}
	return (copies+1)*len(data) + fields*fieldBytes, nil
}

// OfDocuments is the cost of parsing every text field of a request as YAML or JSON.
func OfDocuments(request proto.Message) (bytes int) {
	request.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Kind() == protoreflect.StringKind && field.Cardinality() != protoreflect.Repeated {
			for _, c := range []byte(value.String()) {
				switch c {
				case ',', ':', '-', '?', '[', '{':
					bytes += nodeBytes
				}
			}
		}
		return true
	})
	return bytes
}

// OfResult is the cost of holding a group's result, and of making a reply from it. It is 0 for a slight one.
func OfResult(result proto.Message) int {
	size := proto.Size(result)
	if size <= Slight {
		return 0
	}
	return 2*size + countElements(result.ProtoReflect())*elementBytes
}

// OfLogged is the cost of passing so many bytes through a log.
func OfLogged(bytes int) int { return copies * bytes }

// OfPacked is what OfResult misses of a message that a result carries as bytes: its lists, once they are decoded.
func OfPacked(data []byte) (bytes int) {
	if len(data) <= Slight {
		return 0
	}
	for len(data) > 0 {
		_, _, n := protowire.ConsumeField(data)
		if n < 0 {
			break
		}
		data, bytes = data[n:], bytes+elementBytes
	}
	return bytes
}

func countElements(message protoreflect.Message) (count int) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			list := value.List()
			count += list.Len()
			// Long lists are of leaves, but for a request's reads, of which a few may be pages.
			for i := 0; i < list.Len() && list.Len() <= api.MaxOperations; i++ {
				count += countElements(list.Get(i).Message())
			}
		default:
			count += countElements(value.Message())
		}
		return true
	})
	return count
}

// AsJSON is about the length of a message in JSON, where one byte may take six.
func AsJSON(message protoreflect.Message) int {
	const framing = 24 // a field's name, and a number
	bytes := message.Descriptor().Fields().Len() * framing
	add := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		switch field.Kind() {
		case protoreflect.MessageKind:
			bytes += AsJSON(value.Message())
		case protoreflect.BytesKind:
			bytes += len(value.Bytes()) * 4 / 3
		case protoreflect.StringKind:
			for _, c := range []byte(value.String()) {
				if bytes++; c < ' ' {
					bytes += 5
				} else if c == '"' || c == '\\' {
					bytes++
				}
			}
		default:
		}
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.IsList() {
			for i := range value.List().Len() {
				add(field, value.List().Get(i))
			}
		} else if !field.IsMap() {
			add(field, value)
		}
		return true
	})
	return bytes
}
