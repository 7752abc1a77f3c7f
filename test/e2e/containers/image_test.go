package containers

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	clustertest.Must(t, err)
	return string(text)
}

// image is what the Dockerfile's last stage says.
type image struct {
	env, entrypoint, healthCheck []string
	user                         string
}

func readImage(t *testing.T) (i image) {
	t.Helper()
	text := read(t, "Dockerfile")
	for line := range strings.Lines(text[strings.LastIndex(text, "\nFROM "):]) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "ENV":
			i.env = append(i.env, strings.Fields(rest)...)
		case "USER":
			i.user = rest
		case "ENTRYPOINT":
			clustertest.Must(t, json.Unmarshal([]byte(rest), &i.entrypoint))
		case "HEALTHCHECK":
			_, command, _ := strings.Cut(rest, "CMD ")
			clustertest.Must(t, json.Unmarshal([]byte(command), &i.healthCheck))
		}
	}
	if len(i.entrypoint) == 0 || i.entrypoint[0] != "decree-node" {
		t.Fatalf("the entrypoint is %q, and only the node itself would get SIGTERM", i.entrypoint)
	}
	return i
}

// run runs a command in which decree-node is the test's.
func (s *site) run(dir string, env []string, words ...string) (string, error) {
	command := exec.CommandContext(clustertest.Context(s.T), "env", words...)
	command.Dir, command.Env = dir, slices.Concat(env, []string{"PATH=" + filepath.Dir(s.binary) + ":" + os.Getenv("PATH")})
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestTheImageServesNothingWithoutTLSAndTokens(t *testing.T) {
	s, i := newSite(t), readImage(t)
	c := s.container("alone", "alone", i.entrypoint[1:], i.env, map[string]string{"/var/lib/decree": t.TempDir()})
	var env []string
	for _, entry := range i.env {
		env = append(env, c.place(entry))
	}
	if output, err := s.run("", env, i.entrypoint...); err == nil || !strings.Contains(output, "is beyond loopback") {
		t.Errorf("got %v: %s", err, output)
	}
	if !regexp.MustCompile(`^[1-9]\d*:`).MatchString(i.user) {
		t.Errorf("the user is %q, and runAsNonRoot needs a number above 0", i.user)
	}
}

func TestTheBuildGetsEveryPackageThatItNeeds(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "./cmd/node", "./cmd/client")
	list.Dir = root
	packages, err := list.Output()
	clustertest.Must(t, err)
	kept := strings.Fields(read(t, ".dockerignore"))
	for _, folder := range regexp.MustCompile(`(?m)^github.com/decree/decree/(\w+)`).FindAllSubmatch(packages, -1) {
		if !slices.Contains(kept, "!"+string(folder[1])) {
			t.Fatalf(".dockerignore leaves %s out", folder[1])
		}
	}
	if version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, "go.mod"))[1]; !strings.Contains(read(t, "Dockerfile"), " golang:"+version+"-") {
		t.Errorf("the Dockerfile does not build with Go %s", version)
	}
}
