package definition

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// calls reads a step that calls a service.
func (p *parser) calls(f fields, step *wire.SagaPlan_Step) {
	at := len(p.plan.GetSteps())
	action, _ := f.get("action")
	step.RefuseOn, step.FinalOn = p.statuses(f, "refuse_on"), p.statuses(f, "final_on")
	step.Action = &wire.SagaPlan_Task{Url: p.url(action, p.earlier(at)), Method: p.method(f, "method"), Headers: p.headers(f, at)}
	p.body(step.GetAction(), f, "payload", at, "{}")
	if compensate, given := f.get("compensate"); given {
		step.Compensation = &wire.SagaPlan_Task{Url: p.url(compensate, p.earlier(at)), Method: p.method(f, "compensate_method"), Headers: step.GetAction().GetHeaders()}
		p.body(step.GetCompensation(), f, "compensate_payload", at+1, cmp.Or(step.GetAction().GetBody(), "{}"))
		return
	}
	for _, key := range [...]string{"compensate_payload", "compensate_method"} {
		if _, given := f.get(key); given {
			p.fail(f.Line, "", `it has a %q, but no "compensate"`, key)
		}
	}
}

func (p *parser) url(v document.Value, find lookup) string {
	text := p.escape(v.Text)
	address, err := fill(text, asText(find), inURL)
	if v.Kind != document.String {
		err = errors.New("expected a URL, as text")
	} else if err == nil {
		err = p.Allow(address)
	}
	if err != nil {
		p.fail(v.Line, v.Key, "%v", err)
	}
	return text
}

var methods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodGet}

func (p *parser) method(f fields, key string) string {
	v, given := f.get(key)
	method := strings.ToUpper(v.Text)
	if !given || method == http.MethodPost {
		return ""
	}
	if !slices.Contains(methods, method) {
		p.fail(v.Line, key, "%.40s is none of %s", v.JSON(), strings.Join(methods, ", "))
	}
	return method
}

// body gives a task its payload, or the fallback if its method usually has one.
func (p *parser) body(task *wire.SagaPlan_Task, f fields, key string, steps int, fallback string) {
	switch v, given := f.get(key); {
	case given && task.GetMethod() == http.MethodGet:
		p.fail(v.Line, key, "a GET has no payload")
	case given:
		p.trial(v, p.earlier(steps))
		task.Body = p.stored(v)
	case task.GetMethod() != http.MethodGet && task.GetMethod() != http.MethodDelete:
		task.Body = fallback
	}
}

func (p *parser) headers(f fields, steps int) (headers []string) {
	size, seen := 0, map[string]bool{}
	for _, item := range p.texts(f, "headers") {
		name, text := http.CanonicalHeaderKey(item.Key), p.escape(item.Text)
		value, err := fill(text, asText(p.earlier(steps)), verbatim)
		if err = cmp.Or(err, callout.CheckHeader(name, value)); err != nil {
			p.fail(item.Line, "headers", "%v", err)
		}
		if seen[name] {
			p.fail(item.Line, "headers", "%.40q is given twice", name)
		}
		if size += len(name) + len(value); size > api.MaxHeaderBytes {
			p.fail(item.Line, "headers", "they pass the limit of %d KiB", api.MaxHeaderBytes>>10)
		}
		headers, seen[name] = append(headers, name+": "+text), true
	}
	return headers
}

func (p *parser) statuses(f fields, key string) (statuses []uint32) {
	v, given := f.get(key)
	if given && v.Kind != document.List {
		v.Items = []document.Value{v}
	}
	for _, item := range v.Items {
		status, err := strconv.ParseUint(item.Text, 10, 32)
		if err != nil || status/100 != 4 || status == http.StatusRequestTimeout || status == http.StatusTooEarly {
			p.fail(item.Line, key, "%.40s is no status that says that nothing was done; give a whole number from 400 to 499, but not 408 or 425", item.JSON())
		}
		statuses = append(statuses, uint32(status))
	}
	slices.Sort(statuses)
	return slices.Compact(statuses)
}
