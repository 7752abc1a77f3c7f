// Package definition checks a saga's definition and turns it into the plan that
// the log stores. It also fills in a plan's references to earlier results.
package definition

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
	"github.com/decree/decree/internal/wire"
)

// DefaultRetry shows a service that is down as stuck after a minute or two, and
// finds it within half a minute of its return.
var DefaultRetry = &wire.SagaPlan_Retry{StuckAfter: 10, CallTimeout: int64(10 * time.Second),
	Backoff: int64(250 * time.Millisecond), MaxBackoff: int64(30 * time.Second)}

const digestBytes = 16

var stepName = regexp.MustCompile(`^[\pL\pN_]([\pL\pM\pN_ -]{0,62}[\pL\pM\pN_])?$`)

// bareReference finds one that begins a value, whose braces YAML and JSON may take for their own.
var bareReference = regexp.MustCompile(`[:\[,] *\$\{`)

// Options are what a definition is read with.
type Options struct {
	// Input is JSON for a template, or empty.
	Input string
	// Allow tells why a URL may not be called.
	Allow func(url string) error
	// Draft lets a template refer to input that it has not been given.
	Draft bool
}

// Definition is one that has been checked.
type Definition struct {
	Plan *wire.SagaPlan
	// Digest does not depend on the format, the layout or the order of fields.
	Digest []byte
	// Unexpanded means that it is no template, and has a ${ that one would expand.
	Unexpanded bool
}

// Parse reads JSON or YAML.
func Parse(text string, options Options) (Definition, error) {
	if len(text) > api.MaxDefinitionBytes {
		return Definition{}, fmt.Errorf("it has %d bytes; the limit is %d KiB", len(text), api.MaxDefinitionBytes>>10)
	}
	root, err := document.Parse(text)
	if err != nil && bareReference.MatchString(text) {
		err = fmt.Errorf("%w; a ${...} needs quotes around it", err)
	} else if err == nil {
		root, err = withInput(root, options.Input)
	}
	if err != nil {
		return Definition{}, err
	}
	p := &parser{Options: options, plan: &wire.SagaPlan{}}
	if p.saga(root); p.err != nil {
		return Definition{}, p.err
	}
	// A stored saga's text has no such field, and its start may be sent again with one.
	root.Items = slices.DeleteFunc(root.Items, func(v document.Value) bool { return v.Key == "template" })
	root.Sort()
	sum := sha256.Sum256(root.AppendJSON(make([]byte, 0, len(text))))
	return Definition{p.plan, sum[:digestBytes], p.unexpanded}, nil
}

// parser keeps the first error, and reads on to no effect.
type parser struct {
	reader
	Options
	plan                 *wire.SagaPlan
	names                []string // of all steps
	template, unexpanded bool
	input                document.Value
}

func (p *parser) saga(root document.Value) {
	f := p.fields(root, "steps", "timeout", "retry", "callback", "retention", "template", "input", "labels")
	p.template = p.flag(f, "template")
	p.readInput(f)
	p.plan.Labels = p.labels(f)
	p.plan.Retry = p.retry(f, DefaultRetry)
	p.plan.Timeout, p.plan.Retention = p.duration(f, "timeout"), p.duration(f, "retention")
	if callback, given := f.get("callback"); given {
		p.plan.Callback = p.url(callback, p.onlyInput("a callback's URL"))
	}
	steps, _ := f.get("steps")
	switch {
	case steps.Kind != document.List || len(steps.Items) == 0:
		p.fail(cmp.Or(steps.Line, root.Line), "", `"steps" must be a list of at least one step`)
	case len(steps.Items) > api.MaxSteps:
		p.fail(steps.Items[api.MaxSteps].Line, "", "the saga has %d steps; the limit is %d", len(steps.Items), api.MaxSteps)
	default:
		for _, step := range steps.Items {
			name, _ := step.Child("name")
			p.names = append(p.names, name.Text)
		}
		for _, step := range steps.Items {
			p.plan.Steps = append(p.plan.Steps, p.step(step))
		}
	}
}

