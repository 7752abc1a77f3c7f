package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

// project is a user's folder outside the checkout, with an SDK's package and the programs of testdata.
type project struct{ dir, file string }

func newProject(t *testing.T, sdk localsdk.SDK, pattern string) project {
	t.Helper()
	clustertest.Parallel(t)
	dir := t.TempDir()
	sums, err := packSDK(t.Context(), sdk, dir)
	if localsdk.Skippable(err) {
		t.Skip(err)
	}
	must(t, err)
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if len(files) != 1 {
		t.Fatalf("%s matches %v: %v", pattern, files, err)
	}
	all, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	var want []byte
	for _, file := range all {
		data, err := os.ReadFile(file)
		must(t, err)
		want = fmt.Appendf(want, "%x  %s\n", sha256.Sum256(data), filepath.Base(file))
	}
	if string(sums) != string(want) {
		t.Errorf("the checksums are %q, want %q", sums, want)
	}
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	return project{dir, files[0]}
}

func (p project) run(t *testing.T, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Env = p.dir, append(os.Environ(), "NODE_PATH=", "PYTHONPATH=", "MAVEN_OPTS="+os.Getenv("MAVEN_OPTS")+" -XX:TieredStopAtLevel=1")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, output)
	}
}

func TestTheWheelWorksOutsideTheCheckout(t *testing.T) {
	p := newProject(t, localsdk.Python, "decree-*.whl")
	p.run(t, "python3", "-m", "venv", "env")
	p.run(t, "env/bin/pip", "install", "--disable-pip-version-check", "--no-compile", p.file)
	c := clustertest.Start(t, 1)
	p.run(t, "env/bin/python", "installed.py", c.Nodes[0].HTTP)
	c.Expect(t, "python", "9007199254740993")
}

func TestTheNpmPackageWorksOutsideTheCheckout(t *testing.T) {
	p := newProject(t, localsdk.TypeScript, "decree-*.tgz")
	p.run(t, "npm", "install", "--prefix", p.dir, "--no-audit", "--no-fund", "--ignore-scripts", p.file)
	c := clustertest.Start(t, 1)
	p.run(t, "node", "installed.mjs", c.Nodes[0].HTTP)
	c.Expect(t, "typescript", "9007199254740993")
}

// mavenRepository shares all of the user's but Decree's own artifacts, so that nothing is fetched twice and no test's jar stays behind.
func mavenRepository(t *testing.T) string {
	t.Helper()
	home, err := os.UserHomeDir()
	must(t, err)
	groups, err := filepath.Glob(filepath.Join(home, ".m2", "repository", "*"))
	must(t, err)
	repository := t.TempDir()
	for _, group := range groups {
		if name := filepath.Base(group); name != "decree" {
			must(t, os.Symlink(group, filepath.Join(repository, name)))
		}
	}
	return repository
}

func TestTheJarsWorkOutsideTheCheckout(t *testing.T) {
	p := newProject(t, localsdk.Java, "decree-client-*.jar")
	version := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(p.file), "decree-client-"), ".jar")
	maven := []string{"--batch-mode", "--quiet", "-Dmaven.repo.local=" + mavenRepository(t)}
	for _, name := range []string{"decree-client-" + version, "decree-spring-boot-starter-" + version} {
		p.run(t, "mvn", append(maven, "org.apache.maven.plugins:maven-install-plugin:3.1.4:install-file", "-Dfile="+name+".jar", "-DpomFile="+name+".pom")...)
	}
	p.run(t, "mvn", append(maven, "--file", "java", "-Ddecree.version="+version, "compile", "dependency:build-classpath", "-Dmdep.outputFile=classpath")...)
	classpath, err := os.ReadFile(filepath.Join(p.dir, "java", "classpath"))
	must(t, err)
	c := clustertest.Start(t, 1)
	p.run(t, "java", "-XX:TieredStopAtLevel=1", "-cp", "java/target/classes:"+string(classpath), "installed.Installed", c.Nodes[0].HTTP)
	c.Expect(t, "java", "9007199254740993")
}
