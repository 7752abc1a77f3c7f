// Command workflowcheck is a tool for go vet. It reports what a workflow's function does that a replay might do otherwise.
//
//	go install ./cmd/workflowcheck
//	go vet -vettool="$(command -v workflowcheck)" ./...
package main

import "golang.org/x/tools/go/analysis/singlechecker"

func main() { singlechecker.Main(analyzer) }
