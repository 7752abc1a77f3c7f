package fsmtest

import (
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// dump writes out all that a machine holds, one field a line. It is the same for two machines that
// differ only in the shapes of their trees, or in what is spare.
func dump(machine any) string {
	return string(dumper{}.value(nil, reflect.ValueOf(machine)))
}

// spare reports whether a field is one that a restore need not bring back.
func spare(owner reflect.Value, field string) bool {
	switch field {
	case "sizeCache", "recent", "touched": // the last is for a leader, to wake those who wait for runs
		return true
	case "changes": // a leader's, while it copies keys; a restore ends the copy
		return true
	case "Cargo": // it is the machine itself
		return true
	case "state":
		return owner.Field(0).Type().Name() == "MessageState"
	case "escrow": // only an add lock uses it
		const modeAdd = 2
		return owner.FieldByName("mode").Uint() != modeAdd
	case "startBytes": // only a live saga uses it
		return owner.FieldByName("live").IsNil()
	default:
		return false
	}
}

// dumper has the coordinator's parts that it has met, since those point at each other.
type dumper map[reflect.Type]bool

func (d dumper) value(out []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case v.CanInt():
		return strconv.AppendInt(out, v.Int(), 10)
	case v.CanUint():
		return strconv.AppendUint(out, v.Uint(), 10)
	case kind == reflect.Bool:
		return strconv.AppendBool(out, v.Bool())
	case kind == reflect.String:
		return text(out, []byte(v.String()))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return text(out, v.Bytes())
	case kind == reflect.Map, kind == reflect.Slice && v.Type().Elem().Name() == "holder":
		return d.unordered(out, v)
	case kind == reflect.Slice, kind == reflect.Array:
		for i := range v.Len() {
			out = append(d.value(out, v.Index(i)), ',')
		}
		return out
	case kind == reflect.Pointer, kind == reflect.Interface:
		return d.value(out, v.Elem())
	case kind == reflect.Struct && strings.HasSuffix(v.Type().PkgPath(), "/btree"):
		return d.tree(out, v.FieldByName("root"))
	case kind == reflect.Struct:
		return d.fields(out, v)
	case kind == reflect.Func, kind == reflect.Invalid:
		return out
	default:
		panic("a state machine holds a " + kind.String())
	}
}

func text(out, data []byte) []byte {
	const shown = 64
	if len(data) == 0 {
		return out
	}
	if len(data) > shown {
		return strconv.AppendUint(append(out, "crc "...), uint64(crc32.ChecksumIEEE(data)), 16)
	}
	return strconv.AppendQuote(out, string(data))
}

func (d dumper) fields(out []byte, v reflect.Value) []byte {
	t := v.Type()
	if t.Name() == "common" || t.NumField() > 0 && t.Field(0).Name == "common" {
		if d[t] {
			return out
		}
		d[t] = true
	}
	out = append(out, '{')
	for i := range v.NumField() {
		field := v.Field(i)
		if field.IsZero() {
			continue
		}
		if name := t.Field(i).Name; !spare(v, name) {
			label := append(append(append(out, '\n'), name...), ' ')
			// What has become empty is like what always was.
			if whole := d.value(label, field); len(whole) > len(label) {
				out = whole
			}
		}
	}
	return append(out, '}')
}

// unordered is for a map, or the holders of a lock.
func (d dumper) unordered(out []byte, v reflect.Value) []byte {
	var entries []string
	for key, value := range v.Seq2() {
		var entry []byte
		if v.Kind() == reflect.Map {
			entry = append(d.value(entry, key), ':')
		}
		entries = append(entries, string(d.value(entry, value)))
	}
	slices.Sort(entries)
	return append(out, strings.Join(entries, ",")...)
}

func (d dumper) tree(out []byte, node reflect.Value) []byte {
	if node.IsNil() {
		return out
	}
	items, children := node.Elem().FieldByName("items"), node.Elem().FieldByName("children")
	for i := range items.Len() + 1 {
		if !children.IsNil() {
			out = d.tree(out, children.Elem().Index(i))
		}
		if i < items.Len() {
			item := items.Index(i)
			if strings.HasPrefix(item.Type().Name(), "mapPair[") {
				out, item = append(d.value(out, item.FieldByName("key")), ':'), item.FieldByName("value")
			}
			out = append(d.value(out, item), ',')
		}
	}
	return out
}
