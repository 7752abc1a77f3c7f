package runbook

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// site is the operator's shell, and hosts at 127.0.0.N in place of 10.0.0.N.
type site struct {
	dir   string
	env   []string
	local *strings.Replacer
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// newSite lays out what the page takes for granted. The settings are added to the shipped file.
func newSite(t *testing.T, settings ...string) *site {
	t.Helper()
	for _, tool := range []string{"bash", "curl", "jq", "flock", "psql"} {
		if _, err := exec.LookPath(tool); (err != nil || runtime.GOOS != "linux") && os.Getenv("CI") == "" {
			t.Skip("it needs Linux, with", tool)
		}
	}
	var ports localcluster.Ports
	t.Cleanup(func() { must(t, ports.Close()) })
	pairs := []string{"10.0.0.", "127.0.0."}
	for _, port := range []string{":7400", ":7401", ":7402"} {
		address, err := ports.FreeAddress()
		must(t, err)
		pairs = append(pairs, port, strings.TrimPrefix(address, "127.0.0.1"))
	}
	node, err := clustertest.NodeBinary()
	must(t, err)
	_, err = clustertest.ClientBinary()
	must(t, err)
	here, err := os.Getwd()
	must(t, err)
	s := &site{dir: t.TempDir(), local: strings.NewReplacer(pairs...)}
	s.env = append(os.Environ(), "HOSTS="+s.dir+"/hosts", "UNIT="+here+"/../../../deploy/decree.service",
		"PATH="+here+"/testdata/bin:"+filepath.Dir(node)+":"+os.Getenv("PATH"))
	must(t, os.Mkdir(s.dir+"/deploy", 0o700))
	must(t, os.WriteFile(s.dir+"/deploy/decree.toml", []byte(s.local.Replace(read(t, "../../../deploy/decree.toml"))), 0o600))
	s.run(t, "ln -s "+node+` decree-node
		for host in hosts/n{1,2,3,4}; do mkdir -p $host/{etc/decree,var/lib,usr/local/bin}; ln -s `+node+` $host/usr/local/bin; done`)
	t.Cleanup(func() {
		stop := exec.Command("bash", "-ec", "for host in n1 n2 n3 n4; do ssh $host systemctl kill decree; done")
		stop.Env = s.env
		must(t, stop.Run())
	})
	for _, setting := range settings {
		key, _, _ := strings.Cut(setting, " ")
		s.run(t, "sed -i '/^#"+key+" /c "+setting+"' deploy/decree.toml")
	}
	return s
}

// run carries variables and functions over from one script to the next, and returns the output.
func (s *site) run(t *testing.T, script string) string {
	t.Helper()
	shell := exec.CommandContext(clustertest.Context(t), "bash", "-eo", "pipefail", "-c",
		"[ ! -e state ] || . ./state\n"+s.local.Replace(script)+"\n{ export -p; declare -f; } > state")
	// A file, since the nodes outlive the shell.
	output, err := os.CreateTemp(s.dir, "output")
	must(t, err)
	defer output.Close()
	shell.Dir, shell.Env, shell.Stdout, shell.Stderr = s.dir, s.env, output, output
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	if err := shell.Run(); err != nil {
		logs, _ := filepath.Glob(s.dir + "/hosts/*/log")
		for _, log := range logs {
			t.Logf("%s:\n%s", log, read(t, log))
		}
		t.Fatalf("%s\n%v:\n%s", script, err, read(t, output.Name()))
	}
	return read(t, output.Name())
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// page is the sections that have not been run yet.
type page struct {
	*site
	sections []string
}

// next runs the next section, which has to have the title, and to print each pattern.
func (p *page) next(t *testing.T, title string, patterns ...string) {
	t.Helper()
	if len(p.sections) == 0 || !strings.HasPrefix(p.sections[0], title+"\n") {
		t.Fatalf("the next section is not %q", title)
	}
	var script strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(p.sections[0], -1) {
		script.WriteString(block[1])
	}
	p.sections = p.sections[1:]
	output := p.run(t, script.String())
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("%s did not print %s:\n%s", title, pattern, output)
		}
	}
}
