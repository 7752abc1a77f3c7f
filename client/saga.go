package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// StartSaga has the cluster run a saga, and returns once that is certain. If the
// name was started before, nothing new runs and the saga is marked as replayed.
// After ErrUnknown, start it again.
func (c *Client) StartSaga(ctx context.Context, name string, definition SagaDefinition) (*api.Saga, error) {
	return c.startSaga(ctx, name, definition, false)
}

// RunSaga is StartSaga and WaitSaga in one call.
func (c *Client) RunSaga(ctx context.Context, name string, definition SagaDefinition) (*api.Saga, error) {
	ctx, cancel := c.patient(ctx)
	defer cancel()
	saga, err := c.startSaga(ctx, name, definition, true)
	if err != nil {
		return saga, err
	}
	return c.awaitSaga(ctx, saga)
}

// WaitSaga waits for a saga to end. The error is nil if it completed, ErrAborted
// if it was compensated, and ErrUnknown if the context ends first; the saga then
// runs on. With each of these, the saga comes back as it was last seen.
func (c *Client) WaitSaga(ctx context.Context, name string) (*api.Saga, error) {
	ctx, cancel := c.patient(ctx)
	defer cancel()
	saga, err := c.GetSaga(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.awaitSaga(ctx, saga)
}

// patient is bound for a wait, which may be longer than any one call.
func (c *Client) patient(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.timeout)
}

func (c *Client) startSaga(ctx context.Context, name string, definition SagaDefinition, wait bool) (*api.Saga, error) {
	text, input, err := definition.source()
	switch {
	case err != nil:
	case !utf8.ValidString(text) || !utf8.ValidString(input):
		err = errors.New("it is not UTF-8 text")
	case len(input) > api.MaxInputBytes:
		err = fmt.Errorf("its input has %d bytes; the limit is %d KiB", len(input), api.MaxInputBytes>>10)
	case len(text) > api.MaxDefinitionBytes:
		err = fmt.Errorf("it has %d bytes; the limit is %d KiB", len(text), api.MaxDefinitionBytes>>10)
	}
	if err != nil {
		err = fmt.Errorf("the definition: %w", err)
	}
	if err := cmp.Or(api.ValidateName(name), err); err != nil {
		return nil, invalid(err)
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	clock, err := c.now(ctx)
	if err != nil {
		return nil, err
	}
	// One expiry for all resends, so that none outlasts the saga and runs it again.
	request := &api.StartSagaRequest{Name: name, Definition: text, Input: input, Wait: wait, ExpiresNs: expiry(ctx, clock.now)}
	saga, err := send(ctx, c, true, api.DecreeClient.StartSaga, request, &request.TimeoutMs)
	if errors.Is(err, errMaybeSent) {
		saga = &api.Saga{Name: name, State: api.SagaUnknown, Error: err.Error()}
	} else if err != nil {
		return nil, err
	}
	if saga.GetState() == api.SagaUnknown {
		return saga, sagaError(saga)
	}
	return saga, nil
}

func (c *Client) awaitSaga(ctx context.Context, saga *api.Saga) (*api.Saga, error) {
	for !saga.Ended() && ctx.Err() == nil {
		request := &api.GetSagaRequest{Name: saga.GetName(), Wait: true}
		later, err := send(ctx, c, false, api.DecreeClient.GetSaga, request, &request.TimeoutMs)
		if err != nil || later.GetId() != saga.GetId() {
			break
		}
		later.Replayed, saga = saga.GetReplayed(), later
		if !saga.Ended() {
			pace.Pause(ctx, roundPause) // waits get ever shorter toward the deadline
		}
	}
	return saga, sagaError(saga)
}

func sagaError(saga *api.Saga) error {
	result := Result{Name: saga.GetName(), Replayed: saga.GetReplayed(), Cause: api.Cause_unavailable, Reason: saga.GetError()}
	switch saga.GetState() {
	case api.SagaCompleted:
		return nil
	case api.SagaCompensated:
		result.Outcome, result.Cause = api.Outcome_aborted, api.Cause_refused
		result.Reason = fmt.Sprintf("the saga was compensated; at %s, %s", saga.GetFailedStep(), saga.GetReason())
	case api.SagaUnknown:
	default:
		result.Cause, result.Reason = api.Cause_none, fmt.Sprintf("the saga is %s at %s", saga.GetState(), saga.GetStep())
	}
	return &OutcomeError{Result: result}
}

// GetSaga tells how a saga stands.
func (c *Client) GetSaga(ctx context.Context, name string) (*api.Saga, error) {
	if err := api.ValidateName(name); err != nil {
		return nil, invalid(err)
	}
	return ask(ctx, c, api.DecreeClient.GetSaga, &api.GetSagaRequest{Name: name})
}

// Sagas yields the sagas by name, without their steps. A state or a prefix that is not empty narrows the list.
func (c *Client) Sagas(ctx context.Context, state, prefix string) iter.Seq2[*api.Saga, error] {
	return c.SagasWithLabels(ctx, state, prefix)
}

// SagasWithLabels is Sagas for those that have each of the labels, given as KEY=VALUE.
func (c *Client) SagasWithLabels(ctx context.Context, state, prefix string, labels ...string) iter.Seq2[*api.Saga, error] {
	return func(yield func(*api.Saga, error) bool) {
		for after := ""; ; {
			page, err := ask(ctx, c, api.DecreeClient.ListSagas, &api.ListSagasRequest{State: state, Prefix: prefix, After: after, Label: labels})
			if err != nil {
				yield(nil, err)
			}
			for _, saga := range page.GetSagas() {
				// A node of the first release skips the labels, and lists every saga.
				if hasLabels(saga, labels) && !yield(saga, nil) {
					return
				}
			}
			if after = page.GetNext(); after == "" {
				return
			}
		}
	}
}

func hasLabels(saga *api.Saga, labels []string) bool {
	return !slices.ContainsFunc(labels, func(label string) bool {
		key, want, _ := strings.Cut(label, "=")
		value, found := saga.GetLabels()[key]
		return !found || value != want
	})
}

// RetrySaga ends a saga's back-off, so that its next try is made now.
func (c *Client) RetrySaga(ctx context.Context, name string) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_retry})
}

