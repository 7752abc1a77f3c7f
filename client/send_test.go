package client_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

var finalRefusals = map[fault]error{
	refusal(codes.InvalidArgument): client.ErrInvalid, refusal(codes.FailedPrecondition): client.ErrWrongState,
	refusal(codes.Unauthenticated): client.ErrDenied, refusal(codes.PermissionDenied): client.ErrDenied,
	refusal(codes.NotFound): client.ErrNotFound, refusal(codes.AlreadyExists): client.ErrNameReused,
	refusal(codes.ResourceExhausted): client.ErrUnavailable,
}

// honest is what the caller of a change must hear after these sends, and how many it takes: 0 for all that the time allows.
func honest(sends []*call) (needed int, _ error) {
	doubt := false
	for i, send := range sends {
		switch final := finalRefusals[send.fault]; {
		case send.fault == fault{}:
			return i + 1, nil
		case final != nil && (!doubt || send.fault.Code == codes.AlreadyExists):
			return i + 1, final
		case send.fault == refusal(codes.NotFound) || send.fault == refusal(codes.FailedPrecondition):
			return i + 1, client.ErrUnknown
		}
		doubt = doubt || !send.fault.Unsent && !send.fault.Refused
	}
	if doubt {
		return 0, client.ErrUnknown
	}
	return 0, client.ErrUnavailable
}

// checkResends holds all sends of one call to being one request, for one cluster, that a node gives up in time.
func checkResends(sends []*call) error {
	for _, send := range sends {
		if !proto.Equal(without(send.request, "timeout_ms"), without(sends[0].request, "timeout_ms")) {
			return fmt.Errorf("{%v} was sent again as {%v}", sends[0].request, send.request)
		}
		if send.cluster != ownCluster {
			return fmt.Errorf("a send was for the cluster %q", send.cluster)
		}
		if timed, ok := send.request.(interface{ GetTimeoutMs() uint32 }); ok {
			if given, left := time.Duration(timed.GetTimeoutMs())*time.Millisecond, send.deadline.Sub(send.at); given == 0 || given >= left {
				return fmt.Errorf("the node was given %v of the %v that were left", given, left)
			}
		}
	}
	return nil
}

func (n *nodes) writeThrough(ctx context.Context, replies script) error {
	ctx, cancel := context.WithTimeout(ctx, 220*time.Millisecond)
	defer cancel()
	n.on("Execute", replies...)
	_, err := n.Do(ctx, client.Add("a", 1))
	synctest.Wait()
	sends := n.got("Execute")
	switch needed, want := honest(sends); {
	case !means(err, want):
		return fmt.Errorf("got %w, want %w", err, want)
	case needed == 0 && ctx.Err() == nil || needed > 0 && needed != len(sends):
		return fmt.Errorf("it ended after %d sends", len(sends))
	}
	return checkResends(sends)
}

func TestAWriteIsToldHonestlyAfterAnyFailures(t *testing.T) {
	// A code with no trailer is not the node's: gRPC gives the first for a large reply, and a proxy may give any.
	faults := []any{unreachable, lost, late, silence, refusal(codes.Unavailable),
		fault{Name: "too large", Code: codes.ResourceExhausted}, fault{Name: "from a proxy", Code: codes.AlreadyExists}}
	for final := range finalRefusals {
		faults = append(faults, final)
	}
	sampled := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}, TraceFlags: trace.FlagsSampled})
	for _, way := range []struct {
		name             string
		endpoints, depth int
		span             trace.SpanContext
	}{{"plain", 2, 3, trace.SpanContext{}}, {"shared", 1, 2, trace.SpanContext{}}, {"traced", 1, 2, sampled}} {
		scripted(t, way.endpoints, func(n *nodes) {
			ctx, cancel := context.WithCancel(trace.ContextWithSpanContext(context.Background(), way.span))
			defer cancel()
			_ = n.writeThrough(ctx, script{committed}) // the client learns its cluster
			for _, replies := range sequences(faults, way.depth) {
				for _, last := range []any{unreachable, committed} {
					if way.name == "shared" {
						go n.Multiplex(ctx)
						synctest.Wait()
					}
					if err := n.writeThrough(ctx, slices.Concat(replies, script{last})); err != nil || n.Multiplexed() && way.name != "shared" {
						t.Errorf("%s, %v and then %v: %v", way.name, replies, last, err)
						return
					}
				}
			}
		})
	}
}

