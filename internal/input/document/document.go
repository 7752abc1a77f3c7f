// Package document reads JSON and YAML into one kind of tree, which keeps each
// value's line for error messages, and each number as it was written.
package document

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Kind is one of JSON's types.
type Kind int

// The kinds.
const (
	// Literal is a number, true, false or null.
	Literal Kind = iota
	String
	List
	Object
)

// Value is a node of the tree.
type Value struct {
	Kind Kind
	Line int
	// Key is its name, if it is in an object.
	Key string
	// Text is a string's content, or a literal as JSON spells it.
	Text  string
	Items []Value
}

// Parse reads JSON if the text starts with a brace, and otherwise YAML.
func Parse(text string) (Value, error) {
	if !utf8.ValidString(text) {
		return Value{}, errors.New("it is not UTF-8 text")
	}
	text = strings.TrimPrefix(text, "\uFEFF")
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return ParseJSON(text)
	}
	return parseYAML(text)
}

// IsNull reports whether the value is null.
func (v Value) IsNull() bool { return v.Kind == Literal && v.Text == "null" }

// Child returns an object's field, or a list's item by its number from 0.
func (v Value) Child(key string) (Value, bool) {
	if v.Kind == List {
		at, err := strconv.ParseUint(key, 10, 31)
		if err != nil || int(at) >= len(v.Items) {
			return Value{}, false
		}
		return v.Items[at], true
	}
	for i := range v.Items {
		if v.Items[i].Key == key {
			return v.Items[i], true
		}
	}
	return Value{}, false
}

// Sort puts the fields of every object in order.
func (v Value) Sort() {
	for i := range v.Items {
		v.Items[i].Sort()
	}
	slices.SortStableFunc(v.Items, func(a, b Value) int { return cmp.Compare(a.Key, b.Key) })
}

// JSON writes the value on one line.
func (v Value) JSON() string { return string(v.AppendJSON(make([]byte, 0, 128))) }

// AppendJSON is JSON into a buffer.
func (v Value) AppendJSON(out []byte) []byte {
	switch v.Kind {
	case Literal:
		return append(out, v.Text...)
	case String:
		return appendQuoted(out, v.Text)
	}
	brackets := "[]"
	if v.Kind == Object {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, item := range v.Items {
		if i > 0 {
			out = append(out, ',')
		}
		if v.Kind == Object {
			out = append(appendQuoted(out, item.Key), ':')
		}
		out = item.AppendJSON(out)
	}
	return append(out, brackets[1])
}

func appendQuoted(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r == '\n':
			out = append(out, `\n`...)
		case r < ' ':
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

// ParseJSON reads one JSON value.
func ParseJSON(text string) (Value, error) {
	if !json.Valid([]byte(text)) {
		err := json.Unmarshal([]byte(text), new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: it is not valid JSON: %w", 1+strings.Count(text[:max(0, syntax.Offset-1)], "\n"), err)
		}
		return Value{}, err
	}
	return (&scanner{rest: text, line: 1}).value(), nil
}

// scanner walks JSON that is known to be valid. The standard decoder would tell
// no lines, and its tokens would slow short sagas by several percent; see BenchmarkScanner.
type scanner struct {
	rest string
	line int
}

// next skips to a value or a closing bracket, and returns its first byte.
func (s *scanner) next() byte {
	for ; strings.IndexByte(" \t\r\n,:", s.rest[0]) >= 0; s.rest = s.rest[1:] {
		if s.rest[0] == '\n' {
			s.line++
		}
	}
	return s.rest[0]
}

func (s *scanner) value() Value {
	first := s.next()
	v := Value{Line: s.line}
	switch first {
	case '"':
		v.Kind, v.Text = String, s.quoted()
	case '[', '{':
		if v.Kind, s.rest = List, s.rest[1:]; first == '{' {
			v.Kind = Object
		}
		for s.next() != ']' && s.next() != '}' {
			key := ""
			if v.Kind == Object {
				key = s.quoted()
			}
			v.Items = append(v.Items, s.value())
			v.Items[len(v.Items)-1].Key = key
		}
		s.rest = s.rest[1:]
	default:
		end := strings.IndexAny(s.rest, " \t\r\n,]}")
		if end < 0 {
			end = len(s.rest)
		}
		v.Text, s.rest = s.rest[:end], s.rest[end:]
	}
	return v
}

func (s *scanner) quoted() string {
	end, escaped := 1, false
	for ; s.rest[end] != '"'; end++ {
		if s.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := s.rest[:end+1]
	if s.rest = s.rest[end+1:]; !escaped {
		return quoted[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(quoted), &text) // it is valid
	return text
}
