package explore

import (
	"time"

	"github.com/decree/decree/internal/wire"
)

// Seconds is cluster time, which a case advances a second at a time.
type Seconds uint8

func (s Seconds) duration() time.Duration { return time.Duration(s) * time.Second }

// Case is a few requests on a few shards.
type Case struct {
	Name   string
	Shards int
	// Databases is how many of the last shards stand for SQL databases, which take turns under one resource's name.
	Databases int
	Requests  []Request
	// Horizon is where cluster time stops.
	Horizon       Seconds
	NameRetention Seconds
	// AbortName, if set, is a name that somebody aborts.
	AbortName string
	// Expect is what the search must come by.
	Expect Milestones
}

// Request is one client's transaction.
type Request struct {
	Parts []Part
	// Attempts holds the expiry of each. With none, the only part's shard decides the request.
	Attempts []Seconds
	// Expires is the expiry of the request's id, or the time-out of a spanning transaction.
	Expires Seconds
	// Name is the same for all requests of a case that have one.
	Name, Body string
	// Spanning makes each part vote for itself, in a transaction that its owner begins and closes.
	Spanning bool
	// OneRound lets each attempt be staged. Its parts lie on different shards.
	OneRound bool
	// Lease, unless 0, lets a driver or an owner hold one.
	Lease Seconds
}

// Part is a shard's share of a request. Unless it is read-only it also counts
// how often it is applied, by an add that two attempts can hold at once.
type Part struct {
	Shard    int
	ReadOnly bool
	Ops      []*wire.Op
}

var (
	two   = []Part{{Shard: 0}, {Shard: 1}}
	three = []Part{{Shard: 0}, {Shard: 1}, {Shard: 2}}

	reader = Part{Shard: 2, ReadOnly: true, Ops: []*wire.Op{{Kind: wire.Op_GET, Key: "k"}, {Kind: wire.Op_SCAN, Key: "p/"}}}
	// Only the first claim to commit passes its check.
	claim = Part{Shard: 0, Ops: []*wire.Op{{Kind: wire.Op_MISSING, Key: "k"}, {Kind: wire.Op_PUT, Key: "k"}}}
)

const lifeCycle = Commits | RollsBack | Overdue | Forgets

// Quick holds the cases that take seconds together.
var Quick = []Case{
	{Name: "three participants", Shards: 3, Horizon: 2, Expect: lifeCycle,
		Requests: []Request{{Parts: []Part{{Shard: 0}, {Shard: 1}, reader}, Attempts: []Seconds{2}, Expires: 2, Lease: 1}}},
	{Name: "two attempts", Shards: 2, Horizon: 2, Expect: lifeCycle | Races,
		Requests: []Request{{Parts: two, Attempts: []Seconds{1, 2}, Expires: 2}}},
	{Name: "one name twice", Shards: 1, Horizon: 2, NameRetention: 1, Expect: lifeCycle | Races | Replays,
		Requests: []Request{
			{Parts: two[:1], Attempts: []Seconds{1}, Expires: 1, Name: "n", Body: "same"},
			{Parts: two[:1], Attempts: []Seconds{2, 2}, Expires: 2, Name: "n", Body: "same"}}},
	{Name: "spanning", Shards: 2, Horizon: 3, Expect: lifeCycle | LeavesOut,
		Requests: []Request{{Parts: two, Attempts: []Seconds{3}, Expires: 2, Lease: 1, Spanning: true}}},
	{Name: "beside one shard's own request", Shards: 2, Horizon: 1, Expect: lifeCycle | FailsCheck,
		Requests: []Request{
			{Parts: []Part{claim, {Shard: 1}}, Attempts: []Seconds{1}, Expires: 1},
			{Parts: []Part{claim}, Expires: 1}}},
	{Name: "a spanning name", Shards: 1, Horizon: 2, NameRetention: 1, Expect: lifeCycle | Races | Replays,
		Requests: []Request{
			{Parts: two[:1], Attempts: []Seconds{2}, Expires: 1, Name: "n", Spanning: true},
			{Parts: two[:1], Attempts: []Seconds{2}, Expires: 2, Name: "n"}}},
	{Name: "a name with a failing check", Shards: 1, Horizon: 1, NameRetention: 1, Expect: lifeCycle | FailsCheck,
		Requests: []Request{
			{Parts: []Part{claim}, Attempts: []Seconds{1}, Expires: 1, Name: "n", Body: "one"},
			{Parts: two[:1], Attempts: []Seconds{1}, Expires: 1, Name: "n", Body: "other"},
			{Parts: []Part{claim}, Expires: 1}}},
	{Name: "a database that loses its name", Shards: 3, Databases: 2, Horizon: 1, Expect: lifeCycle | Rebinds,
		Requests: []Request{{Parts: two, Attempts: []Seconds{1}, Expires: 1}}},
	{Name: "spanning a database that loses its name", Shards: 2, Databases: 2, Horizon: 2, Expect: lifeCycle | Rebinds,
		Requests: []Request{{Parts: two[:1], Attempts: []Seconds{2}, Expires: 1, Spanning: true}}},
}

