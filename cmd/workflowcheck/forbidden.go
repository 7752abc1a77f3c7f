package main

import (
	"go/types"
	"slices"
	"strings"
)

const (
	clientPackage   = "github.com/decree/decree/client"
	workflowPackage = clientPackage + "/workflow"
)

const (
	useGo    = "use workflow.Go"
	useStep  = "do that in a step"
	sortKeys = "use slices.Sorted(maps.Keys(m))"
)

// isLibrary is for the packages of Decree's that a workflow calls, where they are in the module that is checked.
func isLibrary(path string) bool {
	return strings.HasPrefix(path, clientPackage) || path == "github.com/decree/decree/api"
}

func inMapOrder(name string) bool {
	return name == "maps.Keys" || name == "maps.Values" || name == "maps.All"
}

// rule forbids some of a package's functions and methods.
type rule struct {
	packages []string
	// only lists the names, a method's as Type.Name, or as Type. for all of them. Without any, it is all but those in except.
	only, except []string
	does, advice string
}

var rules = []rule{
	{packages: []string{"time"}, only: strings.Fields("Now Since Until"), does: "reads the clock", advice: "use Context.Now"},
	{packages: []string{"time"}, only: strings.Fields("Sleep After AfterFunc Tick NewTimer NewTicker"), does: "waits for the clock", advice: "use Context.Sleep"},
	{packages: []string{"context"}, only: strings.Fields("WithTimeout WithTimeoutCause WithDeadline WithDeadlineCause"), does: "waits for the clock", advice: "use workflow.Timeout"},
	{packages: []string{"math/rand", "math/rand/v2", "crypto/rand"}, except: strings.Fields("Rand. Zipf. PCG. ChaCha8. New NewSource NewPCG NewChaCha8 NewZipf"),
		does: "is random", advice: "use Context.Rand"},
	{packages: []string{"github.com/google/uuid", "github.com/gofrs/uuid", "github.com/gofrs/uuid/v5", "github.com/decree/decree/api"},
		only: strings.Fields("New NewString NewRandom NewUUID NewV1 NewV4 NewV6 NewV7 NewEventID"), does: "is random", advice: "use Context.NewID"},
	{packages: []string{"maps"}, only: strings.Fields("Keys Values All"), does: "depends on the order of a map", advice: sortKeys},
	{packages: []string{"sync"}, only: strings.Fields("WaitGroup. Cond. Map.Range"), does: "works with goroutines", advice: useGo},
	{packages: []string{"golang.org/x/sync/errgroup"}, does: "works with goroutines", advice: useGo},
	{packages: []string{"os"}, only: strings.Fields("Getenv LookupEnv Environ ExpandEnv Hostname Getpid"), does: "differs between workers", advice: "use workflow.Record"},
	{packages: []string{"os", "os/exec", "syscall", "io/ioutil"}, except: strings.Fields("IsExist IsNotExist IsPermission IsTimeout Expand Errno. PathError."), does: "does I/O", advice: useStep},
	{packages: []string{"net"}, only: strings.Fields("Dial DialTimeout Dialer. Listen Conn. LookupHost LookupIP LookupAddr Resolver."), does: "does I/O", advice: useStep},
	{packages: []string{"net/http"}, only: strings.Fields("Get Head Post PostForm Client. Transport."), does: "does I/O", advice: useStep},
	{packages: []string{"database/sql"}, only: strings.Fields("DB. Conn. Tx. Stmt."), does: "does I/O", advice: useStep},
	{packages: []string{"github.com/jackc/pgx/v5", "github.com/jackc/pgx/v5/pgxpool"}, only: strings.Fields("Connect Conn. Pool. Tx."), does: "does I/O", advice: useStep},
	{packages: []string{clientPackage}, only: strings.Fields("Client. Transaction."), does: "does I/O", advice: useStep},
	{packages: []string{workflowPackage}, only: strings.Fields("Workflow.Start Workflow.Run Run."), does: "does I/O", advice: "use workflow.Child, or a step"},
	{packages: []string{"fmt"}, only: strings.Fields("Print Printf Println"), does: "would print again in each replay", advice: "use Context.Logger"},
	{packages: []string{"log"}, does: "would log again in each replay", advice: "use Context.Logger"},
	{packages: []string{"log/slog"}, only: strings.Fields("Debug Info Warn Error Log"), does: "would log again in each replay", advice: "use Context.Logger"},
}

// forbidden says what a library's function does that does not replay, or is empty.
func forbidden(fn *types.Func) (does, advice string) {
	name, receiver := fn.Name(), ""
	if self := fn.Signature().Recv(); self != nil {
		kind := types.Unalias(self.Type())
		if pointer, is := kind.(*types.Pointer); is {
			kind = types.Unalias(pointer.Elem())
		}
		if named, is := kind.(*types.Named); is {
			receiver = named.Obj().Name() + "."
		}
	}
	listed := func(names []string) bool {
		return slices.Contains(names, receiver+name) || slices.Contains(names, receiver)
	}
	for _, r := range rules {
		if slices.Contains(r.packages, fn.Pkg().Path()) && (r.only == nil && !listed(r.except) || listed(r.only)) {
			return r.does, r.advice
		}
	}
	return "", ""
}
