package client

import (
	"unicode/utf8"

	"github.com/decree/decree/api"
)

// Op is one operation of a request. Keys are UTF-8; values may hold any bytes.
type Op struct{ operation *api.Operation }

func operationsOf(ops []Op) []*api.Operation {
	operations := make([]*api.Operation, len(ops))
	for i, op := range ops {
		operations[i] = op.operation
	}
	return operations
}

// Writes reports whether the operation may change a key or a run, or emits an event.
func (op Op) Writes() bool { return op.operation.Writes() }

// Get reads a key.
func Get(key string) Op {
	return Op{&api.Operation{Kind: &api.Operation_Get{Get: &api.Get{Key: key}}}}
}

// Scan reads the first page of the keys with a prefix. A page ends at 8 MiB,
// shared among a request's scans; see [Page].
func Scan(prefix string) Op { return ScanPage(prefix, "", 0) }

// ScanPage reads the keys with a prefix that come after a key, and at most
// limit of them unless that is 0.
func ScanPage(prefix, after string, limit uint32) Op {
	return Op{&api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: prefix, After: after, Limit: limit}}}}
}

// Put sets a key.
func Put(key, value string) Op {
	put := &api.Put{Key: key, Content: &api.Put_Value{Value: value}}
	if !utf8.ValidString(value) {
		put.Content = &api.Put_BinaryValue{BinaryValue: []byte(value)}
	}
	return Op{&api.Operation{Kind: &api.Operation_Put{Put: put}}}
}

// Delete removes a key, if it exists.
func Delete(key string) Op {
	return Op{&api.Operation{Kind: &api.Operation_Delete{Delete: &api.Delete{Key: key}}}}
}

// Add changes an int64 that is stored as decimal text; a missing key counts as
// 0. It returns nothing, which lets many transactions add to one key at once.
func Add(key string, delta int64, bounds ...Bound) Op {
	add := &api.Add{Key: key, Delta: delta}
	for _, bound := range bounds {
		bound(add)
	}
	return Op{&api.Operation{Kind: &api.Operation_Add{Add: add}}}
}

// Bound limits the result of an [Add]. Passing it aborts the request.
type Bound func(*api.Add)

// Min is the least result that an [Add] may have.
func Min(n int64) Bound { return func(add *api.Add) { add.Min = &n } }

// Max is the greatest result that an [Add] may have.
func Max(n int64) Bound { return func(add *api.Add) { add.Max = &n } }

func check(c *api.Check) Op { return Op{&api.Operation{Kind: &api.Operation_Check{Check: c}}} }

// CheckExists aborts the request if the key is missing.
func CheckExists(key string) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Exists{Exists: true}})
}

// CheckMissing aborts the request if the key exists.
func CheckMissing(key string) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Exists{Exists: false}})
}

// CheckEquals aborts the request unless the key has this value.
func CheckEquals(key, value string) Op {
	if !utf8.ValidString(value) {
		return check(&api.Check{Key: key, Test: &api.Check_EqualsBinary{EqualsBinary: []byte(value)}})
	}
	return check(&api.Check{Key: key, Test: &api.Check_Equals{Equals: value}})
}

// CheckDiffers aborts the request if the key has this value, which is UTF-8.
func CheckDiffers(key, value string) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Differs{Differs: value}})
}

// CheckAtLeast aborts the request unless the key is a number >= n. A missing key counts as 0.
func CheckAtLeast(key string, n int64) Op {
	return check(&api.Check{Key: key, Test: &api.Check_AtLeast{AtLeast: n}})
}

// CheckAtMost aborts the request unless the key is a number <= n. A missing key counts as 0.
func CheckAtMost(key string, n int64) Op {
	return check(&api.Check{Key: key, Test: &api.Check_AtMost{AtMost: n}})
}

// CheckAbove aborts the request unless the key is a number > n. A missing key counts as 0.
func CheckAbove(key string, n int64) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Above{Above: n}})
}

// CheckBelow aborts the request unless the key is a number < n. A missing key counts as 0.
func CheckBelow(key string, n int64) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Below{Below: n}})
}

// CheckVersion aborts the request if the key was written since a [Read] gave this version.
func CheckVersion(key, version string) Op {
	return check(&api.Check{Key: key, Test: &api.Check_Version{Version: version}})
}

// CheckScanVersion aborts the request if any key with the prefix was written,
// added or deleted since a [Page] gave this version.
func CheckScanVersion(prefix, version string) Op {
	return check(&api.Check{Key: prefix, Test: &api.Check_ScanVersion{ScanVersion: version}})
}
