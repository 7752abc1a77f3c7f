package journal

import (
	"os"
	"syscall"
)

// syncData leaves the file's times unsynced, which saves a second write.
func syncData(file *os.File) error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(file.Fd())))
}
