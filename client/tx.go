package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/api"
)

// Tx is one run of a [Client.Transact] function. It reads from one
// snapshot, keeps its writes until the commit, and sees them itself. It is
// not safe for concurrent use.
type Tx struct {
	ctx       context.Context
	client    *Client
	age       time.Duration
	isolation Isolation
	locks     *locks // nil until the function has lost too often

	at           string // the snapshot's timestamp, from the first read
	letGo        func() // stops keeping it alive
	keysRead     int
	rechecks     int
	linearizable bool  // its one read was of the present
	conflict     error // it is known not to validate

	reads       map[string]Read // as committed
	scanned     map[string]bool
	requests    int              // how many reads went to the cluster
	validations []*api.Operation // a check for each of them
	pending     []*api.Operation
	writes      map[string][]*api.Operation // the pending writes, by key
	response    string
	err         error   // the first failure, which fn cannot hide
	badAdds     []error // what the commit would say of the adds that fn has read
}

// Get reads a key.
func (tx *Tx) Get(key string) (Read, error) {
	reads, err := tx.GetAll(key)
	if err != nil {
		return Read{}, err
	}
	return reads[0], nil
}

// GetAll reads several keys in one round trip.
func (tx *Tx) GetAll(keys ...string) ([]Read, error) {
	var gets []Op
	for _, key := range keys {
		// A key that is put or deleted needs no read, which could only conflict.
		overwritten := len(tx.writes[key]) > 0 && tx.writes[key][0].GetAdd() == nil
		if _, known := tx.reads[key]; !known && !overwritten {
			gets = append(gets, Get(key))
		}
	}
	if len(gets) > 0 {
		result, err := tx.fetch(gets...)
		if err != nil {
			return nil, err
		}
		for _, read := range result.Reads {
			tx.reads[read.Key] = read
			tx.validations = append(tx.validations, CheckVersion(read.Key, read.Version).operation)
		}
	}
	reads := make([]Read, len(keys))
	for i, key := range keys {
		var err error
		if reads[i], err = tx.overlay(key, tx.reads[key]); err != nil {
			return nil, err
		}
	}
	return reads, nil
}

// Scan reads all keys with a prefix, in byte order. The commit fails, and the
// function runs again, if any such key is written, added or deleted meanwhile.
func (tx *Tx) Scan(prefix string) ([]Read, error) {
	found := map[string]Read{}
	for key := range tx.writes {
		if strings.HasPrefix(key, prefix) {
			found[key] = Read{}
		}
	}
	for after, more := "", true; more; more = after != "" {
		result, err := tx.fetch(ScanPage(prefix, after, 0))
		if err != nil {
			return nil, err
		}
		// If nothing has changed since the first page, all later ones agree with it.
		if !tx.scanned[prefix] {
			tx.scanned[prefix] = true
			tx.validations = append(tx.validations, CheckScanVersion(prefix, result.Pages[0].Version).operation)
		}
		for _, read := range result.Reads {
			found[read.Key] = read
		}
		after = result.Pages[0].Next
	}
	var reads []Read
	for _, key := range slices.Sorted(maps.Keys(found)) {
		read, err := tx.overlay(key, found[key])
		if err != nil {
			return nil, err
		}
		if read.Found {
			reads = append(reads, read)
		}
	}
	return reads, nil
}

// At is the timestamp of the snapshot that the run has read so far. It is empty before the first read, and during an upgrade from the first release.
func (tx *Tx) At() string { return tx.at }

// Put sets a key.
func (tx *Tx) Put(key, value string) { tx.Apply(Put(key, value)) }

// Delete removes a key.
func (tx *Tx) Delete(key string) { tx.Apply(Delete(key)) }

// Apply adds writes, events and checks to the commit. An [Add] reads nothing, and so
// conflicts less than a Get and a Put; its bounds are checked at the commit.
func (tx *Tx) Apply(ops ...Op) {
	for _, op := range ops {
		operation := op.operation
		tx.pending = append(tx.pending, operation)
		switch key := operation.GetPut().GetKey() + operation.GetDelete().GetKey() + operation.GetAdd().GetKey(); {
		case operation.GetEmit() != nil || operation.GetWorkflow() != nil:
		case operation.GetAdd() != nil:
			tx.writes[key] = append(tx.writes[key], operation)
		case operation.Writes():
			tx.writes[key] = []*api.Operation{operation}
		case operation.GetCheck() == nil && tx.err == nil:
			tx.err = invalid(errors.New("Tx.Apply takes writes and checks; read with Tx.Get or Tx.Scan"))
		}
	}
}

// Respond sets [Result.Response]: up to 64 KiB of any bytes, such as the number of the order that this
// run has made. It commits with the writes, and every later call under the same name gets it.
func (tx *Tx) Respond(response string) {
	tx.response, tx.err = response, cmp.Or(tx.err, checkResponse(response))
}

// overlay applies the pending writes to a key as it is committed.
func (tx *Tx) overlay(key string, read Read) (Read, error) {
	read.Key, read.Operation = key, 0
	for _, write := range tx.writes[key] {
		value := write.GetPut().GetValue() + string(write.GetPut().GetBinaryValue())
		if add := write.GetAdd(); add != nil {
			n, err := strconv.ParseInt(read.Value, 10, 64)
			sum := new(big.Int).Add(big.NewInt(n), big.NewInt(add.GetDelta()))
			if read.Found && err != nil || !sum.IsInt64() {
				return Read{}, tx.refuseAdd(add, read.Found && err != nil)
			}
			value = sum.String()
		}
		read = Read{Key: key, Found: write.GetDelete() == nil, Value: value}
	}
	return read, nil
}

func (tx *Tx) refuseAdd(add *api.Add, metText bool) error {
	cause, why := api.Cause_overflow, "it would overflow"
	if metText {
		cause, why = api.Cause_not_a_number, "it is no number"
	}
	refusal := &OutcomeError{Result: Result{Outcome: api.Outcome_aborted, Cause: cause,
		Reason: fmt.Sprintf("cannot add %d to %q: %s", add.GetDelta(), add.GetKey(), why)}}
	tx.badAdds = append(tx.badAdds, refusal)
	return refusal
}
