package faultdisk

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
)

// detach unmounts even what is in use.
func detach(dir string) error {
	if os.Geteuid() == 0 {
		return os.NewSyscallError("umount", syscall.Unmount(dir, syscall.MNT_FORCE|syscall.MNT_DETACH))
	}
	program, err := exec.LookPath("fusermount3")
	if err != nil {
		program = "fusermount"
	}
	if output, err := exec.Command(program, "-u", "-z", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}

var pendingSignals = regexp.MustCompile(`(?m)^(?:SigPnd|ShdPnd):\s*(\w+)`)

// killed reports whether a thread has SIGKILL pending, as each does whose process is ending.
func killed(thread uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread)) // the kernel's own requests have no thread
	for _, match := range pendingSignals.FindAllSubmatch(status, -1) {
		if mask, err := strconv.ParseUint(string(match[1]), 16, 64); err == nil && mask&(1<<(syscall.SIGKILL-1)) != 0 {
			return true
		}
	}
	return false
}

func supported() error { return nil }
