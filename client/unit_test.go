package client_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/sql/xa"
)

const postgres, mysql = api.Database_postgres, api.Database_mysql

func withVerdict(outcome api.Outcome, verdict api.Verdict) *api.Answer {
	return &api.Answer{Outcome: outcome, Verdict: &verdict}
}

// withUnits is scripted, with nodes that accept every vote and log every abort.
func withUnits(t *testing.T, test func(context.Context, *nodes)) {
	t.Helper()
	scripted(t, 1, func(n *nodes) {
		n.knowing("db")
		n.on("Execute", withVerdict(api.Outcome_committed, api.Verdict_commit))
		n.on("Prepare", &api.PrepareResponse{Receipt: "r"})
		n.on("GetOutcome", &api.Answer{Cause: api.Cause_no_record})
		n.on("Abort", func(c *call) any {
			request := c.request.(*api.AbortRequest)
			return &api.Answer{Outcome: api.Outcome_aborted, Cause: request.GetCause(), Reason: request.GetReason()}
		})
		test(context.Background(), n)
	})
}

// checkVotes holds a call's votes to the branches that the nodes will look for.
func checkVotes(send *call, conns []*fakeConn) error {
	attempt := xa.Attempt(0xff, []byte("twelve bytes"), 7) // of openID
	if execute, ok := send.request.(*api.ExecuteRequest); ok {
		attempt = xa.Attempt(execute.GetRequestId().GetExpiresNs(), execute.GetRequestId().GetNonce(), 0)
	}
	var numbers []uint64
	if votes := send.request.(interface{ GetBranches() []*api.Branch }).GetBranches(); !slices.EqualFunc(votes, conns, func(vote *api.Branch, c *fakeConn) bool {
		id := xa.ID{Cluster: ownCluster, Attempt: attempt, Resource: vote.GetResource(), Number: vote.GetNumber()}
		fresh := !slices.Contains(numbers, id.Number)
		numbers = append(numbers, id.Number)
		return fresh && proto.Equal(vote, c.vote(id.Number)) && (c.readOnly || c.id == id.Literal(c.kind)) &&
			slices.ContainsFunc(c.statements, func(statement string) bool { return strings.Contains(statement, "ISOLATION LEVEL SERIALIZABLE") })
	}) {
		return fmt.Errorf("the votes %v are not those of the branches", votes)
	}
	return nil
}

func TestAPreparedBranchEndsOnlyAsTheClusterSays(t *testing.T) {
	ended := func(answer *api.Answer) script { return script{&api.PrepareResponse{Ended: answer}} }
	outage := &api.Answer{Outcome: api.Outcome_aborted, Cause: api.Cause_unavailable, Verdict: api.Verdict_roll_back.Enum()}
	for i, c := range []struct {
		method  string
		replies script
		state   string
		want    error
		// aborts means that the SDK must abort the transaction, and drops that it must close the connections.
		aborts, drops bool
	}{
		{"Execute", script{lost, withVerdict(api.Outcome_committed, api.Verdict_commit)}, txCommitted, nil, false, false},
		{"Execute", script{withVerdict(api.Outcome_committed, api.Verdict_roll_back)}, txNone, nil, false, false}, // another request has the name
		{"Execute", script{withVerdict(api.Outcome_aborted, api.Verdict_roll_back)}, txNone, client.ErrAborted, false, false},
		{"Execute", script{withVerdict(api.Outcome_unknown, api.Verdict_roll_back)}, txNone, client.ErrUnknown, false, false},
		{"Execute", script{outage}, txNone, client.ErrAborted, false, true},
		{"Execute", script{committed}, txPrepared, nil, false, false},
		{"Execute", script{&api.Answer{}}, txPrepared, client.ErrUnknown, false, false},
		{"Execute", script{silence}, txPrepared, client.ErrUnknown, false, false},
		{"Execute", script{lost, unreachable}, txPrepared, client.ErrUnknown, false, false},
		{"Execute", script{lost, refusal(codes.InvalidArgument)}, txPrepared, client.ErrUnknown, false, false},
		{"Execute", script{unreachable}, txNone, client.ErrUnavailable, false, false},
		{"Execute", script{refusal(codes.AlreadyExists)}, txNone, client.ErrNameReused, false, false},
		{"Prepare", script{lost, &api.PrepareResponse{Receipt: "r"}}, txPrepared, nil, false, false},
		{"Prepare", ended(aborted(api.Cause_conflict)), txNone, client.ErrAborted, false, false},
		{"Prepare", ended(outage), txNone, client.ErrAborted, false, true},
		{"Prepare", ended(committed), txPrepared, client.ErrAlreadyCommitted, false, false},
		{"Prepare", ended(&api.Answer{}), txPrepared, client.ErrUnknown, true, false},
		{"Prepare", script{silence}, txPrepared, client.ErrUnknown, true, true},
		{"Prepare", script{unreachable}, txPrepared, client.ErrUnavailable, true, false},
	} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			conns := []*fakeConn{newConn(postgres), newConn(mysql), newConn(mysql), newConn(postgres)}
			conns[3].readOnly = true
			n.on(c.method, c.replies...)
			var err error
			if c.method == "Execute" {
				_, err = n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, updating(conns...))
			} else {
				_, err = n.Join(ctx, openID, updating(conns...))
			}
			aborts := slices.ContainsFunc(n.got("Abort"), func(send *call) bool { return send.fault == fault{} })
			if !means(err, c.want) || aborts != c.aborts || conns[0].pooled == c.drops || len(n.got(c.method)) == 0 {
				t.Errorf("case %d: got %v, want %v; it aborted: %t; it pooled the connection: %t", i, err, c.want, aborts, conns[0].pooled)
				return
			}
			readOnly := strings.Replace(c.state, txPrepared, txNone, 1)
			if err := errors.Join(checkVotes(n.got(c.method)[0], conns), conns[0].check(c.state), conns[1].check(c.state), conns[3].check(readOnly)); err != nil {
				t.Errorf("case %d: %v", i, err)
			}
		})
	}
}

