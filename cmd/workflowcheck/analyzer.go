package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/types/typeutil"
)

// ignore, in a comment on a line or the one before it, takes that line as deterministic.
const ignore = "workflowcheck:ignore"

var analyzer = &analysis.Analyzer{
	Name:      "workflowcheck",
	Doc:       "report clocks, random numbers, goroutines, the order of maps and I/O in functions that take a *workflow.Context",
	Run:       run,
	FactTypes: []analysis.Fact{new(unsafeFact)},
}

// unsafeFact marks a function that a workflow must not call.
type unsafeFact struct{ Why string }

func (*unsafeFact) AFact() {}

func (f *unsafeFact) String() string { return f.Why }

// finding is something that does not replay.
type finding struct {
	at           token.Pos
	what, advice string
}

type checker struct {
	*analysis.Pass
	ignored map[place]bool
	bodies  map[*types.Func]*ast.FuncDecl
	// known has an empty reason for a function that is deterministic, or is being looked at.
	known map[*types.Func]string
}

type place struct {
	file string
	line int
}

func run(pass *analysis.Pass) (any, error) {
	c := &checker{Pass: pass, ignored: map[place]bool{}, bodies: map[*types.Func]*ast.FuncDecl{}, known: map[*types.Func]string{}}
	for _, file := range pass.Files {
		c.index(file)
	}
	// Libraries use clocks and maps in harmless ways, so only the user's own helpers are followed.
	if module := pass.Module; module != nil && module.Path != "" && module.Version == "" && !isLibrary(pass.Pkg.Path()) {
		for _, fn := range slices.SortedFunc(maps.Keys(c.bodies), func(a, b *types.Func) int { return int(a.Pos() - b.Pos()) }) {
			if why := c.why(fn); why != "" && fn.Exported() {
				pass.ExportObjectFact(fn, &unsafeFact{why})
			}
		}
	}
	if strings.HasPrefix(pass.Pkg.Path(), workflowPackage) {
		return nil, nil
	}
	for _, file := range pass.Files {
		ast.Inspect(file, c.report)
	}
	return nil, nil
}

func (c *checker) index(file *ast.File) {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if at := c.Fset.Position(comment.Pos()); strings.Contains(comment.Text, ignore) {
				c.ignored[place{at.Filename, at.Line}], c.ignored[place{at.Filename, at.Line + 1}] = true, true
			}
		}
	}
	for _, declaration := range file.Decls {
		if fn, is := declaration.(*ast.FuncDecl); is && fn.Body != nil {
			if object, known := c.TypesInfo.Defs[fn.Name].(*types.Func); known {
				c.bodies[object] = fn
			}
		}
	}
}

// report looks at a node if it is a workflow's function.
func (c *checker) report(node ast.Node) bool {
	var body *ast.BlockStmt
	switch fn := node.(type) {
	case *ast.FuncDecl:
		if fn.Body != nil && takes(c.TypesInfo.TypeOf(fn.Name), isWorkflowContext) {
			body = fn.Body
		}
	case *ast.FuncLit:
		if takes(c.TypesInfo.TypeOf(fn), isWorkflowContext) {
			body = fn.Body
		}
	}
	if body != nil {
		for _, f := range c.findings(body) {
			c.Reportf(f.at, "a workflow's function %s; %s", f.what, f.advice)
		}
		c.reportCaptures(node, body)
	}
	return true
}

func takes(fn types.Type, wanted func(types.Type) bool) bool {
	signature, is := fn.(*types.Signature)
	return is && slices.ContainsFunc(slices.Collect(signature.Params().Variables()), func(v *types.Var) bool { return wanted(v.Type()) })
}

func isWorkflowContext(t types.Type) bool {
	return types.Unalias(t).String() == "*"+workflowPackage+".Context"
}

func isContext(t types.Type) bool { return types.Unalias(t).String() == "context.Context" }

// findings leaves out the functions within that are steps, and those that are checked by themselves.
func (c *checker) findings(body *ast.BlockStmt) (all []finding) {
	skipped := map[ast.Node]bool{}
	ast.Inspect(body, func(node ast.Node) bool {
		if literal, is := node.(*ast.FuncLit); skipped[node] || is && takes(c.TypesInfo.TypeOf(literal), func(t types.Type) bool { return isContext(t) || isWorkflowContext(t) }) {
			return false
		}
		if call, is := node.(*ast.CallExpr); is && len(call.Args) > 0 {
			switch name := c.nameOf(call); {
			case name == workflowPackage+".Record":
				skipped[call.Args[len(call.Args)-1]] = true
			case strings.HasPrefix(name, "slices.Sorted"):
				if inner, is := call.Args[0].(*ast.CallExpr); is && inMapOrder(c.nameOf(inner)) {
					skipped[inner] = true
				}
			}
		}
		if what, advice := c.judge(node); what != "" && !c.isIgnored(node) {
			all = append(all, finding{node.Pos(), what, advice})
		}
		return true
	})
	return all
}

func (c *checker) isIgnored(node ast.Node) bool {
	at := c.Fset.Position(node.Pos())
	return c.ignored[place{at.Filename, at.Line}]
}

func (c *checker) callee(call *ast.CallExpr) *types.Func {
	if fn, is := typeutil.Callee(c.TypesInfo, call).(*types.Func); is && fn.Pkg() != nil {
		return fn.Origin()
	}
	return nil
}

// nameOf is empty unless the callee is known.
func (c *checker) nameOf(call *ast.CallExpr) string {
	if fn := c.callee(call); fn != nil {
		return fn.FullName()
	}
	return ""
}

func (c *checker) judge(node ast.Node) (what, advice string) {
	switch n := node.(type) {
	case *ast.AssignStmt, *ast.IncDecStmt:
		if slices.ContainsFunc(c.assigned(n), func(v *types.Var) bool { return v.Parent() == c.Pkg.Scope() }) {
			return "changes a variable of its package, and would again in each replay", useStep
		}
	case *ast.GoStmt:
		return "starts a goroutine", useGo
	case *ast.SelectStmt, *ast.SendStmt:
		return "uses a channel", useGo
	case *ast.UnaryExpr:
		if n.Op == token.ARROW {
			return "uses a channel", useGo
		}
	case *ast.RangeStmt:
		switch c.TypesInfo.TypeOf(n.X).Underlying().(type) {
		case *types.Map:
			if n.Key != nil {
				return "depends on the order of a map", sortKeys
			}
		case *types.Chan:
			return "uses a channel", useGo
		}
	case *ast.CallExpr:
		if fn := c.callee(n); fn != nil {
			return c.judgeCall(fn)
		}
	}
	return "", ""
}

func (c *checker) judgeCall(fn *types.Func) (what, advice string) {
	name := fn.Pkg().Name() + "." + fn.Name()
	if does, advice := forbidden(fn); does != "" {
		return "calls " + name + ", which " + does, advice
	}
	if why := c.why(fn); why != "" {
		return "calls " + name + ", which " + why, useStep
	}
	return "", ""
}

// why says what a function of the user's does that does not replay, or is empty.
func (c *checker) why(fn *types.Func) string {
	if why, known := c.known[fn]; known || takes(fn.Type(), isWorkflowContext) {
		return why
	}
	c.known[fn] = ""
	var fact unsafeFact
	if declaration := c.bodies[fn]; declaration != nil {
		if all := c.findings(declaration.Body); len(all) > 0 {
			c.known[fn] = all[0].what
		}
	} else if fn.Pkg() != c.Pkg && c.ImportObjectFact(fn, &fact) {
		c.known[fn] = fact.Why
	}
	return c.known[fn]
}
