package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm"
)

// sagas is the part that starts, shows and steers sagas.
type sagas struct {
	*base
	caller *callout.Caller
	finder *saga.Finder
}

func checkSagaName(name string) error {
	if name == "" {
		return errors.New("a saga needs a name")
	}
	return api.ValidateName(name)
}

var objections = map[wire.SagaAnswer_Objection]codes.Code{
	wire.SagaAnswer_NO_SUCH_SAGA: codes.NotFound, wire.SagaAnswer_NAME_REUSED: codes.AlreadyExists,
	wire.SagaAnswer_BUSY: codes.FailedPrecondition, wire.SagaAnswer_FULL: codes.ResourceExhausted, wire.SagaAnswer_OUT_OF_PLACE: codes.FailedPrecondition,
}

func sagaOf(answer *wire.SagaAnswer) (*api.Saga, error) {
	if code, objected := objections[answer.GetObjection()]; objected {
		return nil, status.Error(code, answer.GetReason())
	}
	return answer.GetSaga(), nil
}

func sagaCommand(command *wire.SagaCommand) *wire.SagaCall {
	return &wire.SagaCall{Kind: &wire.SagaCall_Command{Command: command}}
}

// waitFor ends a wait early enough for the answer to say how the saga stands.
func waitFor(ctx context.Context, wait bool) int64 {
	if !wait {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return int64(time.Until(rm.TryUntil(deadline)))
}

// StartSaga implements api.DecreeServer.
func (s *sagas) StartSaga(ctx context.Context, request *api.StartSagaRequest) (started *api.Saga, err error) {
	ctx, o := observe(ctx, metrics.CallStartSaga, spanPrefix+"StartSaga")
	defer func() {
		o.Set("decree.saga", started.GetName())
		o.Set("decree.saga.state", started.GetState())
		o.end(nil, err, false)
	}()

	name := request.GetName()
	if err := checkSagaName(name); err != nil {
		return nil, invalid(err)
	}
	if strings.HasPrefix(name, api.ReservationPrefix) {
		return nil, invalid(fmt.Errorf("names that start with %s are kept for TCC reservations", api.ReservationPrefix))
	}
	ctx, done, err := s.admit(ctx, request.GetTimeoutMs(), len(request.GetDefinition())+len(request.GetInput()))
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.caller.AwaitRules(ctx); err != nil {
		return nil, unavailable(err)
	}
	parsed, err := s.parse(ctx, request)
	if err != nil {
		return nil, err
	}
	if s.router.Level() < fsm.Level2 {
		if feature := s.level2Feature(parsed); feature != "" {
			return nil, s.tooEarly(ctx, feature)
		}
	}
	start := &wire.SagaStart{Name: name, Id: saga.NewID(name, s.clock.NewID(0)), Trace: tracing.Parent(ctx), Plan: parsed.Plan, Digest: parsed.Digest}
	if start.Expires, err = s.startExpiry(ctx, request.GetExpiresNs()); err != nil {
		return nil, err
	}
	call := sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}})
	call.Wait = waitFor(ctx, request.GetWait())
	answer, err := s.finder.Ask(ctx, name, call)
	switch objection := answer.GetObjection(); {
	case err != nil:
		return &api.Saga{Name: name, State: api.SagaUnknown, Error: err.Error()}, nil
	case objection == wire.SagaAnswer_EXPIRED || objection == wire.SagaAnswer_NO_SUCH_SAGA:
		return &api.Saga{Name: name, State: api.SagaUnknown, Error: answer.GetReason()}, nil
	}
	started, err = sagaOf(answer)
	if err == nil {
		started.Replayed = started.GetId() != start.GetId()
	}
	return started, err
}

// parse refuses a host only in a new saga. A caller who repeats a start would take a refusal to mean that it never ran.
func (s *sagas) parse(ctx context.Context, request *api.StartSagaRequest) (definition.Definition, error) {
	parsed, refusal := definition.Parse(request.GetDefinition(), definition.Options{Input: request.GetInput(), Allow: s.caller.Check})
	if refusal == nil {
		return parsed, nil
	}
	if parsed, err := definition.Parse(request.GetDefinition(), definition.Options{Input: request.GetInput(), Allow: callout.CheckURL}); err == nil {
		answer, err := s.finder.Ask(ctx, request.GetName(), &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: request.GetName()}})
		if err != nil {
			return parsed, unavailable(err)
		}
		if answer.GetObjection() != wire.SagaAnswer_NO_SUCH_SAGA {
			return parsed, nil
		}
	}
	return parsed, invalid(fmt.Errorf("the definition: %w", refusal))
}

// startExpiry checks the caller's expiry, or makes one that outlasts the router's resends.
func (s *sagas) startExpiry(ctx context.Context, given int64) (int64, error) {
	if given < 0 {
		return 0, invalid(errors.New("expires_ns is negative"))
	}
	if given > 0 {
		return given, s.checkID(ctx, fsm.ID{Expires: time.Duration(given)})
	}
	id, err := s.requestID(ctx, nil)
	return int64(id.Expires), err
}

