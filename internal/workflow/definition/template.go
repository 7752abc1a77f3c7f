package definition

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
)

// A reference is ${STEP}, ${STEP.FIELD...}, ${input...}, ${saga.name} or ${saga.id}. What it
// stands for is put in once and never read again, so input and results stay data.
const (
	opening   = "${"
	self      = "saga"
	inputName = "input"
)

// lookup gives the value of a reference, which comes split at its dots.
type lookup func(path []string) (document.Value, error)

// fill replaces the references in a text. quote gets what precedes one, and its value as text.
func fill(text string, find lookup, quote func(before, value string) (string, error)) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, opening)
		if !found {
			return out.String() + text, nil
		}
		if plain, escaped := strings.CutSuffix(before, "$"); escaped {
			out.WriteString(plain + opening)
			text = rest
			continue
		}
		reference, after, closed := strings.Cut(rest, "}")
		if !closed {
			return "", errors.New("a ${ is not closed; for those two characters themselves, write $${")
		}
		out.WriteString(before)
		value, err := find(strings.Split(reference, "."))
		if text = value.Text; value.Kind == document.List || value.Kind == document.Object {
			text = value.JSON()
		}
		if err == nil {
			text, err = quote(out.String(), text)
		}
		if err != nil {
			return "", fmt.Errorf("${%.80s}: %w", reference, err)
		}
		if out.WriteString(text); out.Len() > api.MaxPayloadBytes {
			return "", errTooLarge
		}
		text = after
	}
}

var errTooLarge = fmt.Errorf("with the results that it refers to, it passes the limit of %d KiB", api.MaxPayloadBytes>>10)

var errLongURL = fmt.Errorf("with the results that it refers to, the URL passes the limit of %d KiB", api.MaxURLBytes>>10)

func verbatim(_, value string) (string, error) { return value, nil }

// inURL keeps a value within one segment of the path, or one value of the query.
func inURL(before, value string) (string, error) {
	switch {
	case strings.Contains(before, "?"):
		return url.QueryEscape(value), nil
	case strings.Count(before, "/") < 3:
		return "", errors.New("a reference may stand in a URL's path or query, but never picks its host")
	case strings.Trim(value, ".") == "":
		return "", fmt.Errorf("%.10q cannot stand in a path", value)
	default:
		return url.PathEscape(value), nil
	}
}

// filler fills the strings of a document. With typed set, one that is nothing
// but a reference gives way to the value, whatever its type.
type filler struct {
	find  lookup
	typed bool
	bytes int
	line  int // of the last string
}

func (f *filler) value(v document.Value) (_ document.Value, err error) {
	if v.Kind != document.String {
		v.Items = slices.Clone(v.Items)
		for i := 0; i < len(v.Items) && err == nil; i++ {
			v.Items[i], err = f.value(v.Items[i])
		}
		return v, err
	}
	f.line = v.Line
	whole := strings.HasPrefix(v.Text, opening) && strings.IndexByte(v.Text, '}') == len(v.Text)-1
	var last document.Value
	v.Text, err = fill(v.Text, func(path []string) (_ document.Value, err error) {
		last, err = f.find(path)
		return last, err
	}, verbatim)
	if f.bytes += len(v.Text); f.bytes > api.MaxPayloadBytes {
		return v, errTooLarge
	}
	if whole && f.typed {
		last.Key = v.Key
		return last, err
	}
	return v, err
}

var null = document.Value{Text: "null"}

// descend follows a path into a value. A key may have dots of its own, as an e-mail address does. The shortest that exists wins.
func descend(value document.Value, what string, path []string) (document.Value, error) {
	if value.Kind == document.String && len(path) > 0 {
		return null, fmt.Errorf("%s is text and no JSON object, so it has no %q", what, path[0])
	}
	for words := 1; len(path) > 0; words++ {
		if words > len(path) {
			return null, fmt.Errorf("%s has no %q", what, path[0])
		}
		if child, found := value.Child(strings.Join(path[:words], ".")); found {
			value, path, words = child, path[words:], 0
		}
	}
	return value, nil
}

// asText is for places where null would pass for the word.
func asText(find lookup) lookup {
	return func(path []string) (document.Value, error) {
		value, err := find(path)
		if err == nil && value.IsNull() {
			err = errors.New("it is null")
		}
		return value, err
	}
}

func (f *filler) text(json string) (document.Value, error) {
	v, err := document.ParseJSON(json)
	if err != nil {
		return v, err
	}
	return f.value(v)
}

// protoPlace is where protobuf says that an error lies, in text that the user never saw.
var protoPlace = regexp.MustCompile(`^proto:.*?\(line \d+:\d+\): `)

func operationOf(v document.Value) (*api.Operation, error) {
	var operation api.Operation
	if v.Kind != document.Object {
		return nil, errors.New(`expected an object, such as {"add": {"key": "stock", "delta": -2, "min": 0}}`)
	}
	if err := protojson.Unmarshal(v.AppendJSON(nil), &operation); err != nil {
		return nil, errors.New(protoPlace.ReplaceAllString(err.Error(), ""))
	}
	if operation.GetWorkflow() != nil {
		return nil, errors.New("a saga's step cannot act on a workflow")
	}
	return &operation, nil
}
