package main

import (
	"go/ast"
	"go/types"
	"slices"
)

// anywhere is the methods of a Context that a step or another branch may call.
var anywhere = []string{"Name", "Due", "Logger"}

// assigned returns the variables that a statement sets, whole or in part.
func (c *checker) assigned(node ast.Node) (all []*types.Var) {
	var targets []ast.Expr
	switch n := node.(type) {
	case *ast.AssignStmt:
		targets = n.Lhs
	case *ast.IncDecStmt:
		targets = []ast.Expr{n.X}
	}
	for _, target := range targets {
		if v, is := c.TypesInfo.Uses[rootOf(target)].(*types.Var); is {
			all = append(all, v)
		}
	}
	return all
}

// rootOf is the a of a.b[i], or nil.
func rootOf(expression ast.Expr) *ast.Ident {
	switch e := ast.Unparen(expression).(type) {
	case *ast.Ident:
		return e
	case *ast.SelectorExpr:
		return rootOf(e.X)
	case *ast.IndexExpr:
		return rootOf(e.X)
	case *ast.StarExpr:
		return rootOf(e.X)
	default:
		return nil
	}
}

// reportCaptures looks at what the steps and branches within a workflow's function do with its variables.
func (c *checker) reportCaptures(fn ast.Node, body *ast.BlockStmt) {
	ast.Inspect(body, func(node ast.Node) bool {
		literal, is := node.(*ast.FuncLit)
		if !is {
			return true
		}
		step, branch := takes(c.TypesInfo.TypeOf(literal), isContext), takes(c.TypesInfo.TypeOf(literal), isWorkflowContext)
		if step || branch {
			within := func(v types.Object, scope ast.Node) bool { return scope.Pos() <= v.Pos() && v.Pos() < scope.End() }
			c.reportUses(literal, step, func(v *types.Var) bool { return within(v, fn) && !within(v, literal) })
		}
		return !step && !branch
	})
}

func (c *checker) reportUses(literal *ast.FuncLit, step bool, captured func(*types.Var) bool) {
	ast.Inspect(literal.Body, func(node ast.Node) bool {
		if selector, is := node.(*ast.SelectorExpr); node == nil || c.isIgnored(node) || is && slices.Contains(anywhere, selector.Sel.Name) {
			return false
		}
		if step && slices.ContainsFunc(c.assigned(node), captured) {
			c.Reportf(node.Pos(), "a step sets a variable of its workflow's function, and does not run in a replay; return that as its result")
		}
		name, _ := node.(*ast.Ident)
		if v, is := c.TypesInfo.Uses[name].(*types.Var); is && captured(v) && isWorkflowContext(v.Type()) {
			c.Reportf(node.Pos(), "%s is the Context of the function around this one; a step may use none, and a branch only its own", v.Name())
		}
		return true
	})
}