// failAt has one statement, counted from 1, be rejected, or lose its connection before or after it has taken effect.
func (c *fakeConn) failAt(at int, how string) {
	c.trouble = func(_ context.Context, _ string, apply func() error) error {
		switch {
		case len(c.statements) != at:
			return apply()
		case how == "rejected":
			return serverError(map[api.Database]string{postgres: "23505", mysql: "1062/23000"}[c.kind])
		case how == "unanswered":
			_ = apply() // nobody hears it
		}
		c.broken = true
		return io.ErrUnexpectedEOF
	}
}

// runWithFailure runs a unit whose first connection may fail, and checks that all branches end as its caller hears.
func (n *nodes) runWithFailure(way string, conns []*fakeConn) error {
	victim, fn := conns[0], updating(conns...)
	var err, premature error
	vote := func(reply any) func(*call) any {
		return func(*call) any {
			if victim.failed != "" {
				premature = fmt.Errorf("it voted after the failure of %s", victim.failed)
			}
			return reply
		}
	}
	n.on("Execute", vote(withVerdict(api.Outcome_committed, api.Verdict_commit)))
	n.on("Prepare", vote(&api.PrepareResponse{Receipt: "r"}))
	want := txCommitted
	switch way {
	case "Join":
		want, err = txPrepared, errorOf(n.Join(context.Background(), openID, fn))
	case "own error":
		err = n.Atomic(context.Background(), func(ctx context.Context, u *client.Unit) error { return cmp.Or(fn(ctx, u), errOwn) })
	default:
		err = n.Atomic(context.Background(), fn)
	}
	committing := strings.Contains(victim.failed, "COMMIT")
	switch {
	case len(conns) == 1 && committing && victim.broken: // one phase
		if !means(err, client.ErrUnknown) {
			return fmt.Errorf("a commit with no answer gave %w", err)
		}
		return victim.check(txNone, txCommitted)
	case err != nil && !means(err, client.ErrAborted) && !means(err, errOwn), err != nil && way == "Join" && len(n.got("Abort")) == 0:
		return fmt.Errorf("it gave %w, with %d aborts", err, len(n.got("Abort")))
	case err != nil:
		want = txNone
	}
	for _, c := range conns {
		states := []string{want}
		if c.readOnly {
			states = append(states, txNone)
		} else if c == victim && (committing || victim.broken) && len(conns) > 1 {
			states = append(states, txPrepared) // for recovery
		}
		premature = errors.Join(premature, c.check(states...))
	}
	return premature
}

