package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// parsed returns the command of a command line, with the environment applied.
func parsed(t *testing.T, args ...string) (*cobra.Command, error) {
	t.Helper()
	command, rest, err := rootCommand().Find(args)
	if err == nil {
		err = command.ParseFlags(rest)
	}
	if err != nil {
		t.Fatal(err)
	}
	return command, applyEnvironment(command, nil)
}

func TestFlagsComeFromTheCommandLineThenTheEnvironmentThenTheFile(t *testing.T) {
	for name, value := range map[string]string{
		"DECREE_NODE_ID": "variable", "DECREE_NODE_DATA": "variable\n", "DECREE_NODE_HTTP": "", "DECREE_NODE_INSECURE": "true",
		"DECREE_NODE_PEERS":         "a=a:1,b=b:1\n\n  c=c:1\n",
		"DECREE_NODE_RESOURCE":      "a=postgres://h1,h2/a\nb=mysql://h/b",
		"DECREE_NODE_ALLOW_SERVICE": "variable",
		"DECREE_TLS_CA":             "the client's",
	} {
		t.Setenv(name, value)
	}
	command, err := parsed(t, "--id", "line", "--allow-service", "line")
	if err == nil {
		err = applyConfig(command.Flags(), "id = 'file'\ndata = 'file'\nhttp = 'file'\nresource = ['file']")
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"id": "line", "data": "variable", "http": "file", "insecure": "true", "tls-ca": "",
		"peers": "[a=a:1,b=b:1,c=c:1]", "resource": `["a=postgres://h1,h2/a",b=mysql://h/b]`, "allow-service": "[line]"} {
		if got := command.Flag(name).Value.String(); got != want {
			t.Errorf("--%s is %s, want %s", name, got, want)
		}
	}
}

func TestASubcommandsOwnFlagsHaveItsName(t *testing.T) {
	t.Setenv("DECREE_NODE_DATA", "node")
	t.Setenv("DECREE_NODE_LOCAL_NODES", "5")
	t.Setenv("DECREE_NODE_RESTORE_FROM", "monday")
	for _, c := range [][3]string{{"local", "data", ""}, {"local", "nodes", "5"}, {"verify", "data", "node"}, {"restore", "data", "node"}, {"restore", "from", "monday"}} {
		if command, err := parsed(t, c[0]); err != nil || command.Flag(c[1]).Value.String() != c[2] {
			t.Errorf("%s --%s is %q (%v), want %q", c[0], c[1], command.Flag(c[1]).Value, err, c[2])
		}
	}
}

func TestABadValueNamesItsVariable(t *testing.T) {
	t.Setenv("DECREE_NODE_CACHE_SIZE", "plenty")
	if _, err := parsed(t); err == nil || !strings.HasPrefix(err.Error(), "DECREE_NODE_CACHE_SIZE: ") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyMisspelledVariablesAreUnknown(t *testing.T) {
	for name := range strings.FieldsSeq("PEER PEERS CERTS_DIR PORT PORT_7400_TCP_ADDR SERVICE_HOST SERVICE_PORT_GRPC HTTP_SERVICE_PORT") {
		t.Setenv(variablePrefix+name, "x")
	}
	root := rootCommand()
	if got := unknownVariables(root); !slices.Equal(got, []string{"DECREE_NODE_PEER"}) {
		t.Errorf("got %v", got)
	}
	for name := range variables(root) {
		if serviceLink.MatchString(name) {
			t.Errorf("Kubernetes may set %s", name)
		}
	}
}
