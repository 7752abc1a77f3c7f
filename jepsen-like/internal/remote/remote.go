// Package remote runs the SDK in a process of its own, so that a transaction can
// span processes, and its owner can be killed. The process is the running
// program again, which must call ServeIfAsked first of all.
package remote

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
)

const (
	endpointsVariable = "DECREE_REMOTE_CLIENT_OF"
	accessVariable    = "DECREE_REMOTE_CLIENT_ACCESS"
)

// Change is an operation on one key, in a form that can be sent to a process.
type Change struct {
	Key string
	// Version, unless it is empty, must still be the key's.
	Version string
	// Put, unless it is empty, is the new value.
	Put string
	// Add, unless it is 0, is added, and must leave no less than 0.
	Add int64
}

// Ops translates changes for the SDK.
func Ops(changes ...Change) (ops []client.Op) {
	for _, c := range changes {
		if c.Version != "" {
			ops = append(ops, client.CheckVersion(c.Key, c.Version))
		}
		if c.Put != "" {
			ops = append(ops, client.Put(c.Key, c.Put))
		}
		if c.Add != 0 {
			ops = append(ops, client.Add(c.Key, c.Add, client.Min(0)))
		}
	}
	return ops
}

// Request is the argument of every call to the process.
type Request struct {
	Name, Transaction string
	Changes           []Change
	Receipts          []client.Receipt
	Timeout           time.Duration
	// Databases are NAME=URL, and Statements what to run in them.
	Databases  []string
	Statements []Statement
	// A local transaction waits for Linger after them, and then commits unless RollBack is set.
	Linger   time.Duration
	RollBack bool
}

// Process is a client process. It is safe for concurrent use.
type Process struct {
	cluster *localcluster.Cluster
	command *exec.Cmd
	calls   *rpc.Client
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Start starts a client of a cluster.
func Start(cluster *localcluster.Cluster) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.Command(self)
	command.Env = append(os.Environ(), endpointsVariable+"="+strings.Join(cluster.Endpoints(), ","), accessVariable+"="+string(cluster.Set))
	return launch(cluster, command, rpc.NewClient)
}

func launch(cluster *localcluster.Cluster, command *exec.Cmd, connect func(io.ReadWriteCloser) *rpc.Client) (*Process, error) {
	command.Stderr, command.SysProcAttr = os.Stderr, localcluster.DiesWithParent()
	in, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	return &Process{cluster, command, connect(pipes{out, in})}, nil
}

// Begin makes the process the owner of a new transaction, and returns its id.
func (p *Process) Begin(ctx context.Context, name string) (string, error) {
	return p.call(ctx, "Begin", Request{Name: name})
}

// Prepare has the process take part in a transaction.
func (p *Process) Prepare(ctx context.Context, transaction string, changes []Change) (client.Receipt, error) {
	receipt, err := p.call(ctx, "Prepare", Request{Transaction: transaction, Changes: changes})
	return client.Receipt(receipt), err
}

// Commit has the process commit a transaction that it owns. An error leaves the outcome open.
func (p *Process) Commit(ctx context.Context, transaction string, receipts []client.Receipt) error {
	_, err := p.call(ctx, "Commit", Request{Transaction: transaction, Receipts: receipts})
	return err
}

func (p *Process) call(ctx context.Context, method string, request Request) (reply string, err error) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return "", errors.New("a call to a client process needs a deadline")
	}
	request.Timeout = time.Until(deadline)
	err = p.calls.Call("Client."+method, request, &reply)
	return reply, err
}

// Sibling starts another process for the same cluster.
func (p *Process) Sibling() (*Process, error) { return Start(p.cluster) }

// Signal signals the process.
func (p *Process) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Kill sends SIGKILL, and waits until the process is gone.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // our own child fails only by having exited
	_ = p.command.Wait()         // it reports the signal
}