func TestAUnitIsAllOrNothingWhicheverStatementFails(t *testing.T) {
	for name, victim := range map[string]func(*fakeConn){
		"PostgreSQL": func(*fakeConn) {}, "MySQL": func(c *fakeConn) { c.kind = mysql },
		"a reader": func(c *fakeConn) { c.readOnly = true }, "another role": func(c *fakeConn) { c.borrowed = "tenant" },
	} {
		for _, way := range []string{"alone", "Atomic", "Join", "own error"} {
			for _, how := range []string{"rejected", "unsent", "unanswered"} {
				for at, reached := 1, true; reached; at++ {
					withUnits(t, func(_ context.Context, n *nodes) {
						conns := []*fakeConn{newConn(postgres)}
						if way != "alone" {
							conns = append(conns, newConn(postgres), newConn(mysql))
							conns[1].server = "s2"
						}
						victim(conns[0])
						conns[0].failAt(at, how)
						if err := n.runWithFailure(way, conns); err != nil {
							t.Errorf("%s, %s, with statement %d %s: %v", name, way, at, how, err)
						}
						reached = len(conns[0].statements) >= at
					})
				}
			}
		}
	}
}

func TestACommitInOnePhaseIsAbortedOnlyOnTheDatabasesWord(t *testing.T) {
	for want, codes := range map[error]string{
		client.ErrAborted: "23503 40001 40P01 P0001 1213/40001 1614/XA102",
		client.ErrUnknown: "40003 08006 08007 53100 57014 57P01 58030 XX000 1180/HY000 1205/HY000 1317/70100 1401/XAE03 1399/XAE07",
	} {
		for code := range strings.FieldsSeq(codes) {
			withUnits(t, func(ctx context.Context, n *nodes) {
				if err := n.Atomic(ctx, updating(connFor(code).failOn("COMMIT", serverError(code)))); !means(err, want) {
					t.Errorf("%s: got %v, want %v", code, err, want)
				}
			})
		}
	}
}

func connFor(code string) *fakeConn {
	if strings.Contains(code, "/") {
		return newConn(mysql)
	}
	return newConn(postgres)
}

func TestOnlyALoneUnnamedBranchCommitsInOnePhase(t *testing.T) {
	for want, c := range map[string]struct {
		name string
		ops  []client.Op
	}{`name:"n"`: {"n", nil}, `operations{delete{key:"k"}} own_operations:1`: {"", []client.Op{client.Delete("k")}}} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			conn := newConn(postgres)
			_, err := n.AtomicWith(ctx, client.AtomicOptions{Name: c.name}, func(ctx context.Context, u *client.Unit) error {
				u.Apply(c.ops...)
				return updating(conn)(ctx, u)
			})
			if sends := n.got("Execute"); err != nil || len(sends) != 1 || !reads(without(sends[0].request, "branches"), want+" optimistic:true") || checkVotes(sends[0], []*fakeConn{conn}) != nil {
				t.Errorf("got %v, and no request {%s} with the branch's vote", err, want)
			}
		})
	}
}

func TestOnlyAFailureOfTheWorkConsumesAName(t *testing.T) {
	for _, c := range []struct {
		cause    api.Cause
		consumes bool
		codes    string
	}{
		{api.Cause_refused, true, "02000 21000 22012 23505 27000 44000 P0001 U0001 1062/23000 30001/45000 " +
			"1172/42000 1265/01000 1300/HY000 1366/HY000 1411/HY000 1525/HY000 1369/HY000 1644/HY000 3819/HY000"},
		{api.Cause_refused, false, "0A000 25001 28000 2F000 3D000 3F000 42501 42703 54000 55000 58030 F0000 HV000 XX000 2200H 22023 22P03 " +
			"167/22003 1052/23000 1058/21S01 1136/21S01 1222/21000 1146/42S02 1364/HY000 1399/XAE07"},
		{api.Cause_conflict, false, "40001 40P01 55P03 1213/40001 1205/HY000 3572/HY000 1614/XA102 1020/HY000"},
		{api.Cause_unavailable, false, "08006 53300 57P01 57014 25P03 25P04 25006 26000 42P05 1317/70100 3024/HY000 1290/HY000 1203/42000 1226/42000"},
	} {
		for code := range strings.FieldsSeq(c.codes) {
			withUnits(t, func(ctx context.Context, n *nodes) {
				conn := connFor(code).failOn("UPDATE", serverError(code))
				result, err := n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, updating(conn))
				if result.Cause != c.cause || errors.Is(err, client.ErrAborted) != c.consumes || (len(n.got("Abort")) > 0) != c.consumes || conn.pooled == (c.cause == api.Cause_unavailable) {
					t.Errorf("%s: got %v (%v), and pooled the connection: %t", code, err, result.Cause, conn.pooled)
				}
				// The coordinator consumes a transaction's name for the cause refused.
				_, err = n.Join(ctx, openID, updating(connFor(code).failOn("UPDATE", serverError(code))))
				if aborts := n.got("Abort"); !means(err, client.ErrAborted) || len(aborts) == 0 ||
					(aborts[len(aborts)-1].request.(*api.AbortRequest).GetCause() == api.Cause_refused) != c.consumes {
					t.Errorf("%s: a join gave %v, and the wrong cause or no abort", code, err)
				}
			})
		}
	}
}

