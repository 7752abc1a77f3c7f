package localcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/kballard/go-shellquote"
)

// Node is one node's place in the cluster, and its process if it has one.
type Node struct {
	Name, Dir, LogPath string
	Listen, HTTP, Peer string
	Args               []string
	binary             string

	mu       sync.Mutex
	process  *os.Process
	exited   chan struct{}
	logStart int64 // where this process's part of the log begins
}

// Start starts the node's process, which appends to its log.
func (n *Node) Start() error {
	if n.Running() {
		return fmt.Errorf("%s is running already", n.Name)
	}
	log, err := os.OpenFile(n.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return err
	}
	command := exec.Command(n.binary, n.Args...)
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, DiesWithParent()
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.mu.Lock()
	n.process, n.exited, n.logStart = command.Process, exited, before.Size()
	n.mu.Unlock()
	go func() {
		_ = command.Wait() // the log tells more than the status
		close(exited)
	}()
	return nil
}

// CommandLine is the shell command that starts the node.
func (n *Node) CommandLine() string { return shellquote.Join(append([]string{n.binary}, n.Args...)...) }

// PID is the id of the node's latest process.
func (n *Node) PID() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process.Pid
}

// Exited is closed once the node has no process.
func (n *Node) Exited() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.exited == nil {
		n.exited = make(chan struct{})
		close(n.exited)
	}
	return n.exited
}

// Running reports whether the node has a process, paused or not.
func (n *Node) Running() bool {
	select {
	case <-n.Exited():
		return false
	default:
		return true
	}
}

// Signal signals the node's process, if it has one.
func (n *Node) Signal(signal syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Signal(signal) // our own child fails only by having exited
	}
}

// Kill sends SIGKILL to all the nodes at once, and waits until they are gone.
func Kill(nodes ...*Node) {
	for _, node := range nodes {
		node.Signal(syscall.SIGKILL)
	}
	for _, node := range nodes {
		<-node.Exited()
	}
}

// Log is what the node's latest process has written.
func (n *Node) Log() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	log, err := os.ReadFile(n.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(log[min(n.logStart, int64(len(log))):])
}

// LastWords is the last line of the node's log.
func (n *Node) LastWords() string {
	log := strings.TrimSpace(n.Log())
	return log[strings.LastIndexByte(log, '\n')+1:]
}

// founded reports whether the node's directory is a member's in the given cluster.
func (n *Node) founded(cluster string) bool {
	identity, err := os.ReadFile(filepath.Join(n.Dir, "identity.json"))
	return err == nil && strings.Contains(string(identity), cluster)
}

// Crashes returns an error if any of the node's processes panicked or raced.
func (n *Node) Crashes() error {
	log, err := os.ReadFile(n.LogPath)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, sign := range []string{"panic: ", "fatal error: ", "WARNING: DATA RACE"} {
		if _, after, found := strings.Cut(string(log), sign); found {
			return fmt.Errorf("%s crashed: %s%.4000s", n.Name, sign, after)
		}
	}
	return err
}
