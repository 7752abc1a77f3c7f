package sim

import "time"

// after is time.AfterFunc for work that calls deep into the product.
func after(delay time.Duration, work func()) {
	time.AfterFunc(delay, func() { growStack(0); work() })
}

// growStack has the runtime copy a new goroutine's stack once, while it is shallow.
// Growing it step by step took a sixth of a run's time.
//
//go:noinline
func growStack(at int) byte {
	var room [6 << 10]byte
	return room[at]
}
