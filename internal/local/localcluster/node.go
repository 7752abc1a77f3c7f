package localcluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
)

// Node is one node's place in the cluster, and its process.
type Node struct {
	Process
	Access
	Dir                string
	Listen, HTTP, Peer string
}

// CommandLine is the shell command that starts the node, less any URL, which may hold a password.
func (n *Node) CommandLine() string {
	words := []string{n.Binary}
	for _, arg := range n.Args {
		if before, _, isURL := strings.Cut(arg, "://"); isURL {
			arg = before + "://..."
		}
		words = append(words, arg)
	}
	return shellquote.Join(words...)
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

func (n *Node) identityHas(text string) bool {
	identity, err := os.ReadFile(filepath.Join(n.Dir, "identity.json"))
	return err == nil && strings.Contains(string(identity), text)
}

// Uninvited reports whether the node has stopped because it found no invitation.
func (n *Node) Uninvited() bool {
	return strings.Contains(n.LastWords(), "decree member") && !n.identityHas(`"founded"`)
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
