package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
)

// workflowResult prints the run if there is one, and returns the error.
func (p *printer) workflowResult(run *api.Workflow, err error, text func(*api.Workflow)) error {
	if run != nil {
		p.object(run, func() { text(run) })
	}
	return err
}

func (p *printer) workflowLine(run *api.Workflow) {
	line := run.GetState() + " " + run.GetName()
	if run.GetReplayed() {
		line += " (replayed)"
	}
	if run.GetStep() != "" && run.GetStep() != run.GetAwaitedSignal() {
		line += " at " + run.GetStep()
	}
	switch {
	case run.GetQueued():
		line += ", queued for a worker of " + run.GetType()
	case run.GetAwaitedTurn() != "":
		line += ", queued for its turn under its " + run.GetAwaitedTurn()
	case run.GetAwaitedSignal() != "":
		line += ", waiting for the signal " + run.GetAwaitedSignal()
	}
	reason := run.GetReason()
	if reason == "" && run.GetCancel() != "" {
		reason = "it is being cancelled: " + run.GetCancel()
	}
	if why := slices.DeleteFunc([]string{run.GetError(), reason}, func(text string) bool { return text == "" }); len(why) > 0 {
		line += ": " + strings.Join(why, "; ")
	}
	p.printf("%s\n", line)
}

func (p *printer) workflowOutcome(run *api.Workflow) {
	if p.workflowLine(run); run.GetResult() != "" {
		p.printf("%s\n", show(run.GetResult()))
	}
}

func (p *printer) workflowDetails(run *api.Workflow) {
	p.workflowLine(run)
	rows := [][]string{{"type", run.GetType()}, {"key", run.GetKey()}, {"started", moment(run.GetStartedMs())}, {"ended", moment(run.GetEndedMs())}, {"wakes", moment(run.GetWakeMs())},
		{"worker", run.GetWorker()}, {"parent", run.GetParent().GetName()}, {"events", fmt.Sprint(run.GetEvents())}, {"status", show(run.GetStatus())}, {"result", show(run.GetResult())}}
	for _, key := range slices.Sorted(maps.Keys(run.GetLabels())) {
		rows = append(rows, []string{"label", key + "=" + run.GetLabels()[key]})
	}
	p.table(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func (p *printer) workflowEvents(events []*api.WorkflowEvent) {
	rows := [][]string{{"EVENT", "TIME", "KIND", "NAME", "DETAIL"}}
	for i, event := range events {
		name, detail := event.GetName(), cmp.Or(event.GetError(), show(brief(event.GetValue())))
		if op := int(event.GetOp()); name == "" && op > 0 && op < len(events) {
			name = events[op].GetName()
		}
		if event.GetUntilMs() != 0 {
			detail = strings.TrimSuffix("until "+moment(event.GetUntilMs())+": "+detail, ": ")
		}
		rows = append(rows, []string{fmt.Sprint(i), moment(event.GetAtMs()), event.GetKind().String(), orDash(name), orDash(detail)})
	}
	p.table(rows)
}

func (p *printer) workflowSummary(summary *api.WorkflowSummary) {
	types := [][]string{strings.Fields("TYPE " + strings.ToUpper(strings.Join(api.WorkflowStates, " ")) + " QUEUED OLDEST WORKERS")}
	for _, each := range summary.GetTypes() {
		row := []string{each.GetType()}
		for _, state := range api.WorkflowStates {
			row = append(row, fmt.Sprint(each.GetCounts()[state]))
		}
		oldest := time.Duration(each.GetOldestMs()) * time.Millisecond
		types = append(types, append(row, fmt.Sprint(each.GetQueued()), oldest.Round(time.Second).String(), fmt.Sprint(each.GetWorkers())))
	}
	p.table(types)
	p.printf("\n")
	workers := [][]string{{"WORKER", "BUILD", "RUNS", "TYPES"}}
	for _, each := range summary.GetWorkers() {
		workers = append(workers, []string{each.GetName(), each.GetBuild(), fmt.Sprint(each.GetRuns()), strings.Join(each.GetTypes(), ",")})
	}
	p.table(workers)
}

// moment is empty for 0.
func moment(ms int64) string {
	if ms == 0 {
		return ""
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}