func TestANamedFailureSaysWhatTheClusterHasLogged(t *testing.T) {
	failures := map[string]func() work{
		"work":   func() work { return updating(newConn(postgres).failOn("UPDATE", serverError("23505"))) },
		"timing": func() work { return updating(newConn(postgres).failOn("UPDATE", serverError("40001"))) },
		"own":    func() work { return func(context.Context, *client.Unit) error { return errOwn } },
	}
	replayed := func(outcome api.Outcome) *api.Answer { return &api.Answer{Outcome: outcome, Replayed: true} }
	for reply, want := range map[any]error{
		replayed(api.Outcome_committed): nil, replayed(api.Outcome_aborted): client.ErrAborted, refusal(codes.AlreadyExists): client.ErrNameReused,
		&api.Answer{}: client.ErrUnknown, lost: client.ErrUnknown, unreachable: client.ErrUnknown,
	} {
		for name, failure := range failures {
			withUnits(t, func(ctx context.Context, n *nodes) {
				n.on("Abort", reply)
				n.on("GetOutcome", &api.Answer{}, reply) // the name is free until the function has run
				want := want
				if name == "own" && errors.Is(want, client.ErrUnknown) {
					want = errOwn
				}
				result, err := n.AtomicWith(ctx, client.AtomicOptions{Name: "n", Body: "abc"}, failure())
				answer, _ := reply.(*api.Answer)
				if !means(err, want) || result.Replayed != answer.GetReplayed() || slices.ContainsFunc(n.got("Abort", "GetOutcome"), func(send *call) bool {
					return !reads(without(send.request, "cause", "reason"), `name:"n" fingerprint:"\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23"`)
				}) {
					t.Errorf("a failure (%s) that met %v gave %+v, %v; want %v, and the body's fingerprint", name, reply, result, err, want)
				}
			})
		}
	}
}

func TestAFunctionRunsOnlyUnderANameThatIsKnownToBeFree(t *testing.T) {
	for reply, want := range map[any]error{
		committed: nil, aborted(api.Cause_refused): client.ErrAborted, refusal(codes.AlreadyExists): client.ErrNameReused,
		lost: client.ErrUnavailable, unreachable: client.ErrUnavailable,
	} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			n.on("GetOutcome", reply)
			ran := func() error { t.Errorf("a function ran after %v", reply); return errOwn }
			_, unitErr := n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, func(context.Context, *client.Unit) error { return ran() })
			_, txErr := n.TransactNamed(ctx, "n", func(*client.Tx) error { return ran() })
			if !means(unitErr, want) || !means(txErr, want) || len(n.got("Execute", "Abort")) > 0 {
				t.Errorf("a look-up that met %v gave %v and %v; want %v, and no other call", reply, unitErr, txErr, want)
			}
		})
	}
}

func TestAnIdleFunctionThatIsOvertakenGetsTheFirstAnswer(t *testing.T) {
	withUnits(t, func(ctx context.Context, n *nodes) {
		n.on("Execute", &api.Answer{Outcome: api.Outcome_committed, Replayed: true, Reads: []*api.Read{{Key: "alice"}}, Reply: &api.Answer_Response{Response: "first"}})
		ofUnit, unitErr := n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, func(_ context.Context, u *client.Unit) error { u.Respond("own"); return nil })
		ofTx, txErr := n.TransactNamed(ctx, "n", func(tx *client.Tx) error { tx.Respond("own"); return nil })
		for _, result := range []client.Result{ofUnit, ofTx} {
			if unitErr != nil || txErr != nil || result.Response != "first" || len(result.Reads) != 1 {
				t.Errorf("got %+v, %v, %v", result, unitErr, txErr)
			}
		}
	})
}

