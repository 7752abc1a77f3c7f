package localcluster

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/transport/security"
)

const module = "github.com/decree/decree"

// BuildNode compiles decree-node with its fault hooks into a directory, and
// returns its path. It has to run somewhere inside the module.
func BuildNode(ctx context.Context, dir string, flags ...string) (string, error) {
	return build(ctx, filepath.Join(dir, "decree-node"), "cmd/node", append([]string{"-tags", "faults"}, flags...))
}

// BuildClient is BuildNode for the command line.
func BuildClient(ctx context.Context, dir string) (string, error) {
	return build(ctx, filepath.Join(dir, "decree"), "cmd/client", nil)
}

func build(ctx context.Context, binary, source string, flags []string) (string, error) {
	args := append(append([]string{"build", "-o", binary}, flags...), module+"/"+source)
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w: %s", source, err, output)
	}
	return binary, nil
}

// The methods below need a node from BuildNode.

// Trap catches what reaches one step on one node.
type Trap struct {
	// Reached is closed once it has caught something. A trap that crashes the
	// node never gets to say so; see Node.Exited.
	Reached <-chan struct{}
	// Release removes the trap, and lets go what it holds.
	Release func()
}

// Hold stops everything that reaches a step, until the trap is released.
func (n *Node) Hold(ctx context.Context, step faults.Step) (Trap, error) {
	return n.trap(ctx, "hold/"+string(step))
}

// CrashAt has the node SIGKILL itself when anything reaches a step.
func (n *Node) CrashAt(ctx context.Context, step faults.Step) (Trap, error) {
	return n.trap(ctx, "crash/"+string(step))
}

func (n *Node) trap(ctx context.Context, route string) (Trap, error) {
	ctx, release := context.WithCancel(ctx)
	response, err := n.inject(ctx, route) //nolint:bodyclose // the goroutine below closes it
	if err != nil {
		release()
		return Trap{}, err
	}
	reached := make(chan struct{})
	go func() {
		defer response.Body.Close()
		if bufio.NewScanner(response.Body).Scan() {
			close(reached)
		}
		<-ctx.Done()
	}()
	return Trap{reached, release}, nil
}

// FillDisk fails the node's writes to its logs, until it is restarted.
func (n *Node) FillDisk(ctx context.Context) error { return n.injectOnce(ctx, "disk-full") }

// JumpClock makes the node's clock jump, forward or back.
func (n *Node) JumpClock(ctx context.Context, by time.Duration) error {
	return n.injectOnce(ctx, "jump/"+by.String())
}

// Digests hashes the state of each of the node's replicas, by group.
func (n *Node) Digests(ctx context.Context) (map[string]string, error) {
	response, err := n.inject(ctx, "digests")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var digests map[string]string
	err = json.NewDecoder(response.Body).Decode(&digests)
	return digests, err
}

// Agree returns nil if, just now, all replicas of each group had the same state.
func (c *Cluster) Agree(ctx context.Context) error {
	// The coordinator's state changes with each tick of its clock, which may come
	// sooner than the nodes could hash large states one after another.
	digests := make([]map[string]string, len(c.Nodes))
	var asking errgroup.Group
	for i, node := range c.Nodes {
		asking.Go(func() (err error) {
			digests[i], err = node.Digests(ctx)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	first := map[string]string{}
	for i, node := range c.Nodes {
		for group, digest := range digests[i] {
			if earlier, seen := first[group]; seen && earlier != digest {
				return fmt.Errorf("%s's replica of %s differs from another", node.Name, group)
			}
			first[group] = digest
		}
	}
	return nil
}

func (n *Node) injectOnce(ctx context.Context, route string) error {
	response, err := n.inject(ctx, route)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (n *Node) inject(ctx context.Context, route string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.URL("/faults/"+route), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+n.Token(security.Admin))
	response, err := n.Web().Do(request)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s answered %s to %s", n.Name, response.Status, route), response.Body.Close())
	}
	return response, err
}
