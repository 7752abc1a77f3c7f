//go:build !linux

package replica

import "os"

var openUncached = os.Open
