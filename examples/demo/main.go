// Command demo shows Decree at work on three real nodes, and fails if
// anything that it shows is untrue. It runs the programs that lie beside it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/decree/decree/internal/local/localcluster"
)

const timeLimit = 55 * time.Second

// stage is a running cluster and the means to show commands against it.
type stage struct {
	*localcluster.Cluster
	bin string
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	// A closed output must not end the demo before it cleans up. Nor is SIGPIPE an
	// interruption: a write to a killed node's socket raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeout(interrupted, timeLimit)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	defer func() {
		if interrupted.Err() != nil {
			err = errors.New("interrupted")
		}
	}()
	show := shows[strings.Join(os.Args[1:], " ")]
	if show == nil {
		return fmt.Errorf("there is no demo %q", os.Args[1:])
	}
	if err := show(ctx, stage{bin: filepath.Dir(self)}); err != nil {
		return err
	}
	fmt.Println("\nAll of it held.")
	return nil
}

// shows are the demos, by the argument that picks them.
var shows = map[string]func(context.Context, stage) error{"": showShards, "sql": showSQL, "saga": showSaga, "outbox": showOutbox,
	"workflow": showWorkflow, "worker 1": work(1), "worker 2": work(2), "java": showJava,
	"typescript": showSDK("node", "sdk/typescript/build/examples/shop.js"), "python": showSDK("sdk/python/.venv/bin/python", "sdk/python/examples/shop.py")}

// perform lays three nodes out, and plays acts on them.
func (s *stage) perform(ctx context.Context, node string, args []string, acts ...func(context.Context) error) (err error) {
	if s.Cluster, err = localcluster.New(localcluster.Options{Binary: filepath.Join(s.bin, node), Nodes: 3, Args: args}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	return inOrder(ctx, acts...)
}

func inOrder(ctx context.Context, acts ...func(context.Context) error) error {
	for _, act := range acts {
		if err := act(ctx); err != nil {
			return err
		}
	}
	return nil
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }

// command prints a command line, and readies it.
func (s *stage) command(ctx context.Context, args []string) *exec.Cmd {
	fmt.Println("$ decree", shellquote.Join(args...))
	command := exec.CommandContext(ctx, filepath.Join(s.bin, "decree"), args...)
	command.Env = append(os.Environ(), "DECREE_ENDPOINTS="+strings.Join(s.Endpoints(), ","))
	return command
}

// show runs the command line, and holds it to an exit status and to pieces of output.
func (s *stage) show(ctx context.Context, args []string, status int, pieces ...string) (string, error) {
	command := s.command(ctx, args)
	output, err := command.CombinedOutput()
	fmt.Print(string(output))
	if command.ProcessState == nil {
		return "", err
	}
	if got := command.ProcessState.ExitCode(); got != status {
		return "", fmt.Errorf("the exit status is %d, and should be %d", got, status)
	}
	for _, piece := range pieces {
		if !strings.Contains(string(output), piece) {
			return "", fmt.Errorf("the output lacks %q", piece)
		}
	}
	return string(output), nil
}

// cue is a command and what it must do.
type cue struct {
	args   []string
	status int
	pieces []string
}

func (s *stage) play(ctx context.Context, cues ...cue) error {
	for _, c := range cues {
		if _, err := s.show(ctx, c.args, c.status, c.pieces...); err != nil {
			return err
		}
	}
	return nil
}
