package compat

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

var record = flag.Bool("record", false, "add what is new to the list of the public surface")

const (
	root        = "../../../"
	surfaceFile = "testdata/surface.txt"
)

// The messages and their generated code are left to buf breaking.
func TestThePublicSurfaceOnlyGrows(t *testing.T) {
	node, err := clustertest.NodeBinary()
	must(t, err)
	client, err := clustertest.ClientBinary()
	must(t, err)
	now := slices.Sorted(slices.Values(slices.Concat(goNames(t), flags(t, node), flags(t, client), spelledOut(t))))
	text, err := os.ReadFile(surfaceFile)
	must(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(now, line) {
			t.Errorf("gone or changed: %s", line)
		}
	}
	if *record && !t.Failed() {
		must(t, os.WriteFile(surfaceFile, []byte(strings.Join(now, "\n")+"\n"), 0o600))
		return
	}
	for _, line := range now {
		if !slices.Contains(promised, line) {
			t.Errorf("new, and kept for good once -record has added it: %s", line)
		}
	}
}

func goNames(t *testing.T) (lines []string) {
	t.Helper()
	for _, pattern := range []string{"api/*.go", "client/*.go", "client/*/*.go"} {
		paths, err := filepath.Glob(root + pattern)
		must(t, err)
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			if must(t, err); strings.HasSuffix(path, "_test.go") || ast.IsGenerated(file) || !ast.FileExports(file) {
				continue
			}
			for _, declaration := range file.Decls {
				for _, name := range declared(declaration) {
					lines = append(lines, "go "+file.Name.Name+"."+name)
				}
			}
		}
	}
	return lines
}

func declared(declaration ast.Decl) (names []string) {
	ast.Inspect(declaration, func(node ast.Node) bool {
		switch d := node.(type) {
		case *ast.FuncDecl:
			if receiver := strings.Trim(typesOf(d.Recv), "(*)"); receiver == "" || ast.IsExported(receiver) {
				names = append(names, strings.TrimPrefix(receiver+".", ".")+d.Name.Name+typesOf(d.Type.Params)+" "+typesOf(d.Type.Results))
			}
		case *ast.ValueSpec:
			for i, name := range d.Names {
				names = append(names, name.Name+textOf(d, i))
			}
		case *ast.TypeSpec:
			names = append(names, members(d)...)
		default:
			return true
		}
		return false
	})
	return names
}

// textOf is a string constant's value. A number is a limit, which may grow.
func textOf(spec *ast.ValueSpec, i int) string {
	if i < len(spec.Values) {
		if literal, ok := spec.Values[i].(*ast.BasicLit); ok && literal.Kind == token.STRING {
			return " = " + literal.Value
		}
	}
	return ""
}

// members has a line for each field of a struct, since more may come.
func members(spec *ast.TypeSpec) []string {
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{spec.Name.Name + " " + types.ExprString(spec.Type)}
	}
	lines := []string{spec.Name.Name + " struct"}
	for _, field := range structure.Fields.List {
		if len(field.Names) == 0 {
			lines = append(lines, spec.Name.Name+" embeds "+types.ExprString(field.Type))
		}
		for _, name := range field.Names {
			lines = append(lines, spec.Name.Name+"."+name.Name+" "+types.ExprString(field.Type))
		}
	}
	return lines
}

func typesOf(fields *ast.FieldList) string {
	var all []string
	for i := 0; fields != nil && i < len(fields.List); i++ {
		all = append(all, slices.Repeat([]string{types.ExprString(fields.List[i].Type)}, max(1, len(fields.List[i].Names)))...)
	}
	return "(" + strings.Join(all, ", ") + ")"
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) `)
	flagLine    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[a-z-]+)`)
)

// flags lists a command, its own flags, and the commands below it.
func flags(t *testing.T, program string, words ...string) []string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, append(words, "--help")...).Output()
	must(t, err)
	help, _, _ := strings.Cut(string(output), "Global Flags:")
	help, own, _ := strings.Cut(help, "Flags:")
	_, commands, _ := strings.Cut(help, "Available Commands:")
	name := strings.Join(append([]string{"command", filepath.Base(program)}, words...), " ")
	lines := []string{name}
	for _, match := range flagLine.FindAllStringSubmatch(own, -1) {
		if match[1] != "-h, --help" {
			lines = append(lines, name+" "+match[1])
		}
	}
	for _, match := range commandLine.FindAllStringSubmatch(commands, -1) {
		if match[1] != "help" && match[1] != "completion" {
			lines = append(lines, flags(t, program, append(slices.Clone(words), match[1])...)...)
		}
	}
	return lines
}

// spelledOut finds routes, variables, metrics and the JSON fields that are not a message's, in the files that have them.
func spelledOut(t *testing.T) (lines []string) {
	t.Helper()
	for _, kind := range []struct{ name, files, pattern string }{
		{"route", "api/routes.yaml", `((?:get|post): /[\w/-]+)`},
		{"route", "internal/transport/server/*.go", `"(?:GET )?(/(?:v1/saga/\w+|health|live|ready))"`},
		{"route", "internal/node/*.go", `"GET (/metrics)"`},
		{"variable", "cmd/*/*.go", `"(DECREE_\w+)"`},
		{"metric", "internal/observe/m*/*.go", `"(decree_\w+)"`},
		{"field of a saga", "api/saga.go", `json:"(\w+)`},
		{"field of the command line", "cmd/client/*.go", `json:"(\w+)`},
	} {
		paths, err := filepath.Glob(root + kind.files)
		must(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			for _, match := range regexp.MustCompile(kind.pattern).FindAllStringSubmatch(string(text), -1) {
				lines = append(lines, kind.name+" "+match[1])
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}
