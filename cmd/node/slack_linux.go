package main

import (
	"syscall"
	"time"
)

// timerSlack is how late the kernel may end a thread's sleep. After each disk sync the
// runtime's monitor thread polls every 20 µs, which costs a busy node up to a tenth of its time.
const timerSlack = 400 * time.Microsecond

// relaxTimers has no effect in a build with cgo, whose threads the runtime cannot all reach.
func relaxTimers() {
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
}
