package tutorial

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	savedFile    = regexp.MustCompile("(?s)Save this as `(.*?)`:\n\n```\\w+\n(.*?)```")
	prompt       = regexp.MustCompile(`(?m)^\$ `)
	address      = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	// settling matches the commands that change nothing, and whose output takes a moment to settle:
	// an election has to end, or a follower to catch up.
	settling = regexp.MustCompile(`^decree (status|txns|--timeout 1s get)\b`)
)

// varying is all that may differ between the page's output and a run's.
var varying = []*regexp.Regexp{
	regexp.MustCompile(`pid \d+`),
	regexp.MustCompile(`log /\S+/`),
	regexp.MustCompile(`txn-\w{20}`),                                                  // a generated idempotency key
	regexp.MustCompile(`\d+-[0-9a-f]+-[0-9a-f]+\.[0-9a-f]+`),                          // a transaction's id
	regexp.MustCompile(`\b[\d.]+m?s\b`),                                               // its age
	regexp.MustCompile(`(?m)[\d.]+ (B|KiB)$`),                                         // a group's size
	regexp.MustCompile(`  n\d  `),                                                     // its leader
	regexp.MustCompile(`n1 \(down\), n2, n3|n1, n2 \(down\), n3|n1, n2, n3 \(down\)`), // the one that was killed
	regexp.MustCompile(` +`),                                                          // the width of a column
}

func TestTutorial(t *testing.T) {
	for _, tool := range []string{"bash", "curl", "jq"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
	}
	page, err := os.ReadFile("../../../docs/tutorial.md")
	must(t, err)
	steps := stepsOf(string(page))
	if len(steps) < 2 || steps[0].command != "decree-node local" {
		t.Fatalf("the page does not begin by starting a cluster: %q", steps)
	}
	node, err := clustertest.NodeBinary()
	must(t, err)
	_, err = clustertest.ClientBinary()
	must(t, err)

	banner := startCluster(t, node)
	local := localAddresses(t, steps[0].output, banner)
	must(t, compare(steps[0].command, banner, local.Replace(steps[0].output)))

	sh := shell{dir: t.TempDir(), bin: filepath.Dir(node)}
	for _, file := range savedFile.FindAllStringSubmatch(string(page), -1) {
		must(t, os.WriteFile(filepath.Join(sh.dir, file[1]), []byte(file[2]), 0o600))
	}
	var status string
	for _, step := range steps[1:] {
		command := local.Replace(step.command)
		if strings.HasPrefix(command, "kill -9 ") {
			// The reader looks the pid up, in the last status and in the first terminal.
			leader := find(t, `(?m)^coordinator +(n\d)`, status)
			command = "kill -9 " + find(t, leader+` +pid (\d+)`, banner)
		}
		check := func() error {
			output := sh.run(t, command)
			if command == "decree status" {
				status = output
			}
			return compare(command, output, step.output)
		}
		if settling.MatchString(command) {
			clustertest.Eventually(t, check)
		} else {
			must(t, check())
		}
	}
}

// step is a command of the page, and the output that is shown under it.
type step struct{ command, output string }

func stepsOf(page string) []step {
	var steps []step
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, text := range prompt.Split(block[1], -1)[1:] {
			command, output, _ := strings.Cut(text, "\n")
			steps = append(steps, step{command, output})
		}
	}
	return steps
}

// startCluster runs decree-node local on free ports until the test ends, and returns what it printed at its start.
func startCluster(t *testing.T, node string) string {
	t.Helper()
	cluster := exec.Command(node, "local", "--port", "0")
	cluster.Stderr = os.Stderr
	output, err := cluster.StdoutPipe()
	must(t, err)
	must(t, cluster.Start())
	t.Cleanup(func() { must(t, errors.Join(cluster.Process.Signal(syscall.SIGINT), cluster.Wait())) })
	var banner strings.Builder
	// It exits if its nodes are not up in time, which ends this loop too.
	for lines := bufio.NewScanner(output); lines.Scan(); {
		banner.WriteString(lines.Text() + "\n")
		if strings.HasSuffix(lines.Text(), "decree status") {
			return banner.String()
		}
	}
	t.Fatalf("decree-node local printed only:\n%s", &banner)
	return ""
}

// localAddresses turns the page's addresses into those of the test's cluster.
func localAddresses(t *testing.T, shown, banner string) *strings.Replacer {
	t.Helper()
	from, to := address.FindAllString(shown, -1), address.FindAllString(banner, -1)
	if len(from) != len(to) {
		t.Fatalf("the page shows the addresses %q, and the cluster has %q", from, to)
	}
	var pairs []string
	for i := range from {
		pairs = append(pairs, from[i], to[i])
	}
	return strings.NewReplacer(pairs...)
}

// shell is the reader's second terminal.
type shell struct{ dir, bin string }

// run returns a command's output. Variables and $? carry over to the next command.
func (s shell) run(t *testing.T, command string) string {
	t.Helper()
	bash := exec.CommandContext(clustertest.Context(t), "bash", "-c",
		"[ ! -e state ] || . ./state\nset -a\n(exit ${last:-0})\n"+command+"\nlast=$?\nexport -p > state")
	bash.Dir, bash.Env = s.dir, append(os.Environ(), "PATH="+s.bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	output, err := bash.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v:\n%s", command, err, output)
	}
	return string(output)
}

func compare(command, printed, shown string) error {
	if masked(printed) != masked(shown) {
		return fmt.Errorf("%s printed:\n%sbut the page shows:\n%s", command, printed, shown)
	}
	return nil
}

func masked(output string) string {
	for i, pattern := range varying {
		output = pattern.ReplaceAllString(output, fmt.Sprintf(" <%d> ", i))
	}
	return output
}

func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in:\n%s", pattern, text)
	}
	return match[1]
}
