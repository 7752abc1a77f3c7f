package sim

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// workload is what clients do in a run, and the checker that judges it.
type workload struct {
	name string
	// opening is stored before the faults, and is no part of the history.
	opening share
	step    func(*client)
	// tend sets up what the workload needs, before the faults and after them. It may be nil.
	tend func(*client)
	// close makes the last reads, once the cluster has settled.
	close func(*client)
	check func([]history.Op) []checker.Anomaly
}

// workloads take turns, seed by seed. The prefix of their keys varies the shards that these lie on.
var workloads = []func(prefix string) workload{bank, lists, names, register, rota, bookings}

// feature is what runs beside a seed's workload, with clients and a history of its own.
type feature int

const (
	plain feature = iota
	withSagas
	withTCC
	withOutbox
	features
	// withWorkflows is for the seeds from WorkflowSeeds on.
	withWorkflows
)

var featureWorkloads = map[feature]func(prefix string) workload{withSagas: sagaRuns, withTCC: trips, withOutbox: emissions, withWorkflows: workflowRuns}

func (w workload) open(c *client) {
	opening := append(share{put("opened", 1)}, w.opening...)
	if answer := c.execute(&api.ExecuteRequest{Operations: opening}); answer.GetOutcome() != api.Outcome_committed {
		c.cluster.locked(func() { c.cluster.fail("with no fault, the first request gets {%v}", answer) })
	}
}

// readAll reads keys in one transaction: by gets, or by a scan of a prefix that they all have.
func (c *client) readAll(op *history.Op, prefix string, keys []string, action history.Action) *api.Answer {
	shares := []share{{scan(prefix)}}
	if !c.oneIn(3) {
		shares = make([]share, min(2, len(keys)))
		for i, key := range keys {
			shares[i%2] = append(shares[i%2], get(key))
		}
	}
	name := op.Name
	op.Name = "" // the read is about the name, and must not use it up
	answer := c.submit(op, false, shares...)
	op.Name = name
	for _, key := range keys {
		op.Steps = append(op.Steps, readStep(action, answer.GetReads(), key))
	}
	return answer
}

func readStep(action history.Action, reads []*api.Read, key string) history.Step {
	if action == history.ReadList {
		return history.Step{Do: action, Key: key, List: numbersAt(reads, key)}
	}
	return history.Step{Do: action, Key: key, Value: numberAt(reads, key)}
}

func reader(prefix string, keys []string, action history.Action) func(*client) {
	return func(c *client) {
		c.do("", func(op *history.Op) *api.Answer { return c.readAll(op, prefix, keys, action) })
	}
}

// bank moves money by adds, among balances so low that their bounds often bind.
func bank(prefix string) workload {
	const opening = 8
	accounts := numberedKeys(prefix, 4)
	audit := reader(prefix, accounts, history.Read)
	w := workload{name: "bank", close: audit,
		check: func(ops []history.Op) []checker.Anomaly {
			return append(checker.Bank(ops, len(accounts), opening), checker.Snapshots(ops, opening)...)
		}}
	for _, account := range accounts {
		w.opening = append(w.opening, put(account, opening))
	}
	w.step = func(c *client) {
		if c.oneIn(3) {
			audit(c)
			return
		}
		if c.oneIn(4) {
			c.view(prefix, accounts, history.Read)
			return
		}
		order, amount := c.Perm(len(accounts)), 1+c.Int64N(opening)
		from, to := accounts[order[0]], accounts[order[1]]
		c.do("", func(op *history.Op) *api.Answer {
			op.Steps = []history.Step{{Do: history.Add, Key: to, Value: amount}, {Do: history.Add, Key: from, Value: -amount}}
			return c.submit(op, false, share{add(to, amount)}, share{add(from, -amount)})
		})
	}
	return w
}

// register reads, writes and swaps single keys.
func register(prefix string) workload {
	keys := numberedKeys(prefix, 2)
	read := func(c *client, key string) { reader(key, []string{key}, history.Read)(c) }
	return workload{name: "register", check: checker.Register,
		close: func(c *client) { read(c, keys[0]); read(c, keys[1]) },
		step: func(c *client) {
			key := pick(c.luck, keys...)
			if c.oneIn(2) {
				read(c, key)
				return
			}
			step := history.Step{Do: history.Write, Key: key, Value: c.Int64N(5)}
			ops := share{put(key, step.Value)}
			if step.Value == 0 {
				ops = share{remove(key)}
			}
			if c.oneIn(2) {
				step.Do, step.Expected = history.Swap, c.Int64N(5)
				ops = append(share{check(&api.Check{Key: key, Test: &api.Check_AtLeast{AtLeast: step.Expected}}),
					check(&api.Check{Key: key, Test: &api.Check_AtMost{AtMost: step.Expected}})}, ops...)
			}
			c.do("", func(op *history.Op) *api.Answer {
				op.Steps = []history.Step{step}
				return c.submit(op, false, ops)
			})
		}}
}

// names has several clients send each named request. Some requests check a
// gate that opens and shuts, so that a second evaluation would differ from the first.
func names(prefix string) workload {
	var mu sync.Mutex
	used := map[string]bool{}
	gate := prefix + "gate"
	counters := func(name string) []string { return numberedKeys(prefix+name+"/", 2) }
	read := func(c *client, name string) {
		c.do(name, func(op *history.Op) *api.Answer { return c.readAll(op, prefix+name+"/", counters(name), history.Read) })
	}
	lookUp := func(c *client, name string) {
		c.do(name, func(*history.Op) *api.Answer {
			// An error is as good as "unknown".
			answer, _ := ask(c, (*service.Service).GetOutcome, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Name{Name: name}})
			return answer
		})
	}
	step := func(c *client) {
		number := int(c.cluster.now()/(400*time.Millisecond)) + c.IntN(3)
		name := fmt.Sprintf("order-%d", number)
		mu.Lock()
		used[name] = true
		mu.Unlock()
		switch c.IntN(8) {
		case 0:
			read(c, name)
		case 1:
			lookUp(c, name)
		case 2:
			c.execute(&api.ExecuteRequest{Operations: share{pick(c.luck, put(gate, 1), remove(gate))}})
		default:
			c.do(name, func(op *history.Op) *api.Answer {
				var shares []share
				for _, key := range counters(name) {
					op.Steps, shares = append(op.Steps, history.Step{Do: history.Add, Key: key, Value: 1}), append(shares, share{add(key, 1)})
				}
				if number%3 == 0 {
					shares = append(shares, share{check(&api.Check{Key: gate, Test: &api.Check_Exists{Exists: true}})})
				}
				return c.submit(op, false, shares...)
			})
		}
	}
	return workload{name: "names", step: step, check: checker.Names, close: func(c *client) {
		for _, name := range slices.Sorted(maps.Keys(used)) {
			read(c, name)
			lookUp(c, name)
		}
	}}
}
