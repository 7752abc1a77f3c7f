package definition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// Results is what a running saga's references stand for.
type Results struct {
	saga   *wire.Saga
	parsed map[string]document.Value // by a reference's first word
}

// ResultsOf returns a saga's results so far.
func ResultsOf(saga *wire.Saga) *Results { return &Results{saga: saga} }

func (r *Results) find(path []string) (document.Value, error) {
	start := r.saga.GetStart()
	if path[0] == self {
		if path[1] == "id" {
			return document.Value{Kind: document.String, Text: start.GetId()}, nil
		}
		return document.Value{Kind: document.String, Text: start.GetName()}, nil
	}
	// A step comes first, since a stored saga may have one that is named input.
	what, text := "the input", start.GetPlan().GetInput()
	if at := slices.IndexFunc(start.GetPlan().GetSteps(), func(step *wire.SagaPlan_Step) bool { return step.GetName() == path[0] }); at >= 0 {
		what, text = "the result of "+path[0], r.saga.GetProgress().GetSteps()[at].GetResult()
	}
	value, found := r.parsed[path[0]]
	if !found {
		value, _ = document.ParseJSON(cmp.Or(text, null.Text)) // only JSON is logged
		if r.parsed == nil {
			r.parsed = map[string]document.Value{}
		}
		r.parsed[path[0]] = value
	}
	return descend(value, what, path[1:])
}

// findOrNull is for a compensation's payload: its own step may have no result, and it has to run anyway.
func (r *Results) findOrNull(path []string) (document.Value, error) {
	value, _ := r.find(path) // it is null then
	return value, nil
}

// Call returns what a task sends, short of which call it is.
func (r *Results) Call(task *wire.SagaPlan_Task) (callout.Request, error) {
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
	_, err := r.call(action, r.find)
	return err != nil
}

func (r *Results) call(task *wire.SagaPlan_Task, find lookup) (request callout.Request, err error) {
	request = callout.Request{URL: task.GetUrl(), Body: task.GetBody(), Method: task.GetMethod()}
	if request.URL, err = fill(task.GetUrl(), asText(r.find), inURL); len(request.URL) > api.MaxURLBytes {
		err = errLongURL
	}
	if err == nil {
		request.Headers, err = fillHeaders(task, r.find)
	}
	if err != nil || !strings.Contains(task.GetBody(), opening) {
		return request, err
	}
	payload, err := (&filler{find: find, typed: true}).text(task.GetBody())
	request.Body = payload.JSON()
	return request, err
}

func fillHeaders(task *wire.SagaPlan_Task, find lookup) (headers []string, _ error) {
	size := 0
	for _, field := range task.GetHeaders() {
		name, text, _ := strings.Cut(field, ": ")
		value, err := fill(text, asText(find), verbatim)
		if err = cmp.Or(err, callout.CheckHeader(name, value)); err != nil {
			return nil, err
		}
		if size += len(name) + len(value); size > api.MaxHeaderBytes {
			return nil, fmt.Errorf("with the results that they refer to, the headers pass the limit of %d KiB", api.MaxHeaderBytes>>10)
		}
		headers = append(headers, name+": "+value)
	}
	return headers, nil
}

// Operations returns what a task does on the shards.
func (r *Results) Operations(task *wire.SagaPlan_Task) ([]*api.Operation, error) {
	list, err := (&filler{find: asText(r.find)}).text(task.GetBody())
	operations := make([]*api.Operation, len(list.Items))
	for i := 0; i < len(operations) && err == nil; i++ {
		if operations[i], err = operationOf(list.Items[i]); err != nil {
			err = &api.OperationError{Position: i + 1, Err: err}
		}
	}
	return operations, err
}

// CheckResult tells what a later action would miss in a result for the current step.
func CheckResult(saga *wire.Saga, result string) error {
	steps, at := saga.GetStart().GetPlan().GetSteps(), saga.GetProgress().GetStep()
	value, err := document.ParseJSON(cmp.Or(result, null.Text))
	find := func(path []string) (document.Value, error) {
		if path[0] != steps[at].GetName() {
			return standIn, nil
		}
		return descend(value, "the result", path[1:])
	}
	for _, step := range steps[at+1:] {
		if err == nil {
			err = checkTask(step.GetAction(), find)
		}
		if err != nil {
			return fmt.Errorf("the step %q needs %w", step.GetName(), err)
		}
	}
	return nil
}

// checkTask fills a task in by the rules of its try. Operations take only text.
func checkTask(task *wire.SagaPlan_Task, find lookup) error {
	_, err := fill(task.GetUrl(), asText(find), inURL)
	if err == nil {
		_, err = fillHeaders(task, find)
	}
	if task.GetUrl() == "" {
		find = asText(find)
	}
	if err == nil && task.GetBody() != "" {
		_, err = (&filler{find: find}).text(task.GetBody())
	}
	return err
}
