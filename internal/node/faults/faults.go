// Package faults marks the places where tests strike. Without the build tag
// "faults" every function here does nothing, and compiles to nothing.
package faults

// Step is a named moment in a commit.
type Step string

// The steps, in the order in which a commit passes them.
const (
	// BeforePrepare: the driver has sent nothing.
	BeforePrepare Step = "before-prepare"
	// ShardPrepared: a shard's leader has applied a Prepare, and not answered.
	ShardPrepared Step = "shard-prepared"
	// AllPrepared: the driver has every vote, and has logged none.
	AllPrepared Step = "all-prepared"
	// VoteLogged: the coordinator's leader has applied the votes, and not answered.
	VoteLogged Step = "vote-logged"
	// Decided: the driver knows the outcome, and has told nobody.
	Decided Step = "decided"
	// ShardFinished: a shard's leader has applied an outcome, and not answered.
	ShardFinished Step = "shard-finished"
)

// Recovering is when recovery knows the outcome of some branches, and has not told them. No commit has to pass it.
const Recovering Step = "recovering"

// The steps of a move of slots, on the giver's leader.
const (
	// Frozen: the slots are frozen, and the last of them has yet to be sent.
	Frozen Step = "slots-frozen"
	// HandedOver: the giver has let go, and the receiver does not know.
	HandedOver Step = "slots-handed-over"
	// Activated: the receiver serves them, and the layout does not show it.
	Activated Step = "slots-activated"
)

// MoveSteps lists those.
var MoveSteps = []Step{Frozen, HandedOver, Activated}

// Steps lists the steps of a commit.
var Steps = []Step{BeforePrepare, ShardPrepared, AllPrepared, VoteLogged, Decided, ShardFinished}
