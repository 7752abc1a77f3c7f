package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// store answers a Transact's reads, a key to a page, and gives each answer a version of its own.
type store struct {
	keys     map[string]string
	requests int
	// checks would validate all that it has answered, and final holds the requests that were no reads.
	checks  string
	scanned []string
	final   []*api.ExecuteRequest
}

func (s *store) execute(c *call) any {
	request := c.request.(*api.ExecuteRequest)
	if request.GetOptimistic() {
		s.final = append(s.final, request)
		return committed
	}
	s.requests++
	answer, version := &api.Answer{Outcome: api.Outcome_committed}, fmt.Sprint("v", s.requests)
	read := func(key string) {
		value, found := s.keys[key]
		answer.Reads = append(answer.Reads, &api.Read{Key: key, Found: found, Content: &api.Read_Value{Value: value}, Version: version})
	}
	for _, op := range request.GetOperations() {
		if get := op.GetGet(); get != nil {
			read(get.GetKey())
			s.checks += fmt.Sprintf(`operations{check{key:%q version:%q}}`, get.GetKey(), version)
			continue
		}
		prefix, page := op.GetScan().GetPrefix(), &api.Page{Version: version}
		rest := slices.DeleteFunc(keysUnder(s.keys, prefix), func(key string) bool { return key <= op.GetScan().GetAfter() })
		if len(rest) > 0 {
			read(rest[0])
		}
		if len(rest) > 1 {
			page.Next = rest[0]
		}
		answer.Pages = append(answer.Pages, page)
		if !slices.Contains(s.scanned, prefix) {
			s.scanned = append(s.scanned, prefix)
			s.checks += fmt.Sprintf(`operations{check{key:%q scan_version:%q}}`, prefix, version)
		}
	}
	return answer
}