// GetSaga implements api.DecreeServer.
func (s *sagas) GetSaga(ctx context.Context, request *api.GetSagaRequest) (*api.Saga, error) {
	if err := checkSagaName(request.GetName()); err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := s.admit(ctx, request.GetTimeoutMs(), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	answer, err := s.finder.Ask(ctx, request.GetName(), &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: request.GetName()}, Wait: waitFor(ctx, request.GetWait())})
	if err != nil {
		return nil, unavailable(err)
	}
	return sagaOf(answer)
}

// SteerSaga implements api.DecreeServer.
func (s *sagas) SteerSaga(ctx context.Context, request *api.SteerSagaRequest) (*api.Saga, error) {
	// A copy, since a field that a newer client added would stop the log.
	steer := &api.SteerSagaRequest{Name: request.GetName(), Action: request.GetAction(), SignalName: request.GetSignalName(),
		Step: request.GetStep(), Compensation: request.GetCompensation(), Failed: request.GetFailed(), Nonce: cmp.Or(request.GetNonce(), s.clock.NewID(0).High|1)}
	if steer.GetAction() == api.SteerSagaRequest_resolve_failed {
		steer.Action, steer.Failed = api.SteerSagaRequest_resolve, true
	}
	err := cmp.Or(checkSagaName(steer.GetName()), api.ValidateName(steer.GetSignalName()), api.ValidateName(steer.GetStep()))
	switch action := steer.GetAction(); {
	case err != nil:
	case action < api.SteerSagaRequest_retry || action > api.SteerSagaRequest_resolve:
		err = errors.New("the action is none of retry, cancel, signal and resolve")
	case action == api.SteerSagaRequest_signal && steer.GetSignalName() == "":
		err = errors.New("the signal has no name")
	case steer.GetFailed() && (action != api.SteerSagaRequest_resolve || steer.GetCompensation() || strings.TrimSpace(request.GetResult()) != ""):
		err = errors.New("only an action can be resolved as failed, and it has no result then")
	default:
		steer.Result, err = compactResult(request.GetResult())
	}
	if err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := s.admit(ctx, 0, len(steer.GetResult()))
	if err != nil {
		return nil, err
	}
	defer done()
	if steer.GetFailed() && s.router.Level() < fsm.Level2 {
		return nil, s.tooEarly(ctx, "resolving a step as failed")
	}
	deadline, _ := ctx.Deadline()
	for {
		answer, err := s.finder.Ask(ctx, steer.GetName(), sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: steer}}))
		if err != nil {
			return nil, unsettled(err)
		}
		if answer.GetObjection() != wire.SagaAnswer_BUSY || time.Until(deadline) < time.Second || !pace.Pause(ctx, busyPause) {
			return sagaOf(answer)
		}
	}
}

// busyPause is short of the least time between two tries.
const busyPause = 50 * time.Millisecond

func compactResult(text string) (string, error) {
	if len(text) > api.MaxResultBytes {
		return "", fmt.Errorf("the value has %d bytes; the limit is %d KiB", len(text), api.MaxResultBytes>>10)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(strings.TrimPrefix(text, "\uFEFF"))); err != nil && strings.TrimSpace(text) != "" {
		return "", fmt.Errorf("the value is not JSON, in which text goes in double quotes: %w", err)
	}
	return compact.String(), nil
}

// ListSagas implements api.DecreeServer.
func (s *sagas) ListSagas(ctx context.Context, request *api.ListSagasRequest) (*api.ListSagasResponse, error) {
	if state := request.GetState(); state != "" && !slices.Contains(api.SagaStates, state) {
		return nil, invalid(fmt.Errorf("%.40q is no state; choose from %s", state, strings.Join(api.SagaStates, ", ")))
	}
	if err := cmp.Or(api.ValidateName(request.GetPrefix()), api.ValidateName(request.GetAfter())); err != nil {
		return nil, invalid(err)
	}
	labels := request.GetLabel()
	if len(labels) > api.MaxLabels || slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(label, "=") }) {
		return nil, invalid(fmt.Errorf("give up to %d labels, each as KEY=VALUE", api.MaxLabels))
	}
	ctx, done, err := s.admit(ctx, 0, proto.Size(request))
	if err != nil {
		return nil, err
	}
	defer done()
	if len(labels) > 0 && s.router.Level() < fsm.Level2 {
		return nil, s.tooEarly(ctx, "a search by labels")
	}
	page, err := s.finder.List(ctx, request)
	if err != nil {
		return nil, unavailable(err)
	}
	return page, nil
}

// level2Feature names something in a definition that the first release would refuse, or run otherwise.
func (s *sagas) level2Feature(d definition.Definition) string {
	switch {
	case d.Unexpanded:
		return `a ${ in a definition without "template": true`
	case d.Plan.GetInput() != "" || len(d.Plan.GetLabels()) > 0:
		return "a saga with input or labels"
	case d.Plan.GetRetention() > s.clusterConfig.GetPlan().GetNameRetention():
		return "a retention beyond the cluster's"
	}
	for _, step := range d.Plan.GetSteps() {
		if step.GetAction().GetMethod()+step.GetCompensation().GetMethod() != "" ||
			len(step.GetAction().GetHeaders())+len(step.GetRefuseOn())+len(step.GetFinalOn()) > 0 {
			return "a step with a method, headers, refuse_on or final_on"
		}
	}
	return ""
}