const oneRound = lifeCycle | AnswersEarly | OutlivesID

// OneRound holds the cases of that rule that take seconds together.
var OneRound = []Case{
	{Name: "a lease and a failing check", Shards: 2, Horizon: 2, Expect: oneRound | Fences | FailsCheck,
		Requests: []Request{
			{Parts: []Part{claim, {Shard: 1}}, Attempts: []Seconds{2}, Expires: 2, Lease: 1, OneRound: true},
			{Parts: []Part{claim}, Expires: 2}}},
	{Name: "two staged attempts", Shards: 1, Horizon: 2, Expect: oneRound | Races,
		Requests: []Request{{Parts: two[:1], Attempts: []Seconds{1, 2}, Expires: 2, OneRound: true}}},
	{Name: "a staged name twice, and its abort", Shards: 1, Horizon: 1, NameRetention: 2, AbortName: "n", Expect: oneRound | Races | Replays | AbortsName,
		Requests: []Request{
			{Parts: two[:1], Attempts: []Seconds{1}, Expires: 1, Name: "n", OneRound: true},
			{Parts: two[:1], Attempts: []Seconds{2}, Expires: 2, Name: "n", OneRound: true}}},
	{Name: "a staged name beside a spanning one", Shards: 1, Horizon: 1, NameRetention: 2, Expect: oneRound | Races | Replays,
		Requests: []Request{
			{Parts: two[:1], Attempts: []Seconds{1}, Expires: 1, Name: "n", OneRound: true},
			{Parts: two[:1], Attempts: []Seconds{2}, Expires: 1, Name: "n", Spanning: true}}},
}

// LongOneRound holds those that take minutes.
var LongOneRound = []Case{
	{Name: "two staged attempts at two participants", Shards: 2, Horizon: 1, Expect: oneRound | Fences | Races,
		Requests: []Request{{Parts: two, Attempts: []Seconds{1, 1}, Expires: 1, OneRound: true}}},
	{Name: "one round at three participants", Shards: 3, Horizon: 2, Expect: oneRound | Fences,
		Requests: []Request{{Parts: []Part{{Shard: 0}, {Shard: 1}, reader}, Attempts: []Seconds{2}, Expires: 2, Lease: 1, OneRound: true}}},
}

// Long holds the cases that take minutes.
var Long = []Case{
	{Name: "two attempts at three participants", Shards: 3, Horizon: 1, Expect: lifeCycle | Races,
		Requests: []Request{{Parts: three, Attempts: []Seconds{1, 1}, Expires: 1}}},
	{Name: "two commits with stale listings", Shards: 2, Horizon: 1, Expect: lifeCycle | Races,
		Requests: []Request{
			{Parts: two, Attempts: []Seconds{1}, Expires: 1},
			{Parts: two, Attempts: []Seconds{1}, Expires: 1}}},
	{Name: "a commit in each database of one name", Shards: 2, Databases: 2, Horizon: 2, Expect: lifeCycle | Rebinds,
		Requests: []Request{
			{Parts: two[:1], Attempts: []Seconds{1}, Expires: 1},
			{Parts: two[1:], Attempts: []Seconds{2}, Expires: 2}}},
	{Name: "spanning three participants", Shards: 3, Horizon: 2, Expect: lifeCycle | LeavesOut,
		Requests: []Request{{Parts: three, Attempts: []Seconds{2}, Expires: 1, Spanning: true}}},
}
