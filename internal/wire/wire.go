// Package wire is what nodes store, and send each other.
package wire

// BackupMagic is how a backup's file begins.
const BackupMagic = "decree backup "