func keysUnder(keys map[string]string, prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// model is what a function should see, and what it has applied.
type model struct {
	keys    map[string]string
	applied []string
}

func (m *model) step(tx *client.Tx, step string) (err error) {
	verb, key, _ := strings.Cut(step, " ")
	var got []client.Read
	var keys []string
	switch verb {
	case "get":
		keys = strings.Fields(key)
		got, err = tx.GetAll(keys...)
	case "scan":
		keys = keysUnder(m.keys, key)
		got, err = tx.Scan(key)
	case "put":
		tx.Put(key, "7")
		m.keys[key], m.applied = "7", append(m.applied, fmt.Sprintf(`operations{put{key:%q value:"7"}}`, key))
	case "add":
		tx.Apply(client.Add(key, 10))
		n, _ := strconv.Atoi(m.keys[key]) // 0 if missing
		m.keys[key], m.applied = strconv.Itoa(n+10), append(m.applied, fmt.Sprintf(`operations{add{key:%q delta:10}}`, key))
	case "delete":
		tx.Delete(key)
		delete(m.keys, key)
		m.applied = append(m.applied, fmt.Sprintf(`operations{delete{key:%q}}`, key))
	case "check":
		tx.Apply(client.CheckExists(key))
		m.applied = append(m.applied, fmt.Sprintf(`operations{check{key:%q exists:true}}`, key))
	}
	if err == nil && !slices.EqualFunc(got, keys, func(read client.Read, key string) bool {
		value, found := m.keys[key]
		return read.Key == key && read.Found == found && read.Value == value
	}) {
		return fmt.Errorf("%s gave %v, of %v", step, got, m.keys)
	}
	return err
}

func (n *nodes) transactSteps(name string, steps []string, ending error) error {
	s := &store{keys: map[string]string{"p/a": "1", "p/b": "2", "q": "3"}}
	m := &model{keys: maps.Clone(s.keys)}
	n.on("Execute", s.execute)
	n.on("GetOutcome", &api.Answer{Cause: api.Cause_no_record})
	if _, err := n.TransactNamed(context.Background(), name, func(tx *client.Tx) error {
		for _, step := range steps {
			if err := m.step(tx, step); err != nil {
				return err
			}
		}
		return ending
	}); !means(err, ending) {
		return fmt.Errorf("it gave %w", err)
	}
	want := s.checks + "optimistic:true"
	if ending == nil && (name != "" || len(m.applied) > 0) {
		want += fmt.Sprintf(" name:%q own_operations:%d %s", name, len(m.applied), strings.Join(m.applied, ""))
	} else if s.requests <= 1 && len(s.final) == 0 {
		return nil // one request reads one state
	}
	if len(s.final) != 1 || !reads(s.final[0], want) {
		return fmt.Errorf("after %d reads it sent %v, want {%s}", s.requests, s.final, want)
	}
	return nil
}

func TestTransactValidatesAllThatItRead(t *testing.T) {
	steps := []string{"get p/a", "get p/a p/c", "scan p/", "scan q", "scan none", "put p/a", "add p/a", "add p/c", "delete p/a", "check q"}
	scripted(t, 1, func(n *nodes) {
		for _, steps := range sequences(steps, 3) {
			err := errors.Join(n.transactSteps("", steps, nil), n.transactSteps("", steps, errOwn))
			if len(steps) < 3 {
				err = errors.Join(err, n.transactSteps("n", steps, nil), n.transactSteps("n", steps, errOwn))
			}
			if err != nil {
				t.Errorf("%q: %v", steps, err)
				return
			}
		}
	})
}

func TestTransactRunsAgainOnlyAfterACertainConflict(t *testing.T) {
	read := &api.Answer{Outcome: api.Outcome_committed, Reads: []*api.Read{{Key: "k", Found: true, Content: &api.Read_Value{Value: "1"}}}, Pages: []*api.Page{{Version: "v"}}}
	stale, conflict, down := aborted(api.Cause_stale_read), aborted(api.Cause_conflict), aborted(api.Cause_unavailable)
	// These drop the errors of their reads.
	type function = func(*client.Tx) error
	plain := func(do func(*client.Tx)) function { return func(tx *client.Tx) error { do(tx); return nil } }
	write := plain(func(tx *client.Tx) { tx.Put("k", "1") })
	look := plain(func(tx *client.Tx) { _, _ = tx.Get("k"); _, _ = tx.Scan("") })
	update := func(tx *client.Tx) error { return errors.Join(look(tx), write(tx)) }
	refuse := func(tx *client.Tx) error { return errors.Join(look(tx), errOwn) }
	overflow := func(tx *client.Tx) error { tx.Apply(client.Add("k", math.MaxInt64)); return errorOf(tx.Get("k")) }
	const many = -1
	for name, c := range map[string]struct {
		fn             func(*client.Tx) error
		replies        script
		runs           int
		unnamed, named error
		// consumes means that the SDK asks for the name to be aborted.
		consumes bool
	}{
		"conflicts, then a commit":       {write, script{stale, conflict, committed}, 3, nil, nil, false},
		"conflicts to the end":           {write, script{conflict}, many, client.ErrAborted, client.ErrUnknown, false},
		"a conflict, then no node":       {write, script{conflict, unreachable}, 2, client.ErrAborted, client.ErrUnknown, false},
		"a conflict, then a full node":   {write, script{conflict, refusal(codes.ResourceExhausted)}, 2, client.ErrUnavailable, client.ErrUnavailable, false},
		"a conflict, then no answer":     {write, script{conflict, silence}, 2, client.ErrUnknown, client.ErrUnknown, false},
		"a conflict that is not logged":  {write, script{&api.Answer{Cause: api.Cause_conflict}, committed}, 1, client.ErrUnknown, client.ErrUnknown, false},
		"a failed check":                 {write, script{aborted(api.Cause_check_failed), committed}, 1, client.ErrAborted, client.ErrAborted, false},
		"a read in conflict":             {update, script{conflict, read}, 2, nil, nil, false},
		"a read that fails":              {update, script{down, read}, 1, client.ErrAborted, client.ErrUnknown, false},
		"a scan that fails":              {update, script{read, refusal(codes.PermissionDenied), read}, 1, client.ErrDenied, client.ErrDenied, false},
		"a read that is too large":       {update, script{aborted(api.Cause_too_large), read}, 1, client.ErrAborted, client.ErrAborted, true},
		"stale reads":                    {look, script{read, read, stale, read}, 2, nil, nil, false},
		"reads that cannot be validated": {look, script{read, read, unreachable}, 1, client.ErrUnavailable, client.ErrUnavailable, false},
		"an error on stale reads":        {refuse, script{read, read, stale, read}, 2, errOwn, errOwn, false},
		"an error on doubtful reads":     {refuse, script{read, read, down}, 1, client.ErrAborted, client.ErrUnknown, false},
		"an add that overflows":          {overflow, script{read}, 1, client.ErrAborted, client.ErrAborted, true},
		"a read among the writes":        {func(tx *client.Tx) error { tx.Apply(client.Get("k")); return nil }, script{read}, 1, client.ErrInvalid, client.ErrInvalid, false},
	} {
		for key, want := range map[string]error{"": c.unnamed, "n": c.named} {
			scripted(t, 1, func(n *nodes) {
				n.on("Execute", c.replies...)
				n.on("GetOutcome", &api.Answer{Cause: api.Cause_no_record})
				n.on("Abort", aborted(api.Cause_refused))
				ctx, cancel := context.WithTimeout(context.Background(), time.Second)
				defer cancel()
				runs := 0
				_, err := n.TransactNamed(ctx, key, func(tx *client.Tx) error { runs++; return c.fn(tx) })
				if aborts := len(n.got("Abort")); !means(err, want) || runs != c.runs && c.runs != many || (aborts > 0) != (c.consumes && key != "") {
					t.Errorf("%s, named %q: got %v after %d runs and %d aborts, want %v after %d runs", name, key, err, runs, aborts, want, c.runs)
				}
				if slices.ContainsFunc(n.got("Execute"), func(send *call) bool { return send.request.(*api.ExecuteRequest).GetAgeNs() != int64(epoch) }) {
					t.Errorf("%s: a request lost the age of the first run, and so may starve", name)
				}
			})
		}
	}
}
