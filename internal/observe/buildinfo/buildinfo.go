// Package buildinfo tells which build this is.
package buildinfo

import "runtime/debug"

// stamped is set by the Makefile.
var stamped string

// Version is the stamped version, or else the one that Go recorded.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && stamped == "" {
		return info.Main.Version
	}
	return stamped
}
