package sim

// Event is something that runs are meant to bring about.
type Event string

// The events.
const (
	Committed          Event = "committed"
	Aborted            Event = "aborted"
	Unknown            Event = "unknown"
	Replay             Event = "replayed answer"
	Spanning           Event = "spanning commit"
	SnapshotRead       Event = "read of a snapshot"
	Crash              Event = "crash"
	Partition          Event = "partition"
	Outage             Event = "outage"
	Repair             Event = "repair"
	Election           Event = "election"
	AskedDeposedLeader Event = "call to a deposed leader"
	ChosenAfterFailure Event = "entry chosen after its proposal failed"
	LateMessage        Event = "late or duplicate command"
	Restore            Event = "restore from a snapshot"
	OverdueCommit      Event = "commit applied after its id expired"
	NodeCommitsBranch  Event = "database branch committed by a node"
	WrongDatabase      Event = "branch refused for its database"
	LostDatabase       Event = "database lost at a vote"
	Unbound            Event = "resource unbound"
	Raised             Event = "feature level raised"

	DatabaseRestart          Event = "database restart"
	Switchover               Event = "planned promotion"
	Promotion                Event = "unplanned promotion"
	FailedHeartbeat          Event = "heartbeat that the standby did not acknowledge"
	NodeOnDeposed            Event = "node's task on a deposed primary"
	VoteFromDeposed          Event = "vote from a deposed primary"
	CommitUndone             Event = "committed branch prepared again by a promotion"
	ForgottenBeforePromotion Event = "commit forgotten before a promotion"
	LossReported             Event = "lost branch reported"
	HeldCommit               Event = "forgotten commit held"

	SagaCompleted         Event = "saga completed"
	SagaCompensated       Event = "saga compensated"
	ServiceActed          Event = "action or try at a service"
	Undone                Event = "action or try undone"
	Confirmed             Event = "reservation confirmed"
	CancelledSend         Event = "send given up before its answer"
	EventDelivered        Event = "event at a sink"
	EventRepeated         Event = "event at a sink again"
	RelayRemoved          Event = "relay removed"
	BackupTaken           Event = "backup"
	RecoveredAfterRestore Event = "branch recovered after a restore"
	Joined                Event = "node joined"
	Retired               Event = "node removed or replaced"
	Reconfigured          Event = "change of voters"

	OneRound        Event = "commit answered before its outcome was logged"
	GivenUpWhole    Event = "attempt with every vote logged, aborted by its driver"
	PreparedAtFence Event = "fence that found its branch prepared"
	AbortedByFence  Event = "staged attempt aborted behind a fence"
	StagedAtBackup  Event = "backup that meets a staged attempt"

	KeysMoved        Event = "move of keys"
	RunsMoved        Event = "move of runs"
	NamesMoved       Event = "move of names"
	MoveRetried      Event = "move copied afresh"
	MoveResumed      Event = "move resumed after its hand-over"
	Thawed           Event = "frozen slots thawed"
	GroupFounded     Event = "group founded"
	ShardRemoved     Event = "shard removed"
	EventMoved       Event = "event moved to another shard"
	MoveAtCut        Event = "backup in the middle of a move"
	ReplayAfterMove  Event = "old request answered again after a move"
	SentAway         Event = "command refused for its layout"
	DecidedElsewhere Event = "commit in another deciding group"
	NameBranch       Event = "name claimed as a branch"

	RunCompleted Event = "run completed"
	RunTakenOver Event = "run claimed again after its lease lapsed"
	Fenced       Event = "record fenced"
)

// WorkflowEvents come about only from WorkflowSeeds on.
var WorkflowEvents = []Event{RunCompleted, RunTakenOver, Fenced}

// Events lists the others.
var Events = []Event{Committed, Aborted, Unknown, Replay, Spanning, SnapshotRead, Crash, Partition, Outage, Repair,
	Election, AskedDeposedLeader, ChosenAfterFailure, LateMessage, Restore, OverdueCommit,
	NodeCommitsBranch, WrongDatabase, LostDatabase, Unbound, Raised, DatabaseRestart, Switchover, Promotion,
	FailedHeartbeat, NodeOnDeposed, VoteFromDeposed, CommitUndone, ForgottenBeforePromotion, LossReported, HeldCommit,
	SagaCompleted, SagaCompensated, ServiceActed, Undone, Confirmed, CancelledSend, EventDelivered, EventRepeated,
	RelayRemoved, BackupTaken, RecoveredAfterRestore, Joined, Retired, Reconfigured,
	OneRound, GivenUpWhole, PreparedAtFence, AbortedByFence, StagedAtBackup,
	KeysMoved, RunsMoved, NamesMoved, MoveRetried, MoveResumed, Thawed, GroupFounded, ShardRemoved, EventMoved, MoveAtCut,
	ReplayAfterMove, SentAway, DecidedElsewhere, NameBranch}

// Counts tells how often each event happened.
type Counts map[Event]int
