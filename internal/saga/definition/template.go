package definition

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/document"
	"github.com/decree/decree/internal/wire"
)

// A reference is ${STEP}, ${STEP.FIELD...}, ${saga.name} or ${saga.id}. What it
// stands for is put in once and never read again, so a result stays data.
const (
	opening = "${"
	self    = "saga"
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

// Results is what a running saga's references stand for.
type Results struct {
	saga   *wire.Saga
	parsed map[string]document.Value // by step
}

// ResultsOf returns a saga's results so far.
func ResultsOf(saga *wire.Saga) *Results { return &Results{saga: saga} }

var null = document.Value{Text: "null"}

func (r *Results) find(path []string) (document.Value, error) {
	start := r.saga.GetStart()
	if path[0] == self {
		if path[1] == "id" {
			return document.Value{Kind: document.String, Text: start.GetId()}, nil
		}
		return document.Value{Kind: document.String, Text: start.GetName()}, nil
	}
	value, found := r.parsed[path[0]]
	if !found {
		at := slices.IndexFunc(start.GetPlan().GetSteps(), func(step *wire.SagaPlan_Step) bool { return step.GetName() == path[0] })
		value, _ = document.ParseJSON(cmp.Or(r.saga.GetProgress().GetSteps()[at].GetResult(), null.Text)) // only JSON is logged
		if r.parsed == nil {
			r.parsed = map[string]document.Value{}
		}
		r.parsed[path[0]] = value
	}
	// A key may have dots of its own, as an e-mail address does. The shortest that exists wins.
	for rest, words := path[1:], 1; len(rest) > 0; words++ {
		if words > len(rest) {
			return null, fmt.Errorf("the result of %s has no %q", path[0], rest[0])
		}
		if child, found := value.Child(strings.Join(rest[:words], ".")); found {
			value, rest, words = child, rest[words:], 0
		}
	}
	return value, nil
}

// findOrNull is for a compensation's payload: its own step may have no result, and it has to run anyway.
func (r *Results) findOrNull(path []string) (document.Value, error) {
	value, _ := r.find(path) // it is null then
	return value, nil
}

func (r *Results) findText(path []string) (document.Value, error) {
	value, err := r.find(path)
	if err == nil && value.IsNull() {
		err = errors.New("it is null")
	}
	return value, err
}

// Call returns a task's URL and body.
func (r *Results) Call(task *wire.SagaPlan_Task) (address, body string, err error) {
	if r.saga.GetProgress().GetPhase() == wire.SagaProgress_BACKWARD {
		return r.call(task, r.findOrNull)
	}
	return r.call(task, r.find)
}

// NeverCalled reports whether the current step's action is a call that cannot be filled in. Earlier results
// never change, so no leader has sent it. But a cluster that went on after a backup may have had others.
func (r *Results) NeverCalled() bool {
	p := r.saga.GetProgress()
	action := r.saga.GetStart().GetPlan().GetSteps()[p.GetStep()].GetAction()
	if action.GetUrl() == "" || p.GetInherited() || p.GetSteps()[p.GetStep()].GetResolved() != 0 {
		return false
	}
	_, _, err := r.call(action, r.find)
	return err != nil
}

func (r *Results) call(task *wire.SagaPlan_Task, find func(path []string) (document.Value, error)) (address, body string, err error) {
	if r.saga.GetStart().GetReservation() != nil {
		return task.GetUrl(), task.GetBody(), nil
	}
	if address, err = fill(task.GetUrl(), r.findText, inURL); len(address) > api.MaxURLBytes {
		return "", "", errLongURL
	}
	if err != nil || !strings.Contains(task.GetBody(), opening) {
		return address, task.GetBody(), err
	}
	payload, err := (&filler{find: find, typed: true}).text(task.GetBody())
	return address, payload.JSON(), err
}

// Operations returns what a task does on the shards.
func (r *Results) Operations(task *wire.SagaPlan_Task) ([]*api.Operation, error) {
	list, err := (&filler{find: r.findText}).text(task.GetBody())
	operations := make([]*api.Operation, len(list.Items))
	for i := 0; i < len(operations) && err == nil; i++ {
		if operations[i], err = operationOf(list.Items[i]); err != nil {
			err = &api.OperationError{Position: i + 1, Err: err}
		}
	}
	return operations, err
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
	return &operation, nil
}
