// Package api is Decree's public protocol: the messages and the gRPC services
// of its .proto files, and the limits that nodes hold requests to.
package api

import "time"

// Limits on one request. They bound the time for which a single command can
// occupy a state machine, and the memory that it takes on the way there.
const (
	MaxKeyBytes     = 4 << 10
	MaxValueBytes   = 1 << 20
	MaxNameBytes    = 256
	MaxOperations   = 10_000
	MaxRequestBytes = 8 << 20
	// MaxSQLBranches is for one request or one Prepare; each holds a connection.
	MaxSQLBranches      = 64
	MaxReasonBytes      = 1 << 10
	MaxFingerprintBytes = 32
	// MaxResponseBytes is what a caller may store under a name, beside its reads.
	MaxResponseBytes = 64 << 10
	// MaxKeptReadBytes is the most reads that a name keeps. They go through the log that every commit waits for.
	MaxKeptReadBytes = 2 << 20
	// MaxScans counts scans and checks of scans, each of which may walk a whole shard.
	MaxScans = 256
	// MaxPageBytes is shared among the scans of a request.
	MaxPageBytes = 8 << 20
	// MaxAnswerBytes bounds what gets and scans return together.
	MaxAnswerBytes = 16 << 20
	// MaxMessageBytes is an answer with room for its framing.
	MaxMessageBytes = 2 * MaxAnswerBytes
)

// Limits on outboxes. An event's payload has that of a value.
const (
	// MaxEventIDBytes fits the key of an inbox.
	MaxEventIDBytes = 128
	// MaxEventLabelBytes holds a varchar(255) in any script.
	MaxEventLabelBytes = 1 << 10
	// MaxRelays bounds the connections and buffers of the node that runs them.
	MaxRelays = 64
)

// Time limits. A request's id is remembered for its time-out plus IDMargin.
const (
	DefaultTimeout            = 10 * time.Second
	DefaultTransactionTimeout = 30 * time.Second
	MaxTimeout                = 5 * time.Minute
	// PingInterval is the silence after which the SDK pings a node that it waits for. A node takes twice as many.
	PingInterval = 10 * time.Second
	// MinLease spans several ticks of cluster time.
	MinLease = time.Second
	// IDMargin covers the error of an estimate of cluster time.
	IDMargin = 10 * time.Second
)

// Time limits of snapshots and locks.
const (
	DefaultSnapshotRetention = 10 * time.Minute
	// MaxSnapshotExtension is by how much KeepSnapshot can make a snapshot outlive the retention.
	MaxSnapshotExtension = 24 * time.Hour
	// MaxHold is the longest that a reader holds commits back.
	MaxHold = 750 * time.Millisecond
	// LockLease is how long the locks of a LockRequest outlast their owner's last call.
	LockLease = 2 * time.Second
)

// NonceBytes is the length of a RequestId's nonce.
const NonceBytes = 12

// DefaultEndpoint is where a node listens for clients unless told otherwise.
const DefaultEndpoint = "127.0.0.1:7400"

// RefusedTrailer marks an error status as a node's own, and not the network's:
// that send changed nothing. Over HTTP it is a header.
const RefusedTrailer = "decree-refused"

// ClusterHeader names the cluster that a call is meant for. A node of another refuses the call as
// unavailable. A gRPC call without it gets the node's cluster as a trailer of this name.
const ClusterHeader = "decree-cluster"
