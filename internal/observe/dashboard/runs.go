package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/monitor"
)

// The page asks every second, and shows no more than these.
const (
	maxRuns       = 50
	maxSpans      = 200
	maxValueBytes = 2 << 10
)

func runsOf(r *http.Request, m *monitor.Monitor) (*api.ListWorkflowsResponse, error) {
	query := r.URL.Query()
	request := &api.ListWorkflowsRequest{Type: query.Get("type"), State: query.Get("state"), Key: query.Get("key"), After: query.Get("after"), Limit: maxRuns}
	if label := query.Get("label"); label != "" {
		request.Label = []string{label}
	}
	if text := query.Get("older"); text != "" {
		age, err := time.ParseDuration(text)
		if err != nil || age < 0 {
			return nil, status.Errorf(codes.InvalidArgument, "the age %.40q is not the like of 90s, 15m or 24h", text)
		}
		request.StartedBeforeMs = max(1, time.Now().Add(-age).UnixMilli())
	}
	return m.Runs(r.Context(), request)
}

// run has its values as text, cut short, since JavaScript would round their numbers.
type run struct {
	Workflow *api.Workflow `json:"workflow"`
	Input    string        `json:"input"`
	Result   string        `json:"result"`
	Spans    []*span       `json:"spans"`
	// Partial means that the history goes on behind these.
	Partial bool  `json:"partial"`
	NowMs   int64 `json:"now_ms"`
}

// span is an operation from its beginning to its end, or an event that stands alone.
type span struct {
	Number int    `json:"number"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	// State is empty for an event that stands alone.
	State   string `json:"state"`
	BeganMs int64  `json:"began_ms"`
	EndedMs int64  `json:"ended_ms"`
	Tries   uint32 `json:"tries"`
	Value   string `json:"value"`
	Error   string `json:"error"`
}

func cut(value string) string {
	if len(value) <= maxValueBytes {
		return value
	}
	return strings.ToValidUTF8(value[:maxValueBytes], "") + "…"
}

func runOf(history *api.WorkflowHistory) *run {
	if history == nil {
		return nil
	}
	w := history.GetWorkflow()
	r := &run{Workflow: w, Input: cut(history.GetEvents()[0].GetValue()), Result: cut(w.GetResult()), Spans: []*span{},
		Partial: history.GetNextPage() != 0, NowMs: time.Now().UnixMilli()}
	w.Result = ""
	for number, event := range history.GetEvents() {
		if len(r.Spans) == maxSpans {
			r.Partial = true
			break
		}
		r.add(number, event)
	}
	return r
}

func (r *run) add(number int, event *api.WorkflowEvent) {
	fresh := &span{Number: number, Kind: event.GetKind().String(), Name: event.GetName(), BeganMs: event.GetAtMs(), EndedMs: event.GetAtMs(),
		Value: cut(event.GetValue()), Error: event.GetError()}
	numbered := func(s *span) bool { return s.Number == int(event.GetOp()) }
	switch event.GetKind() {
	case api.WorkflowEvent_step, api.WorkflowEvent_atomic, api.WorkflowEvent_undo, api.WorkflowEvent_timer, api.WorkflowEvent_await, api.WorkflowEvent_child:
		fresh.State, fresh.EndedMs, fresh.Value = "running", 0, ""
		if r.Spans = append(r.Spans, fresh); event.GetKind() == api.WorkflowEvent_await {
			r.matchSignal(event)
		}
	case api.WorkflowEvent_done, api.WorkflowEvent_failed:
		r.underWay(numbered).end(event)
	case api.WorkflowEvent_retrying, api.WorkflowEvent_parked:
		s := r.underWay(numbered)
		s.Tries, s.Error = event.GetTries(), event.GetError()
	case api.WorkflowEvent_resolved:
		r.underWay(func(s *span) bool { return s.Name == event.GetName() }).end(event)
		r.Spans = append(r.Spans, fresh)
	case api.WorkflowEvent_signal:
		r.Spans = append(r.Spans, fresh)
		r.matchSignal(event)
	case api.WorkflowEvent_cancel:
		fresh.Name, r.Spans = "", append(r.Spans, fresh) // its name is for replays
	case api.WorkflowEvent_retry, api.WorkflowEvent_no_return, api.WorkflowEvent_compensating, api.WorkflowEvent_version:
		r.Spans = append(r.Spans, fresh)
	default:
	}
}

// matchSignal gives a signal to an await of its name, if there are both. No event says so: the worker does it by itself.
func (r *run) matchSignal(event *api.WorkflowEvent) {
	await := r.underWay(func(s *span) bool { return s.Kind == api.WorkflowEvent_await.String() && s.Name == event.GetName() })
	for i, s := range r.Spans {
		if await.State != "" && s.Kind == api.WorkflowEvent_signal.String() && s.Name == await.Name {
			await.State, await.EndedMs, await.Value = "done", max(await.BeganMs, s.BeganMs), s.Value
			r.Spans = slices.Delete(r.Spans, i, i+1)
			return
		}
	}
}

// underWay returns a span that nobody sees if there is none.
func (r *run) underWay(matches func(*span) bool) *span {
	for _, s := range r.Spans {
		if s.State == "running" && matches(s) {
			return s
		}
	}
	return &span{}
}

func (s *span) end(event *api.WorkflowEvent) {
	s.State, s.EndedMs, s.Value = "done", event.GetAtMs(), cut(event.GetValue())
	s.Tries, s.Error = max(s.Tries, event.GetTries()), cmp.Or(event.GetError(), s.Error)
	if event.GetFailure() != api.WorkflowEvent_none {
		s.State = "failed"
	}
}
