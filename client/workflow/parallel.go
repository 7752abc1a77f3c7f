package workflow

import (
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/workflow/internal/engine"
)

// Future is a branch of a workflow's function, with its result.
type Future[T any] struct {
	own   *engine.Branch
	value T
}

// Branch is any [Future].
type Branch interface{ branch() *engine.Branch }

func (f *Future[T]) branch() *engine.Branch { return f.own }

// Go begins a branch, which has a Context of its own. Their steps run at the same time, but only one branch's code runs at a time, in
// an order that replays, so they may share variables. A function waits for its branches when it returns, and cancels them if it
// fails. A branch's failure that nobody has asked for is then its own. A run may have 1,000 under way.
func Go[T any](w *Context, fn func(w *Context) (T, error)) *Future[T] {
	f := &Future[T]{}
	f.own = w.branch.Go(func(b *engine.Branch) (err error) {
		f.value, err = fn(&Context{b})
		return err
	})
	return f
}

// Get waits for the branch, and returns what its function did.
func (f *Future[T]) Get(w *Context) (T, error) {
	err := All(w, f)
	return f.value, err
}

func branchesOf(all []Branch) []*engine.Branch {
	branches := make([]*engine.Branch, len(all))
	for i, each := range all {
		branches[i] = each.branch()
	}
	return branches
}

// All waits for some branches. If one fails, it cancels the others, waits for them, and returns that error.
func All(w *Context, branches ...Branch) error { return w.branch.All(branchesOf(branches)) }

// First waits for one of some branches to end, and returns its index and its error.
// Before that it cancels the others, and runs the undos of their steps.
func First(w *Context, branches ...Branch) (int, error) { return w.branch.First(branchesOf(branches)) }

// Child runs a workflow with a history of its own, and waits for its result. It is started exactly once, with the parent's
// labels. If the parent is cancelled, so is the child. An [Undo] runs if the child has completed and the parent fails.
func Child[In, Out any](w *Context, name string, child *Workflow[In, Out], input In, options ...Option) (Out, error) {
	text, err := w.branch.Child(newStep(name, options), child.Type(), encode("input", input, api.MaxWorkflowValueBytes))
	if err != nil {
		return *new(Out), err
	}
	return fitting[Out](w.branch, fmt.Sprintf("result of %q", name), text), nil
}