// change is a call that alters the cluster, and the request that it makes.
type change struct {
	method, request string
	reply           proto.Message
	// unique means that the cluster tells two such calls apart, and a resend from both, by what the SDK adds.
	unique bool
	do     func(context.Context, *nodes) error
}

func changes() []change {
	one := func(op client.Op) func(context.Context, *nodes) error {
		return func(ctx context.Context, n *nodes) error { return errorOf(n.Do(ctx, client.Get("r"), op)) }
	}
	const get, id = `operations{get{key:"r"}} `, `transaction:"` + openID + `" `
	saga, members := &api.Saga{State: api.SagaCompleted}, &api.Members{}
	event := &api.Event{Id: "i", Aggregatetype: "a", Aggregateid: "1", Type: "t"}
	return []change{
		{"Execute", get + `operations{put{key:"k" value:"v"}}`, committed, true, one(client.Put("k", "v"))},
		{"Execute", get + `operations{delete{key:"k"}}`, committed, true, one(client.Delete("k"))},
		{"Execute", get + `operations{add{key:"k" delta:1 min:0 max:2}}`, committed, true, one(client.Add("k", 1, client.Min(0), client.Max(2)))},
		{"Execute", get + `operations{emit{id:"i" aggregatetype:"a" aggregateid:"1" type:"t"}}`, committed, true, one(client.Emit(event))},
		{"Execute", get + `name:"n"`, committed, true, func(ctx context.Context, n *nodes) error { return errorOf(n.DoNamed(ctx, "n", client.Get("r"))) }},
		{"Execute", get + `optimistic:true own_operations:1`, committed, true, func(ctx context.Context, n *nodes) error {
			return n.Atomic(ctx, func(_ context.Context, u *client.Unit) error { u.Apply(client.Get("r")); return nil })
		}},
		{"Prepare", id + get, &api.PrepareResponse{}, true, func(ctx context.Context, n *nodes) error { return errorOf(n.Prepare(ctx, openID, client.Get("r"))) }},
		{"Try", id + `try:"t" confirm:"y" cancel:"n" payload:"1"`, &api.TryResponse{}, true, func(ctx context.Context, n *nodes) error {
			return errorOf(n.Try(ctx, openID, client.Reservation{Try: "t", Confirm: "y", Cancel: "n", Payload: []byte("1")}))
		}},
		{"Commit", id, committed, false, func(ctx context.Context, n *nodes) error {
			transaction, err := n.Begin(ctx, client.BeginOptions{})
			if err != nil {
				return err
			}
			return errorOf(transaction.Commit(ctx))
		}},
		{"Abort", id + `reason:"a b"`, committed, false, func(ctx context.Context, n *nodes) error { return errorOf(n.Abort(ctx, openID, "a\nb")) }},
		{"Abort", `name:"n" reason:"a b"`, committed, false, func(ctx context.Context, n *nodes) error { return errorOf(n.GiveUp(ctx, "n", "a\nb")) }},
		{"StartSaga", `name:"n" definition:"d" input:"1"`, saga, false, func(ctx context.Context, n *nodes) error {
			return errorOf(n.StartSaga(ctx, "n", client.SagaText("d").WithInput([]byte("1"))))
		}},
		{"StartSaga", `name:"n" definition:"d" wait:true`, saga, false, func(ctx context.Context, n *nodes) error { return errorOf(n.RunSaga(ctx, "n", client.SagaText("d"))) }},
		{"SteerSaga", `name:"n" action:retry`, saga, false, func(ctx context.Context, n *nodes) error { return errorOf(n.RetrySaga(ctx, "n")) }},
		{"SteerSaga", `name:"n" action:cancel`, saga, false, func(ctx context.Context, n *nodes) error { return errorOf(n.CancelSaga(ctx, "n")) }},
		{"SteerSaga", `name:"n" action:signal signal_name:"s" result:"1"`, saga, false, func(ctx context.Context, n *nodes) error { return errorOf(n.SignalSaga(ctx, "n", "s", []byte("1"))) }},
		{"SteerSaga", `name:"n" action:resolve step:"s" result:"1"`, saga, true, func(ctx context.Context, n *nodes) error { return errorOf(n.ResolveSaga(ctx, "n", "s", []byte("1"))) }},
		{"SteerSaga", `name:"n" action:resolve_failed step:"s"`, saga, true, func(ctx context.Context, n *nodes) error { return errorOf(n.ResolveAsFailed(ctx, "n", "s")) }},
		{"SteerSaga", `name:"n" action:resolve step:"s" compensation:true`, saga, true, func(ctx context.Context, n *nodes) error { return errorOf(n.ResolveCompensation(ctx, "n", "s")) }},
		{"AddRelay", `name:"n"`, &api.AddRelayResponse{}, false, func(ctx context.Context, n *nodes) error { return n.AddRelay(ctx, &api.AddRelayRequest{Name: "n"}) }},
		{"RemoveRelay", `name:"n"`, &api.RemoveRelayResponse{}, false, func(ctx context.Context, n *nodes) error { return n.RemoveRelay(ctx, "n") }},
		{"RetryEvents", `relay:"n" event:"e"`, &api.RetryEventsResponse{}, false, func(ctx context.Context, n *nodes) error { return errorOf(n.RetryEvents(ctx, "n", "e")) }},
		{"DeadLetterEvent", `relay:"n" event:"e"`, &api.DeadLetterEventResponse{}, false, func(ctx context.Context, n *nodes) error { return errorOf(n.DeadLetterEvent(ctx, "n", "e")) }},
		{"DismissHeuristics", id, &api.DismissHeuristicsResponse{}, false, func(ctx context.Context, n *nodes) error { return n.DismissHeuristics(ctx, openID) }},
		{"FinishHeld", id + `verdict:commit`, &api.FinishHeldResponse{}, false, func(ctx context.Context, n *nodes) error { return n.FinishHeld(ctx, openID, true) }},
		{"FinishHeld", id + `verdict:roll_back`, &api.FinishHeldResponse{}, false, func(ctx context.Context, n *nodes) error { return n.FinishHeld(ctx, openID, false) }},
		{"ForgetResource", `resource:"n"`, &api.ForgetResourceResponse{}, false, func(ctx context.Context, n *nodes) error { return n.ForgetResource(ctx, "n", false) }},
		{"AddMember", `name:"n" address:"d:1"`, members, false, func(ctx context.Context, n *nodes) error { return errorOf(n.AddMember(ctx, "n", "d:1", 0)) }},
		{"RemoveMember", `name:"n"`, members, false, func(ctx context.Context, n *nodes) error { return errorOf(n.RemoveMember(ctx, "n")) }},
		{"ReplaceMember", `name:"n" address:"d:1"`, members, false, func(ctx context.Context, n *nodes) error { return errorOf(n.ReplaceMember(ctx, "n", "d:1")) }},
	}
}

