package main

import (
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"
)

func TestItFindsWhatDoesNotReplay(t *testing.T) {
	analysistest.Run(t, "../..", analyzer, "./cmd/workflowcheck/testdata/orders")
}