func (p *parser) retry(f fields, inherited *wire.SagaPlan_Retry) *wire.SagaPlan_Retry {
	v, given := f.get("retry")
	if !given {
		return inherited
	}
	f = p.fields(v, "tries", "stuck_after", "backoff", "max_backoff", "call_timeout")
	retry := &wire.SagaPlan_Retry{
		Tries:       cmp.Or(p.count(f, "tries"), inherited.GetTries()),
		StuckAfter:  cmp.Or(p.count(f, "stuck_after"), inherited.GetStuckAfter()),
		Backoff:     cmp.Or(p.duration(f, "backoff"), inherited.GetBackoff()),
		CallTimeout: cmp.Or(p.duration(f, "call_timeout"), inherited.GetCallTimeout())}
	retry.MaxBackoff = cmp.Or(p.duration(f, "max_backoff"), max(inherited.GetMaxBackoff(), retry.GetBackoff()))
	if time.Duration(retry.GetCallTimeout()) > api.MaxTimeout {
		p.fail(v.Line, "call_timeout", "the limit is %v; a service that needs longer answers 425", api.MaxTimeout)
	}
	return retry
}

// stepKinds has, for each field that makes a kind of step, the others that go with it.
var stepKinds = []struct {
	field  string
	others []string
}{
	{"action", []string{"compensate", "payload", "compensate_payload", "timeout", "retry", "method", "compensate_method", "headers", "refuse_on", "final_on"}},
	{"txn", []string{"compensate", "timeout", "retry"}},
	{"sleep", nil},
	{"signal", []string{"timeout"}},
}

func (p *parser) step(v document.Value) *wire.SagaPlan_Step {
	at := len(p.plan.GetSteps())
	p.place = func() string {
		if p.names[at] == "" {
			return fmt.Sprint("step ", at+1)
		}
		return fmt.Sprintf("step %d (%.64q)", at+1, p.names[at])
	}
	f := p.fields(v, "name", "action", "txn", "sleep", "signal", "compensate", "payload", "compensate_payload", "timeout", "retry", "pivot",
		"method", "compensate_method", "headers", "refuse_on", "final_on")
	step := &wire.SagaPlan_Step{Name: p.name(f, "name"), Sleep: p.duration(f, "sleep"), Timeout: p.duration(f, "timeout"), Pivot: p.flag(f, "pivot")}
	if retry := p.retry(f, p.plan.GetRetry()); retry != p.plan.GetRetry() {
		step.Retry = retry
	}
	switch first := slices.Index(p.names, step.GetName()); {
	case step.GetName() == self:
		p.fail(v.Line, "name", "%q is kept for references to the saga itself", self)
	case step.GetName() == inputName && p.template:
		p.fail(v.Line, "name", "%q is kept for references to the template's input", inputName)
	case first >= 0 && first < at:
		p.fail(v.Line, "name", "step %d has the same name", first+1)
	}
	switch p.kind(f) {
	case "action":
		p.calls(f, step)
	case "txn":
		step.Action, step.Compensation = p.operations(f, "txn", at), p.operations(f, "compensate", at+1)
	case "signal":
		step.Signal = p.name(f, "signal")
		if other := slices.IndexFunc(p.plan.GetSteps(), func(s *wire.SagaPlan_Step) bool { return s.GetSignal() == step.GetSignal() }); other >= 0 {
			p.fail(v.Line, "signal", "step %d waits for the same signal", other+1)
		}
	}
	if pivot := slices.IndexFunc(p.plan.GetSteps(), (*wire.SagaPlan_Step).GetPivot); pivot >= 0 {
		if step.GetPivot() {
			p.fail(v.Line, "pivot", "step %d is the pivot already", pivot+1)
		} else if step.GetCompensation() != nil {
			p.fail(v.Line, "compensate", "it would never run, since the saga only goes forward past its pivot, step %d", pivot+1)
		}
	}
	return step
}

