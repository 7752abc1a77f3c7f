package journal

import (
	"os"
	"syscall"
)

// Sync leaves the file's times unsynced, which saves a second write.
func (file osFile) Sync() error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(file.Fd())))
}