func TestAJoinThatFailsAbortsTheTransaction(t *testing.T) {
	for reply, want := range map[any]error{aborted(api.Cause_refused): client.ErrAborted, committed: client.ErrAlreadyCommitted,
		&api.Answer{}: client.ErrUnknown, lost: client.ErrUnknown, unreachable: client.ErrUnknown} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			n.on("Abort", reply)
			if _, err := n.Join(ctx, openID, updating(newConn(mysql).failOn("UPDATE", serverError("1062/23000")))); !means(err, want) {
				t.Errorf("with an abort that met %v: got %v, want %v", reply, err, want)
			}
		})
	}
	for name, then := range map[string]func(u *client.Unit, leave func()) error{
		"fails":             func(*client.Unit, func()) error { return errOwn },
		"panics":            func(*client.Unit, func()) error { panic(errOwn) },
		"is cancelled":      func(_ *client.Unit, leave func()) error { leave(); return nil },
		"has an invalid op": func(u *client.Unit, _ func()) error { u.Apply(client.Delete("")); return nil },
		"cannot connect": func(u *client.Unit, _ func()) error {
			_, _ = u.Enlist("mysql", sql.LevelDefault, func(context.Context) (client.Conn, error) { return nil, errOwn })
			return nil
		},
	} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			ctx, leave := context.WithCancel(ctx)
			defer leave()
			conn := newConn(mysql)
			defer func() {
				_ = recover()
				if sends := n.got("Prepare", "Abort"); conn.check(txNone) != nil || len(sends) != 1 || sends[0].method != "Abort" || sends[0].fault != (fault{}) ||
					!slices.ContainsFunc(conn.statements, func(statement string) bool { return strings.HasPrefix(statement, "XA ROLLBACK") }) {
					t.Errorf("a join that %s did not just roll back and abort: %v", name, conn.check(txNone))
				}
			}()
			if _, err := n.Join(ctx, openID, func(ctx context.Context, u *client.Unit) error { return cmp.Or(updating(conn)(ctx, u), then(u, leave)) }); err == nil {
				t.Errorf("a join that %s succeeded", name)
			}
		})
	}
	withUnits(t, func(ctx context.Context, n *nodes) {
		n.on("GetClock", &api.Clock{})
		if _, err := n.Join(ctx, openID, updating()); err == nil || len(n.got("Abort")) == 0 {
			t.Errorf("a join that got no clock gave %v, and no abort", err)
		}
	})
}

func TestNoVoteIsSentForABranchThatTheNodesCouldLose(t *testing.T) {
	// onPrepare runs just after the prepare has taken effect.
	onPrepare := func(c *fakeConn, then func(context.Context)) {
		c.trouble = func(ctx context.Context, statement string, apply func() error) error {
			if strings.Contains(statement, "PREPARE ") {
				defer then(ctx)
			}
			return apply()
		}
	}
	both := []api.Database{postgres, mysql}
	for name, c := range map[string]struct {
		kinds []api.Database
		spoil func(*fakeConn)
		cause api.Cause
	}{
		"another database":        {both, func(c *fakeConn) { c.server, c.identity = "s2", "db2" }, api.Cause_wrong_resource},
		"a foreign role":          {both, func(c *fakeConn) { c.role = "guest" }, api.Cause_wrong_resource},
		"a foreign session role":  {both[:1], func(c *fakeConn) { c.role, c.borrowed = "guest", "app" }, api.Cause_wrong_resource},
		"a standby":               {both, func(c *fakeConn) { c.flaw = string(xa.Standby) }, api.Cause_unavailable},
		"a server without fsync":  {both, func(c *fakeConn) { c.flaw = string(xa.NoFsync) }, api.Cause_wrong_resource},
		"a demotion meanwhile":    {both[1:], func(c *fakeConn) { onPrepare(c, func(context.Context) { c.flaw = string(xa.ReadOnly) }) }, api.Cause_unavailable},
		"a wait that was cut off": {both, func(c *fakeConn) { onPrepare(c, func(ctx context.Context) { <-ctx.Done() }) }, api.Cause_timed_out},
		"a transaction that a statement ended": {both[:1], func(c *fakeConn) {
			c.trouble = func(_ context.Context, statement string, apply func() error) error {
				if statement == "UPDATE" {
					c.state = txNone
				}
				return apply()
			}
		}, api.Cause_refused},
	} {
		for _, kind := range c.kinds {
			withUnits(t, func(ctx context.Context, n *nodes) {
				// A success comes first, and the failure twice, since the client remembers what it has seen.
				for round := range 3 {
					conn, other := newConn(kind), newConn(mysql)
					if round > 0 {
						c.spoil(conn)
					}
					result, err := n.AtomicWith(ctx, client.AtomicOptions{}, updating(conn, other))
					if left := errors.Join(conn.check(txNone), other.check(txNone)); round > 0 && (!means(err, client.ErrAborted) || result.Cause != c.cause || left != nil) || len(n.got("Execute")) != 1 {
						t.Errorf("%s, in %v, round %d: got %v (%v), want %v; %v", name, kind, round, err, result.Cause, c.cause, left)
					}
				}
			})
		}
	}
}

