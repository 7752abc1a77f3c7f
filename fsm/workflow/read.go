package workflow

import (
	"cmp"
	"encoding/base64"
	"errors"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

const (
	// rowsPerView bounds how long a reader keeps the log waiting.
	rowsPerView = 1024
	// PageBytes ends a page of events, after the record that passes it.
	PageBytes = 2 << 20
	// fewRuns are quicker to look at one by one than to find by a label that many may have.
	fewRuns = 4 * rowsPerView
)

// Get returns nil if there is no such run. Busy means that it is about to change, so that this may be stale.
func (s *State) Get(name string) (_ *api.Workflow, busy bool) {
	return shown(s.run(name)), s.Busy(name)
}

// Busy reports whether a prepared branch holds a run, or it may be from a backup and not yet parked.
func (s *State) Busy(name string) bool { return s.locked(name) || s.parking != "" }

// shown is a run as users see it, for the caller to keep. It is nil for none.
func shown(run *wire.Run) *api.Workflow {
	if run == nil {
		return nil
	}
	w := copyOfWorkflow(run.GetWorkflow())
	if run.GetSaga() != nil {
		saga := sagas.Summarize(run.GetSaga(), 0)
		w.Id, w.Step, w.AwaitedSignal, w.Error, w.Reason = saga.GetId(), saga.GetStep(), saga.GetAwaitedSignal(), saga.GetError(), saga.GetReason()
		w.Labels, w.CannotCancel = saga.GetLabels(), saga.GetCannotCancel()
	}
	return w
}

// History returns nil if there is no such run.
func (s *State) History(request *api.GetWorkflowHistoryRequest) *api.WorkflowHistory {
	run, room := s.run(request.GetName()), PageBytes
	if run == nil {
		return nil
	}
	history := &api.WorkflowHistory{Workflow: shown(run)}
	history.Events, history.NextPage = s.page(run, request.GetPage(), &room)
	return history
}

func (s *State) page(run *wire.Run, from uint32, room *int) (events []*api.WorkflowEvent, next uint32) {
	history := historyOf(run)
	for next = from; next < run.GetRecords(); next++ {
		if *room <= 0 || next-from == rowsPerView {
			return events, next
		}
		row := s.rows.Get(recordKey(history, next))
		events, *room = append(events, decode[wire.RunEvents](row).GetEvents()...), *room-len(row)
	}
	return events, 0
}

// Cursor is a Position as the API has it.
func Cursor(position string) string { return base64.RawURLEncoding.EncodeToString([]byte(position)) }

// ParseCursor undoes Cursor.
func ParseCursor(cursor string) (position string, _ error) {
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || cursor != "" && len(data) <= numberBytes || len(data) > numberBytes+api.MaxWorkflowTextBytes {
		return "", errors.New(`"after" is not the "next" of a list`)
	}
	return string(data), nil
}

// List answers a valid request for this shard.
func (s *State) List(request *api.ListWorkflowsRequest) *api.ListWorkflowsResponse {
	page := &api.ListWorkflowsResponse{Counts: map[string]uint64{}}
	labels, _ := api.ParseLabels(request.GetLabel())
	labels = withKey(labels, request.GetKey())
	var prefixes []string
	matching := uint64(0)
	for _, kind := range s.Types() {
		for state, count := range s.types[kind].GetStates() {
			if name := api.WorkflowStates[state]; count > 0 && cmp.Or(request.GetType(), kind) == kind {
				if page.Counts[name] += count; cmp.Or(request.GetState(), name) == name {
					prefixes, matching = append(prefixes, statePrefix(state, kind)), matching+count
				}
			}
		}
	}
	limit := int(cmp.Or(request.GetLimit(), api.MaxListedRuns))
	look := limit
	if len(labels) > 0 {
		if look = rowsPerView; matching > fewRuns {
			each := fsm.Map(slices.Values(slices.Sorted(maps.Keys(labels))), func(key string) string { return labelPrefix(key, labels[key]) })
			prefixes = []string{s.rarest(each)}
		}
	}
	after, _ := ParseCursor(request.GetAfter())
	from, to := max(number(max(0, request.GetStartedSinceMs())), after+"\x00"), number(max(0, cmp.Or(request.GetStartedBeforeMs(), math.MaxInt64)))
	positions := s.merged(prefixes, from, to, look+1)
	for i, position := range positions {
		if i == look || len(page.GetWorkflows()) == limit {
			page.Next = Cursor(positions[i-1])
			break
		}
		if w := shown(s.run(position[numberBytes:])); matches(w, request, labels) {
			w.Result, page.Workflows = "", append(page.Workflows, w)
		}
	}
	return page
}

func matches(w *api.Workflow, request *api.ListWorkflowsRequest, labels map[string]string) bool {
	own := withKey(w.GetLabels(), w.GetKey())
	for key, value := range labels {
		if has, found := own[key]; !found || has != value {
			return false
		}
	}
	return w != nil && cmp.Or(request.GetType(), w.GetType()) == w.GetType() && cmp.Or(request.GetState(), w.GetState()) == w.GetState()
}

// rarest returns the prefix of the label that the fewest runs have, as far as a short look tells.
func (s *State) rarest(prefixes iter.Seq[string]) (best string) {
	fewest := rowsPerView
	for prefix := range prefixes {
		count := 0
		for range s.rows.Ascend(prefix, fsm.After(prefix)) {
			if count++; count >= fewest {
				break
			}
		}
		if best == "" || count < fewest {
			best, fewest = prefix, count
		}
	}
	return best
}

// merged merges the indexes with these prefixes, and returns the first so many entries within the bounds.
func (s *State) merged(prefixes []string, from, to string, limit int) (all []string) {
	if from >= to {
		return nil
	}
	for _, prefix := range prefixes {
		enough := len(all) + limit
		for key := range s.rows.Ascend(prefix+from, prefix+to) {
			if all = append(all, key[len(prefix):]); len(all) == enough {
				break
			}
		}
		if slices.Sort(all); len(all) >= limit {
			all, to = all[:limit], all[limit-1]
		}
	}
	return all
}

// MergeLists puts the shards' answers to one request together.
func MergeLists(request *api.ListWorkflowsRequest, pages []*api.ListWorkflowsResponse) *api.ListWorkflowsResponse {
	all, horizon := &api.ListWorkflowsResponse{Counts: map[string]uint64{}}, ""
	for _, page := range pages {
		all.Workflows = append(all.Workflows, page.GetWorkflows()...)
		for state, count := range page.GetCounts() {
			all.Counts[state] += count
		}
		// Behind the place where one shard has stopped, the list would have gaps.
		if next, _ := ParseCursor(page.GetNext()); next != "" && (horizon == "" || next < horizon) {
			horizon = next
		}
	}
	all.Workflows = slices.DeleteFunc(all.Workflows, func(w *api.Workflow) bool { return horizon != "" && Position(w) > horizon })
	slices.SortFunc(all.Workflows, func(a, b *api.Workflow) int {
		return cmp.Or(cmp.Compare(a.GetStartedMs(), b.GetStartedMs()), cmp.Compare(a.GetName(), b.GetName()))
	})
	if limit := int(cmp.Or(request.GetLimit(), api.MaxListedRuns)); len(all.GetWorkflows()) > limit {
		all.Workflows, horizon = all.Workflows[:limit], Position(all.Workflows[limit-1])
	}
	all.Next = Cursor(horizon)
	return all
}
