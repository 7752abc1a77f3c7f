package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

const (
	javaThreads = 32
	// lockPatience is how long Narayana's rows are watched.
	lockPatience = 10 * time.Second
)

// jvm is the application in bench/java, with its two databases.
type jvm struct {
	*exec.Cmd
	pair    *pair
	servers []int // the nodes' pids
	input   io.WriteCloser
	output  *bufio.Scanner
}

// buildJava reports false, and says so, if the machine has no Java.
func buildJava(ctx context.Context) (bool, error) {
	if err := localsdk.Java.Check(ctx); localsdk.Skippable(err) {
		fmt.Fprintln(os.Stderr, "the part java is SKIPPED, because", err)
		return false, nil
	}
	if output, err := exec.CommandContext(ctx, "make", "-C", "../sdk/java", "build").CombinedOutput(); err != nil {
		return false, fmt.Errorf("building sdk/java: %w: %s", err, output)
	}
	return true, nil
}

func (l *lab) java(ctx context.Context) error {
	return errors.Join(l.javaTransfers(ctx), l.javaKill(ctx))
}

func (l *lab) javaTransfers(ctx context.Context) error {
	if built, err := buildJava(ctx); !built {
		return err
	}
	transfers := func(manager string) arm {
		return arm{manager + ", 32 threads", func(ctx context.Context) (sample, error) {
			return l.withJVM(ctx, manager, javaThreads, func(j *jvm) (sample, error) { return j.measure(ctx, l.jit, l.duration) })
		}}
	}
	return l.compare(ctx, l.rounds, "Narayana", row{"Transfers through JTA, 32 threads", rate, transfers("decree"), transfers("narayana"), 0.8})
}

func (l *lab) javaKill(ctx context.Context) error {
	if built, err := buildJava(ctx); !built {
		return err
	}
	kill := func(ctx context.Context, manager string) (sample, error) {
		return l.withJVM(ctx, manager, 0, func(j *jvm) (sample, error) { return j.killPrepared(ctx) })
	}
	own := arm{"rows after a kill", func(ctx context.Context) (sample, error) { return kill(ctx, "decree") }}
	if err := l.compare(ctx, l.rounds, "Narayana", row{label: "Until rows are free, after a kill between prepare and commit", metric: seconds, own: own, goal: 3}); err != nil {
		return err
	}
	freed, err := kill(ctx, "narayana")
	if errors.Is(err, errStillLocked) {
		fmt.Printf("\nUnder Narayana, %v.\n", err)
		return nil
	}
	fmt.Printf("\nUnder Narayana, the rows were free after %v.\n", freed)
	return err
}

func (l *lab) withJVM(ctx context.Context, manager string, threads int, use func(*jvm) (sample, error)) (_ sample, err error) {
	j := &jvm{}
	if j.pair, err = startPair(ctx, withoutStandby); err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, j.pair.Close()) }()
	arguments, err := filepath.Abs("java/target/java.args")
	if err != nil {
		return sample{}, err
	}
	j.Cmd = exec.CommandContext(ctx, "java", "@"+arguments, "decree.bench.Transfers", manager, strconv.Itoa(manyAccounts/2), strconv.Itoa(threads))
	j.Env, j.Stderr, j.SysProcAttr = os.Environ(), os.Stderr, localcluster.DiesWithParent()
	for side, name := range sideNames {
		j.Env = append(j.Env, strings.ToUpper(name)+"_URL="+j.pair.urls[side])
	}
	if manager == "decree" {
		d, startErr := l.startDecree(ctx, shape{args: j.pair.resources})
		if startErr != nil {
			return sample{}, startErr
		}
		defer func() { err = errors.Join(err, d.Close()) }()
		var endpoints []string
		for _, node := range d.Nodes {
			endpoints = append(endpoints, node.HTTP)
		}
		j.Env, j.servers = append(j.Env, "DECREE_ENDPOINTS="+strings.Join(endpoints, ",")), d.pids()
	}
	// Narayana's log goes here, on the file system of the nodes' logs.
	if j.Dir, err = os.MkdirTemp(l.dir, manager); err != nil {
		return sample{}, err
	}
	if err := j.start(); err != nil {
		return sample{}, err
	}
	defer j.kill()
	result, err := use(j)
	if err != nil {
		return sample{}, err
	}
	return result, j.pair.audit(ctx)
}

func (j *jvm) start() (err error) {
	if j.input, err = j.StdinPipe(); err != nil {
		return err
	}
	output, err := j.StdoutPipe()
	if err != nil {
		return err
	}
	j.output = bufio.NewScanner(output)
	return j.Start()
}

func (j *jvm) kill() {
	_, _ = j.Process.Kill(), j.Wait() // it may have ended, or else reports the signal
}

func (j *jvm) line() (string, error) {
	if !j.output.Scan() {
		return "", errors.New("the application has ended")
	}
	return j.output.Text(), nil
}

// done is how many transfers have committed.
func (j *jvm) done() (int64, error) {
	if _, err := fmt.Fprintln(j.input); err != nil {
		return 0, err
	}
	line, err := j.line()
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(line, 10, 64)
}

func (j *jvm) measure(ctx context.Context, warmUp int64, duration time.Duration) (sample, error) {
	// The JVM compiles a method by how often it has run, so a time would favour the faster manager.
	before, err := j.done()
	for err == nil && before < warmUp && pace.Pause(ctx, time.Second) {
		before, err = j.done()
	}
	began, servers, own := time.Now(), processorTime(j.servers...), processorTime(j.Process.Pid)
	pace.Pause(ctx, duration)
	after, laterErr := j.done()
	r := load.Reading{Elapsed: time.Since(began), Done: after - before}
	each := func(total time.Duration) time.Duration {
		return (total / time.Duration(max(1, r.Done))).Round(time.Microsecond)
	}
	fmt.Fprintf(os.Stderr, "processor time for each: %v in nodes, %v in the JVM; ", each(processorTime(j.servers...)-servers), each(processorTime(j.Process.Pid)-own))
	return sample{Reading: r}, errors.Join(err, laterErr, j.input.Close(), j.Wait())
}

var errStillLocked = fmt.Errorf("the branches were still prepared %v after the kill", lockPatience)

func (j *jvm) killPrepared(ctx context.Context) (sample, error) {
	if _, err := j.line(); err != nil {
		return sample{}, err
	}
	killed := time.Now()
	j.kill()
	for looks := 0; time.Since(killed) < lockPatience; looks++ {
		prepared := 0
		for _, pool := range j.pair.pools {
			var some int
			if err := pool.QueryRow(ctx, "SELECT count(*) FROM pg_prepared_xacts").Scan(&some); err != nil {
				return sample{}, err
			}
			prepared += some
		}
		if looks == 0 && prepared != len(sideNames) {
			return sample{}, fmt.Errorf("the kill left %d branches prepared", prepared)
		}
		if prepared == 0 {
			return sample{Time: time.Since(killed)}, nil
		}
		pace.Pause(ctx, 10*time.Millisecond)
	}
	return sample{}, errStillLocked
}
