// Package wire is what nodes store, and send each other.
package wire

import "math"

// BackupMagic is how a backup's file begins.
const BackupMagic = "decree backup "

// Capped fits a count or an age into the API, which keeps those to 32 bits so that JSON has them as numbers.
func Capped[N int64 | uint64](n N) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