func TestEveryChangeIsSentAgainAsItWasOrEndsUnknown(t *testing.T) {
	for _, c := range changes() {
		scripted(t, 2, func(n *nodes) {
			n.stranger = "b:1" // next in line, also for the client's very first call
			var earlier proto.Message
			for _, each := range []struct {
				replies script
				want    error
			}{{script{lost, lost, c.reply}, nil}, {script{lost, unreachable}, client.ErrUnknown}, {script{unreachable}, client.ErrUnavailable}} {
				ctx, cancel := context.WithTimeout(context.Background(), 420*time.Millisecond)
				n.on(c.method, each.replies...)
				err := c.do(ctx, n)
				cancel()
				sends := n.got(c.method)
				if resent := checkResends(sends); !means(err, each.want) || resent != nil || len(sends) == 0 || !reads(sends[0].request, c.request) {
					t.Errorf("%s {%s} after %v: got %v, want %v; %v", c.method, c.request, each.replies, err, each.want, resent)
					return
				}
				// Only the nonce is left to differ.
				request := without(sends[0].request, "timeout_ms", "age_ns")
				if execute, ok := request.(*api.ExecuteRequest); ok {
					request = &api.RequestId{Nonce: execute.GetRequestId().GetNonce()}
				}
				if c.unique && proto.Equal(request, earlier) {
					t.Errorf("%s {%s}: a second call would pass for a resend", c.method, c.request)
				}
				earlier = request
			}
		})
	}
}

