//go:build !linux

package localcluster

import "syscall"

// DiesWithParent would keep a child from outliving this process; only Linux can.
func DiesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
