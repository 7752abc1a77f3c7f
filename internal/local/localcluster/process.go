package localcluster

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Process is a program that can be started, killed and started again.
type Process struct {
	Name, Binary, LogPath string
	Args                  []string
	// Env is added to this process's own environment.
	Env []string
	// User, if set, is who runs it.
	User *syscall.Credential

	mu       sync.Mutex
	process  *os.Process
	exited   chan struct{}
	failure  error // of the latest run that has ended
	logStart int64 // where the latest run's part of the log begins
}

// Start starts the program, which appends to its log.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is running already", p.Name)
	}
	log, err := os.OpenFile(p.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return err
	}
	command := exec.Command(p.Binary, p.Args...)
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, DiesWithParent()
	// A node's settings in this shell are meant for another node, and could lead this one to real databases.
	command.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "DECREE_NODE_") }), p.Env...)
	if p.User != nil {
		command.SysProcAttr.Credential, command.Dir = p.User, "/" // ours may be closed to that user
	}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.mu.Lock()
	p.process, p.exited, p.logStart = command.Process, exited, before.Size()
	p.mu.Unlock()
	go func() {
		err := command.Wait()
		p.mu.Lock()
		p.failure = err
		p.mu.Unlock()
		close(exited)
	}()
	return nil
}

// Revive starts the program unless it is running.
func (p *Process) Revive() error {
	if p.Running() {
		return nil
	}
	return p.Start()
}

// Kill ends the program as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.Exited()
}

// Failure is nil if the program's latest run ended with the exit status 0.
func (p *Process) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// PID is the id of the latest run.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process.Pid
}

// Exited is closed once the program is not running.
func (p *Process) Exited() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exited == nil {
		p.exited = make(chan struct{})
		close(p.exited)
	}
	return p.exited
}

// Running reports whether the program has a process, paused or not.
func (p *Process) Running() bool {
	select {
	case <-p.Exited():
		return false
	default:
		return true
	}
}

// Signal signals the program, if it is running.
func (p *Process) Signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		_ = p.process.Signal(signal) // our own child fails only by having exited
	}
}

// Log is what the latest run has written.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	log, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(log[min(p.logStart, int64(len(log))):])
}

// LastWords is the last line of the log.
func (p *Process) LastWords() string {
	log := strings.TrimSpace(p.Log())
	return log[strings.LastIndexByte(log, '\n')+1:]
}
