package client_test

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func TestASagaHasAnOutcomeOnlyOnceItHasEnded(t *testing.T) {
	in := func(state string) *api.Saga { return &api.Saga{Name: "n", Id: "1", State: state} }
	for name, c := range map[string]struct {
		later script
		want  error
	}{
		"completes":             {script{in(api.SagaStuck), lost, in(api.SagaCompleted)}, nil},
		"is compensated":        {script{in(api.SagaCompensating), in(api.SagaCompensated)}, client.ErrAborted},
		"runs on":               {script{in(api.SagaRunning)}, client.ErrUnknown},
		"is still compensating": {script{in(api.SagaCompensating)}, client.ErrUnknown},
		"is stuck":              {script{in(api.SagaStuck)}, client.ErrUnknown},
		"is out of reach":       {script{unreachable}, client.ErrUnknown},
		"is past its retention": {script{refusal(codes.NotFound)}, client.ErrUnknown},
		"has lost its name":     {script{&api.Saga{Name: "n", Id: "2", State: api.SagaCompleted}}, client.ErrUnknown},
	} {
		scripted(t, 1, func(n *nodes) {
			n.on("StartSaga", &api.Saga{Name: "n", Id: "1", State: api.SagaRunning, Replayed: true})
			n.on("GetSaga", c.later...)
			if saga, err := n.RunSaga(context.Background(), "n", client.SagaText("d")); !means(err, c.want) || saga.GetId() != "1" || !saga.GetReplayed() {
				t.Errorf("running a saga that %s gave %v, %v; want %v", name, saga, err, c.want)
			}
			n.on("GetSaga", slices.Concat(script{in(api.SagaRunning)}, c.later)...)
			if _, err := n.WaitSaga(context.Background(), "n"); !means(err, c.want) {
				t.Errorf("waiting for a saga that %s gave %v, want %v", name, err, c.want)
			}
		})
	}
	scripted(t, 1, func(n *nodes) {
		n.on("StartSaga", in(api.SagaUnknown))
		if _, err := n.StartSaga(context.Background(), "n", client.SagaText("d")); !means(err, client.ErrUnknown) {
			t.Errorf("a start that may not be logged gave %v", err)
		}
	})
}

func TestAListOfSagasIsWholeOrEndsInAnError(t *testing.T) {
	scripted(t, 1, func(n *nodes) {
		labelled := &api.Saga{Name: "b", Labels: map[string]string{"k": "v"}}
		n.on("ListSagas", &api.ListSagasResponse{Sagas: []*api.Saga{{Name: "a"}}, Next: "a"}, &api.ListSagasResponse{Sagas: []*api.Saga{labelled}, Next: "b"}, unreachable)
		var names []string
		var last error
		for saga, err := range n.SagasWithLabels(context.Background(), "stuck", "p", "k=v") {
			names, last = append(names, saga.GetName()), err
		}
		if !slices.Equal(names, []string{"b", ""}) || last == nil || !reads(n.got("ListSagas")[1].request, `state:"stuck" prefix:"p" after:"a" label:"k=v"`) {
			t.Errorf("got %q, and at last %v", names, last)
		}
	})
}

func TestADefinitionKeepsEveryField(t *testing.T) {
	retry := client.Retry{Tries: 1, StuckAfter: 2, Backoff: 3 * time.Second, MaxBackoff: 4 * time.Second, CallTimeout: 5 * time.Second}
	const retryText = `"retry": {"tries": 1, "stuck_after": 2, "backoff": "3s", "max_backoff": "4s", "call_timeout": "5s"}`
	whole := client.Saga{Timeout: time.Second, Retry: retry, Callback: "c", Retention: 2 * time.Second, Labels: map[string]string{"k": "v"},
		Template: true, Input: []byte("0"), Steps: []client.Step{
			{Name: "call", Action: "a", Compensate: "b", Payload: []byte("1"), CompensatePayload: []byte("2"), Method: "PUT", CompensateMethod: "DELETE",
				Headers: map[string]string{"h": "v"}, RefuseOn: []int{402}, FinalOn: []int{403}, Timeout: time.Second, Retry: retry, Pivot: true},
			{Name: "txn", Txn: []client.Op{client.Put("k", "v"), client.Get("k")}, CompensateTxn: []client.Op{client.Delete("k")}},
			{Name: "wait", Sleep: time.Second, Signal: "s"},
		}}
	for want, saga := range map[string]client.Saga{
		`{"timeout": "1s", ` + retryText + `, "callback": "c", "retention": "2s", "labels": {"k": "v"}, "template": true, "steps": [
			{"name": "call", "action": "a", "compensate": "b", "payload": 1, "compensate_payload": 2, "method": "PUT", "compensate_method": "DELETE",
				"headers": {"h": "v"}, "refuse_on": [402], "final_on": [403], "timeout": "1s", ` + retryText + `, "pivot": true},
			{"name": "txn", "txn": [{"put": {"key": "k", "value": "v"}}, {"get": {"key": "k"}}], "compensate": [{"delete": {"key": "k"}}]},
			{"name": "wait", "sleep": "1s", "signal": "s"}]}`: whole,
		`{"template": false, "steps": [{"name": "", "payload": "${a}"}]}`: {Steps: []client.Step{{Payload: []byte(`"${a}"`)}}},
		`{"template": false, "steps": [{"name": "", "payload": "${b}"}]}`: {Steps: []client.Step{{Payload: []byte(`"\u0024\u007Bb}"`)}}},
	} {
		scripted(t, 1, func(n *nodes) {
			n.on("StartSaga", &api.Saga{})
			if _, err := n.StartSaga(context.Background(), "n", saga); err != nil {
				t.Error(err)
				return
			}
			var got, wanted any
			sent := n.got("StartSaga")[0].request.(*api.StartSagaRequest)
			if json.Unmarshal([]byte(sent.GetDefinition()), &got) != nil || json.Unmarshal([]byte(want), &wanted) != nil ||
				!reflect.DeepEqual(got, wanted) || sent.GetInput() != string(saga.Input) {
				t.Errorf("it sent {%v}, want %s", sent, want)
			}
			for _, step := range []client.Step{{Compensate: "b", CompensateTxn: []client.Op{client.Delete("k")}}, {CompensateTxn: []client.Op{client.Delete("\xff")}}} {
				if _, err := n.StartSaga(context.Background(), "n", client.Saga{Steps: []client.Step{step}}); !means(err, client.ErrInvalid) {
					t.Errorf("a step whose compensation would be dropped gave %v", err)
				}
			}
		})
	}
}
