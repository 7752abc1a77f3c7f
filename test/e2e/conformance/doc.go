// Package conformance drives every SDK through the same cases. README.md has the drivers' protocol.
package conformance