// CancelSaga makes a saga compensate. It is ErrWrongState once the saga has reached its pivot or completed.
func (c *Client) CancelSaga(ctx context.Context, name string) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_cancel})
}

// SignalSaga ends the step that waits for a signal, now or when the saga gets
// there. The value may be empty, and becomes that step's result.
func (c *Client) SignalSaga(ctx context.Context, name, signal string, value json.RawMessage) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_signal, SignalName: signal, Result: string(value)})
}

// ResolveSaga takes a failing action or Confirm as done by hand. The saga has to be
// going forward and, if step is not empty, at that step. The result may be empty.
func (c *Client) ResolveSaga(ctx context.Context, name, step string, result json.RawMessage) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_resolve, Step: step, Result: string(result), Nonce: rand.Uint64() | 1})
}

// ResolveAsFailed takes a failing action as not done, and makes the saga compensate. It is ErrWrongState past the pivot.
func (c *Client) ResolveAsFailed(ctx context.Context, name, step string) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_resolve_failed, Step: step, Nonce: rand.Uint64() | 1})
}

// ResolveCompensation is ResolveSaga for a compensation or a Cancel. The saga has to be compensating.
func (c *Client) ResolveCompensation(ctx context.Context, name, step string) (*api.Saga, error) {
	return c.steer(ctx, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_resolve, Step: step, Compensation: true, Nonce: rand.Uint64() | 1})
}

func (c *Client) steer(ctx context.Context, request *api.SteerSagaRequest) (*api.Saga, error) {
	if !utf8.ValidString(request.GetName() + " " + request.GetSignalName() + " " + request.GetStep() + " " + request.GetResult()) {
		return nil, invalid(errors.New("names and values must be UTF-8 text"))
	}
	return change(ctx, c, api.DecreeClient.SteerSaga, request)
}
