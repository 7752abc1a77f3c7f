package remote

import (
	"bytes"
	"context"
	"fmt"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/internal/transport/security"
)

// Java is a client process on the Java SDK, which takes the calls Atomic and Spanning.
type Java struct {
	line []string
	// Databases are NAME=URL.
	Databases []string
}

// BuildJava returns one for each of the drivers that reach MySQL.
func BuildJava(ctx context.Context) ([]Java, error) {
	var output bytes.Buffer
	if err := localsdk.Java.Make(ctx, &output); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &output)
	}
	dir, err := localsdk.Java.Dir(ctx)
	program := func(driver string) Java {
		return Java{line: append(localsdk.JavaProgram(filepath.Join(dir, "tests"), "decree.drivers.BankApplication"), driver)}
	}
	return []Java{program("MARIADB"), program("CONNECTOR_J")}, err
}

// Beside starts it for the cluster of another process. It waits until the JVM has loaded its classes, which takes longer than most requests may.
func (j Java) Beside(other *Process) (*Process, error) {
	cluster, authority := other.cluster, ""
	var endpoints []string
	for _, node := range cluster.Nodes {
		endpoints = append(endpoints, node.HTTP)
	}
	if cluster.Set != "" {
		authority = cluster.Set.Config("").CA
	}
	command := exec.Command(j.line[0], j.line[1:]...)
	command.Env = append(os.Environ(), "DECREE_ENDPOINTS="+strings.Join(endpoints, ","), "DECREE_TLS_CA="+authority, "DECREE_TOKEN="+cluster.Token(security.Admin))
	process, err := launch(cluster, command, jsonrpc.NewClient)
	if err != nil {
		return nil, err
	}
	if err := process.calls.Call("Client.WarmUp", Request{Databases: j.Databases}, new(string)); err != nil {
		process.Kill()
		return nil, fmt.Errorf("the Java application has not started: %w", err)
	}
	return process, nil
}
