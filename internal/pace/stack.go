package pace

// stackBytes is enough for a call to reach a group's log.
const stackBytes = 6 << 10

// GrowStack is for the start of a goroutine on the commit path. Deep in a call, growing the stack would cost
// a busy leader 5% of its processor time, since the runtime then has to adjust each frame.
//
//go:noinline
func GrowStack() { touch(new([stackBytes]byte)) }

//go:noinline
func touch(*[stackBytes]byte) {}