func (p *parser) kind(f fields) string {
	for _, kind := range stepKinds {
		if _, given := f.get(kind.field); !given {
			continue
		}
		for _, item := range f.Items {
			if key := item.Key; !item.IsNull() && key != kind.field && key != "name" && key != "pivot" && !slices.Contains(kind.others, key) {
				p.fail(item.Line, "", "%q does not go with %q", key, kind.field)
			}
		}
		return kind.field
	}
	p.fail(f.Line, "", `it needs one of "action", "txn", "sleep" and "signal"`)
	return ""
}

func (p *parser) name(f fields, key string) string {
	v, given := f.get(key)
	if !given {
		p.fail(f.Line, "", "it has no %q", key)
	} else if !stepName.MatchString(v.Text) {
		p.fail(v.Line, key, "use up to 64 letters, digits and _, with spaces or - between them")
	}
	return v.Text
}

// standIn fits as both text and number.
var standIn = document.Value{Kind: document.String, Text: "1"}

// earlier accepts references to the saga and to its first steps, and gives a stand-in.
func (p *parser) earlier(steps int) lookup {
	return func(path []string) (document.Value, error) {
		var err error
		switch at := slices.Index(p.names, path[0]); {
		case path[0] == self:
			if len(path) != 2 || path[1] != "name" && path[1] != "id" {
				err = errors.New("the saga has only ${saga.name} and ${saga.id}")
			}
		case path[0] == inputName:
			return p.findInput(path)
		case at < 0 || slices.Contains(path, ""):
			err = errors.New("it names no step's result, nor input or saga; for the characters ${ themselves, write $${")
		case at == len(p.plan.GetSteps()) && at >= steps:
			err = errors.New("a step's own result can stand only in its compensate_payload, or in the operations that compensate it")
		case at >= steps:
			err = fmt.Errorf("it refers to step %d, which comes later", at+1)
		case at < len(p.plan.GetSteps()) && p.plan.GetSteps()[at].GetSleep() != 0:
			err = errors.New("a sleep has no result")
		}
		return standIn, err
	}
}

// trial checks a template's references, and returns the value with them filled in.
func (p *parser) trial(v document.Value, find lookup) document.Value {
	if p.distinct(v); !p.template {
		return v
	}
	f := filler{find: find}
	filled, err := f.value(v)
	if err != nil {
		p.fail(f.line, v.Key, "%v", err)
	}
	return filled
}

func (p *parser) operations(f fields, key string, steps int) *wire.SagaPlan_Task {
	v, given := f.get(key)
	if !given {
		return nil
	}
	if v.Kind != document.List {
		p.fail(v.Line, key, "expected a list of operations")
	}
	var operations []*api.Operation
	for i, item := range p.trial(v, asText(p.earlier(steps))).Items {
		operation, err := operationOf(item)
		if err != nil && !p.template && strings.Contains(item.JSON(), opening) {
			err = fmt.Errorf("%w; references need \"template\": true", err)
		}
		if err != nil {
			p.fail(item.Line, key, "operation %d: %v", i+1, err)
		}
		operations = append(operations, operation)
	}
	if err := api.Validate(operations); err != nil {
		line := v.Line
		if bad, ok := errors.AsType[*api.OperationError](err); ok {
			line = v.Items[bad.Position-1].Line
		}
		p.fail(line, key, "%v", err)
	}
	return &wire.SagaPlan_Task{Body: p.stored(v)}
}

func (p *parser) stored(v document.Value) string {
	text := v.JSON()
	if len(text) > api.MaxPayloadBytes {
		p.fail(v.Line, v.Key, "it has %d bytes; the limit is %d KiB", len(text), api.MaxPayloadBytes>>10)
	}
	if p.template || !strings.Contains(text, opening) {
		return text
	}
	return p.escapeAll(v).JSON()
}

// escape makes a text of the definition one of the plan, where all are templates.
func (p *parser) escape(text string) string {
	if p.template || !strings.Contains(text, opening) {
		return text
	}
	p.unexpanded = true
	return strings.ReplaceAll(text, opening, "$"+opening)
}

// escapeAll leaves keys alone, as filling does.
func (p *parser) escapeAll(v document.Value) document.Value {
	v.Text, v.Items = p.escape(v.Text), slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = p.escapeAll(item)
	}
	return v
}