func TestOperationsAndAnswersKeepTheirMeaning(t *testing.T) {
	scripted(t, 1, func(n *nodes) {
		for test, op := range map[string]client.Op{
			`exists:true`: client.CheckExists("k"), `exists:false`: client.CheckMissing("k"), `equals:"v"`: client.CheckEquals("k", "v"),
			`equals_binary:"\xff"`: client.CheckEquals("k", "\xff"), `differs:"v"`: client.CheckDiffers("k", "v"),
			`at_least:1`: client.CheckAtLeast("k", 1), `at_most:1`: client.CheckAtMost("k", 1), `above:1`: client.CheckAbove("k", 1),
			`below:1`: client.CheckBelow("k", 1), `version:"v"`: client.CheckVersion("k", "v"), `scan_version:"v"`: client.CheckScanVersion("k", "v"),
		} {
			n.on("Execute", committed)
			if _, err := n.Do(context.Background(), op); err != nil || !reads(n.got("Execute")[0].request, `operations{check{key:"k" `+test+`}}`) {
				t.Errorf("the check %s was sent as another: %v", test, err)
			}
		}
		for number := range api.Cause_name {
			cause := api.Cause(number)
			n.on("Execute", aborted(cause), &api.Answer{Cause: cause})
			_, first := n.Do(context.Background(), client.Delete("k"))
			_, second := n.Do(context.Background(), client.Delete("k"))
			// Whoever hears of a conflict runs the work again.
			if conflict := cause == api.Cause_conflict || cause == api.Cause_stale_read; !means(first, client.ErrAborted) || errors.Is(first, client.ErrConflict) != conflict ||
				!means(second, client.ErrUnknown) || errors.Is(second, client.ErrConflict) || errors.Is(second, client.ErrCheckFailed) || errors.Is(second, client.ErrFull) {
				t.Errorf("for the cause %v, %q or %q matches the wrong errors", cause, first, second)
			}
		}
		n.on("Execute", &api.Answer{Outcome: api.Outcome_committed, Pages: []*api.Page{{Next: "k"}}}, unreachable)
		var errs []error
		for _, err := range n.Scan(context.Background(), "") {
			errs = append(errs, err)
		}
		if len(errs) != 2 || errs[0] != nil || !means(errs[1], client.ErrUnavailable) {
			t.Errorf("a scan that lost its second page gave %v", errs)
		}
	})
}

func TestAnAnswerFromASecondClusterIsDropped(t *testing.T) {
	scripted(t, 2, func(n *nodes) {
		n.stranger = "a:1"
		// While the stranger works on the first call, a second call is answered by the other endpoint.
		n.on("GetStatus", unreachable, &api.Status{})
		n.on("GetOutcome", func(*call) any {
			if _, err := n.Status(context.Background()); err != nil {
				t.Error(err)
			}
			return aborted(api.Cause_no_record)
		}, committed)
		if _, err := n.OutcomeByID(context.Background(), openID); err != nil {
			t.Errorf("got %v, want the commit that its own cluster knows", err)
		}
	})
}