func TestAClientFollowsAResourceToItsNewDatabase(t *testing.T) {
	wrong := &api.Answer{Outcome: api.Outcome_aborted, Cause: api.Cause_wrong_resource, Verdict: api.Verdict_roll_back.Enum()}
	for _, method := range []string{"Execute", "Prepare"} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			run := func(identity string) error {
				conn := newConn(postgres)
				conn.identity, conn.server = identity, identity
				if method == "Prepare" {
					return errorOf(n.Join(ctx, openID, updating(conn)))
				}
				return errorOf(n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, updating(conn)))
			}
			first := run("db")
			n.knowing("db2")
			if err := errors.Join(first, run("db2")); err != nil {
				t.Errorf("%s: %v", method, err)
			}
			// Once a node has refused a vote, nothing more is prepared where no node would look.
			n.knowing("db3")
			n.on("Execute", wrong)
			n.on("Prepare", &api.PrepareResponse{Ended: wrong})
			if first, second := run("db2"), run("db2"); !errors.Is(first, client.ErrWrongResource) || !errors.Is(second, client.ErrWrongResource) || len(n.got(method)) != 1 {
				t.Errorf("%s: got %v and %v, after %d votes", method, first, second, len(n.got(method)))
			}
		})
	}
}

func TestASlowPrepareKeepsALeaseUntilItsVotesAreIn(t *testing.T) {
	withUnits(t, func(ctx context.Context, n *nodes) {
		n.on("Renew", refusal(codes.ResourceExhausted), &api.RenewResponse{})
		conn := newConn(postgres)
		conn.trouble = func(_ context.Context, statement string, apply func() error) error {
			if strings.HasPrefix(statement, "PREPARE") {
				time.Sleep(5 * time.Second)
			}
			return apply()
		}
		n.on("Execute", func(*call) any { time.Sleep(3 * time.Second); return committed })
		if err := n.Atomic(ctx, updating(conn, newConn(mysql))); err != nil {
			t.Error(err)
			return
		}
		id, last := n.got("Execute")[0].request.(*api.ExecuteRequest).GetRequestId(), n.began
		for _, send := range n.got("Renew") {
			if send.at.Sub(last) < time.Second && proto.Equal(send.request.(*api.RenewRequest).GetRequestId(), id) {
				last = send.at
			}
		}
		if time.Since(last) >= time.Second || n.renewed() {
			t.Errorf("the lease lapsed %v before the answer, or outlasts it", time.Since(last))
		}
	})
}

func TestAUnitThatTimesOutHasTimeLeftForItsOutcome(t *testing.T) {
	withUnits(t, func(ctx context.Context, n *nodes) {
		n.on("GetOutcome", &api.Answer{}, committed)
		conn := newConn(mysql)
		result, err := n.AtomicWith(ctx, client.AtomicOptions{Name: "n"}, func(ctx context.Context, u *client.Unit) error {
			err := updating(conn)(ctx, u)
			<-ctx.Done()
			return cmp.Or(err, ctx.Err())
		})
		if err != nil || !result.Replayed || conn.check(txNone) != nil || !conn.pooled {
			t.Errorf("got %+v, %v; want the name's earlier commit, and a clean rollback: %v", result, err, conn.check(txNone))
		}
	})
}

func TestAStatementThatEndsAfterTheDeadlineHasTimedOutWhateverItsDriverSays(t *testing.T) {
	for _, said := range []error{context.DeadlineExceeded, errors.New("invalid connection"), serverError("1205/HY000"), serverError("57014")} {
		withUnits(t, func(ctx context.Context, n *nodes) {
			conn := newConn(mysql)
			conn.trouble = func(ctx context.Context, statement string, apply func() error) error {
				if !strings.Contains(statement, "UPDATE") {
					return apply()
				}
				<-ctx.Done()
				return said
			}
			result, err := n.AtomicWith(ctx, client.AtomicOptions{}, updating(conn))
			if result.Cause != api.Cause_timed_out || !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, said) {
				t.Errorf("after %q it gave %v (%v)", said, err, result.Cause)
			}
		})
	}
}
