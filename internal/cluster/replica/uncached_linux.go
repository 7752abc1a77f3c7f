package replica

import (
	"os"

	"golang.org/x/sys/unix"
)

// openUncached drops the kernel's copy of a file, which may be sound long after the disk's has rotted.
func openUncached(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
	}
	return file, err
}
