package localcluster

import "syscall"

// DiesWithParent keeps a child from outliving this process, even after SIGKILL.
func DiesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