func TestARequestExpiresSoonAfterItsDeadlineInClusterTime(t *testing.T) {
	scripted(t, 1, func(n *nodes) {
		ahead := epoch
		n.on("GetClock", func(*call) any { return &api.Clock{Cluster: ownCluster, NowNs: int64(ahead + time.Since(n.began))} })
		for i, step := range []struct{ idle, jump, timeout time.Duration }{
			{0, 0, time.Second}, {2 * time.Second, 0, time.Minute}, {5 * time.Second, time.Hour, time.Hour}, {time.Hour, -time.Hour, time.Second},
		} {
			time.Sleep(step.idle)
			ahead += step.jump
			n.on("Execute", committed)
			n.on("StartSaga", &api.Saga{})
			ctx, cancel := context.WithTimeout(context.Background(), step.timeout)
			err := errors.Join(errorOf(n.Do(ctx, client.Delete("k"))), errorOf(n.StartSaga(ctx, "n", client.SagaText("d"))),
				n.Atomic(ctx, func(_ context.Context, u *client.Unit) error { u.Apply(client.Delete("k")); return nil }))
			cancel()
			now := ahead + time.Since(n.began)
			for _, send := range n.got("Execute", "StartSaga") {
				execute, _ := send.request.(*api.ExecuteRequest)
				start, _ := send.request.(*api.StartSagaRequest)
				if left := time.Duration(execute.GetRequestId().GetExpiresNs()+start.GetExpiresNs()) - now; err != nil ||
					left != min(step.timeout, api.MaxTimeout)+api.IDMargin || execute != nil && execute.GetAgeNs() != int64(now) {
					t.Errorf("step %d: {%v} expires in %v: %v", i, send.request, left, err)
				}
			}
		}

		// An old reading serves nobody, also while another caller is renewing it.
		time.Sleep(time.Minute)
		n.on("Execute", committed)
		n.on("GetClock", func(*call) any {
			_, _ = n.Do(context.Background(), client.Delete("k"))
			return &api.Clock{Cluster: "x'"}
		}, unreachable)
		if _, err := n.Do(context.Background(), client.Delete("k")); err == nil || len(n.got("Execute")) > 0 {
			t.Errorf("with no clock, a write was sent: %v", err)
		}
	})
}

func TestACallLeavesOnlyANodeThatCannotAnswerIt(t *testing.T) {
	well := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}
	cutOff := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}
	for name, c := range map[string]struct {
		a, b, c script
		visits  string
	}{
		"silent":              {script{silence}, script{well}, script{well}, "ab"},
		"silent after a time": {script{well, well, silence}, script{well}, script{well}, "ab"},
		"cut off":             {script{cutOff}, script{cutOff}, script{well}, "ac"},
		"all cut off":         {script{cutOff}, script{cutOff}, script{silence}, "a"},
		"waiting for a lock":  {script{well}, script{well}, script{well}, "a"},
	} {
		scripted(t, 3, func(n *nodes) {
			probes, scripts := map[string]int{}, map[string]script{"a:1": c.a, "b:1": c.b, "c:1": c.c}
			n.on("Check", func(probe *call) any {
				probes[probe.endpoint]++
				return scripts[probe.endpoint][min(probes[probe.endpoint], len(scripts[probe.endpoint]))-1]
			})
			n.on("Execute", silence, committed)
			_, err := n.Do(context.Background(), client.Delete("k"))
			visits := ""
			for _, send := range n.got("Execute") {
				visits += send.endpoint[:1]
			}
			if visits != c.visits || !means(err, map[string]error{"a": client.ErrUnknown}[visits]) {
				t.Errorf("%s: it went to %s and gave %v; want %s", name, visits, err, c.visits)
			}
			time.Sleep(time.Minute) // for the last probe
		})
	}
}

// fullDisk takes so many writes.
type fullDisk int

func (room *fullDisk) Write(data []byte) (int, error) {
	if *room--; *room < 0 {
		return 0, errOwn
	}
	return len(data), nil
}

func TestABackupSucceedsOnlyIfAllOfItIsWritten(t *testing.T) {
	sum := sha256.Sum256([]byte("ab"))
	a, b, end := &api.BackupPiece{Data: []byte("a")}, &api.BackupPiece{Data: []byte("b")}, &api.BackupPiece{Checksum: sum[:]}
	scripted(t, 1, func(n *nodes) {
		take := func(to io.Writer, pieces ...any) error {
			n.on("Backup", pieces...)
			return errorOf(n.Backup(context.Background(), to, nil))
		}
		var file bytes.Buffer
		if err := take(&file, a, b, end); err != nil || file.String() != "ab"+string(sum[:]) || n.got("Backup")[0].cluster != ownCluster {
			t.Errorf("the file holds %q: %v", file.String(), err)
		}
		for name, err := range map[string]error{
			"a missing piece": take(io.Discard, a, end), "no checksum": take(io.Discard, a, b, fault{}), "a lost stream": take(io.Discard, a, b, lost),
			"no room for a piece": take(new(fullDisk(1)), a, b, end), "no room for the checksum": take(new(fullDisk(2)), a, b, end),
		} {
			if err == nil {
				t.Errorf("a backup with %s succeeded", name)
			}
		}
	})
}
