package localkafka

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// ErrUnavailable means that this machine cannot fetch Kafka, or cannot run it.
var ErrUnavailable = errors.New("there is no Kafka")

const leastJava = 17

var javaVersion = regexp.MustCompile(`version "(\d+)`)

// ClassPath has Maven fetch the broker that tools/kafka pins, unless its cache has it. It works from within this repository.
var ClassPath = sync.OnceValues(func() (string, error) {
	if _, err := exec.LookPath("mvn"); err != nil || !hasJava() {
		return "", fmt.Errorf("%w: it takes Java %d or later and Maven; apt-get install default-jre-headless maven", ErrUnavailable, leastJava)
	}
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/decree/decree").Output()
	if err != nil {
		return "", fmt.Errorf("finding the repository: %w", err)
	}
	dir, err := os.MkdirTemp("", "decree-maven-")
	if err != nil {
		return "", err
	}
	list := filepath.Join(dir, "classpath")
	maven := exec.Command("mvn", "--batch-mode", "--quiet", "--strict-checksums", "--file", filepath.Join(strings.TrimSpace(string(root)), "tools", "kafka", "pom.xml"),
		"dependency:build-classpath", "-Dmdep.outputFile="+list)
	maven.Env = append(os.Environ(), "MAVEN_OPTS="+strings.Join(quickStart, " ")+" "+os.Getenv("MAVEN_OPTS"))
	if output, err := maven.CombinedOutput(); err != nil {
		return "", errors.Join(fmt.Errorf("%w: Maven did not fetch it: %w: %s", ErrUnavailable, err, output), os.RemoveAll(dir))
	}
	classPath, err := os.ReadFile(list)
	return string(classPath), errors.Join(err, os.RemoveAll(dir))
})

// quickStart suits a JVM that lives for seconds.
var quickStart = []string{"-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

func hasJava() bool {
	output, err := exec.Command("java", "-version").CombinedOutput()
	match := javaVersion.FindSubmatch(output)
	if err != nil || match == nil {
		return false
	}
	version, err := strconv.Atoi(string(match[1]))
	return err == nil && version >= leastJava
}
