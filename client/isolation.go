package client

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/decree/decree/api"
)

// Isolation is what a [Client.TransactWith] guards against.
type Isolation int

const (
	// Serializable commits only if all that the function has read is still as it was.
	Serializable Isolation = iota
	// SnapshotIsolation commits unless a key that the function writes has changed since its
	// snapshot. What it only reads may have, so two transactions can each miss the other's write.
	SnapshotIsolation
)

// maxRechecks bounds the keys that one run has checked to move its snapshot. A shard's log waits for the check of a prefix.
const maxRechecks = 4 * api.MaxOperations

// fetch reads from the run's snapshot.
func (tx *Tx) fetch(ops ...Op) (result Result, err error) {
	if tx.isolation == SnapshotIsolation {
		result, err = tx.fetchFixed(ops)
	} else {
		result, err = tx.fetchCurrent(ops)
	}
	tx.requests, tx.keysRead, tx.err = tx.requests+1, tx.keysRead+1+len(result.Reads), cmp.Or(tx.err, err)
	return result, err
}

// fetchFixed takes a snapshot of all the shards, since nothing will validate the reads.
func (tx *Tx) fetchFixed(ops []Op) (Result, error) {
	if tx.at == "" {
		at, err := tx.client.TakeSnapshot(tx.ctx)
		if err != nil {
			return Result{}, err
		}
		tx.moveTo(at)
	}
	return tx.client.DoAt(tx.ctx, tx.at, ops...)
}

// fetchCurrent takes the snapshot from the shards of the first read. It may lack a write on
// another, so a read that is outdated moves the snapshot forward, unless an earlier read has changed.
func (tx *Tx) fetchCurrent(ops []Op) (Result, error) {
	if tx.locks != nil {
		tx.locks.take(tx.ctx, footprintOf(operationsOf(ops)))
	}
	switch {
	case tx.requests == 0:
		result, err := tx.refresh(ops)
		tx.linearizable = result.At == "" || len(result.Shards) == 1 && !result.Outdated
		return result, err
	case tx.at == "": // the cluster is in the middle of an upgrade
		tx.linearizable = false
		return tx.client.execute(tx.ctx, &api.ExecuteRequest{Operations: operationsOf(ops), AgeNs: int64(tx.age)})
	}
	tx.linearizable = false
	old, err := tx.client.DoAt(tx.ctx, tx.at, ops...)
	if errors.Is(err, ErrSnapshotTooOld) {
		return tx.refresh(ops)
	}
	if err != nil || !old.Outdated || tx.conflict != nil || tx.rechecks+tx.keysRead > maxRechecks {
		return old, err
	}
	fresh, err := tx.refresh(ops)
	if err == nil {
		return fresh, nil
	}
	if errors.Is(err, ErrConflict) {
		tx.conflict = err // the function goes on with its snapshot, and shows what the next run will read
	}
	return old, nil
}

func (tx *Tx) refresh(ops []Op) (Result, error) {
	request := tx.request("", operationsOf(ops))
	request.Snapshot, request.Optimistic = true, len(tx.validations) > 0
	tx.rechecks += tx.keysRead
	result, err := tx.client.execute(tx.ctx, request)
	if err == nil && result.At != "" {
		tx.moveTo(result.At)
	}
	if errors.Is(err, ErrSnapshotTooOld) { // it has waited for a lock for that long
		return newFailure(api.Cause_conflict, nil, err.Error()).outcome(api.Outcome_aborted, "")
	}
	return result, err
}

func (tx *Tx) moveTo(at string) {
	tx.letGo()
	tx.at, tx.letGo = at, tx.client.keepAlive(tx.ctx, at)
}

// checks returns what has to hold at the commit.
func (tx *Tx) checks() (checks []*api.Operation) {
	if tx.isolation == Serializable {
		return slices.Clip(tx.validations)
	}
	for _, key := range slices.Sorted(maps.Keys(tx.writes)) {
		if tx.at != "" && (tx.writes[key][0].GetAdd() == nil || tx.hasRead(key)) { // other adds commute
			checks = append(checks, CheckVersion(key, tx.at).operation)
		}
	}
	return checks
}

func (tx *Tx) hasRead(key string) bool {
	_, read := tx.reads[key]
	for prefix := range tx.scanned {
		read = read || strings.HasPrefix(key, prefix)
	}
	return read
}

// footprintOf takes gets, scans and the checks of those.
func footprintOf(operations []*api.Operation) (f footprint) {
	for _, op := range operations {
		if op.GetScan() != nil || op.GetCheck().GetScanVersion() != "" {
			f.prefixes = append(f.prefixes, op.GetScan().GetPrefix()+op.GetCheck().GetKey())
		} else {
			f.keys = append(f.keys, op.GetGet().GetKey()+op.GetCheck().GetKey())
		}
	}
	return f
}
